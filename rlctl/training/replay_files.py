"""Keeps the replay stores in a run's replay/ folder, so that its checkpoints stay small.

A store only ever gains rows, so it is saved in parts of a fixed number of them. A part's file is
named by its digest, and a checkpoint lists the parts that it needs. A save writes only those that
are new.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rlctl.algos.replay import Replay
from rlctl.storage import replay_parts
from rlctl.storage.checkpoint import Damaged, ReplayPart, own_or_only
from rlctl.training.learner import Learner

PART_BYTES = 2**23


class ReplayFiles:
    def __init__(self, learner: Learner) -> None:
        replays = {name: policy.algorithm.replay for name, policy in learner.policies.items()}
        self.replays = {name: replay for name, replay in replays.items() if replay is not None}
        self.parts: dict[str, list[ReplayPart]] = {name: [] for name in self.replays}

    def save(self, folder: Path) -> dict[str, list[ReplayPart]]:
        """Writes the parts that `folder` lacks, and returns those of each policy's store."""
        self.parts = {
            name: _saved(replay, self.parts[name], folder) for name, replay in self.replays.items()
        }
        return self.parts

    def restore(self, parts: Mapping[str, list[ReplayPart]], folder: Path | None) -> str | None:
        """Fills the stores. Returns why they start empty, if they must."""
        if not any(parts.values()):
            return None
        if folder is None:
            return "the replay store stays in the run's folder, so here it starts empty"
        try:
            for name, replay in self.replays.items():
                for part in own_or_only(parts, name):
                    replay.write(part.first, replay_parts.read(folder, part.digest))
        except Damaged as damage:
            for replay in self.replays.values():
                replay.clear()
            return f"{damage}, so the replay store starts empty"
        self.parts = {name: own_or_only(parts, name) for name in self.replays}
        return None


def _saved(replay: Replay, earlier: Sequence[ReplayPart], folder: Path) -> list[ReplayPart]:
    """An earlier part serves even if some of its rows have since been overwritten."""
    length, oldest = max(1, PART_BYTES // replay.row_bytes), replay.added - len(replay)
    by_end = {part.end: part for part in earlier if replay_parts.exists(folder, part.digest)}
    parts = []
    for start in range(oldest - oldest % length, replay.added, length):
        first, end = max(start, oldest), min(start + length, replay.added)
        part = by_end.get(end)
        parts.append(
            part or ReplayPart(first, end, replay_parts.write(folder, replay.read(first, end)))
        )
    return parts
