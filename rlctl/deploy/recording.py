"""Records an evaluation's episodes with their scores, as an .npz file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlctl.acting.evaluator import episode_index
from rlctl.deploy.policy import Policy
from rlctl.envs.backends.single import SingleEnvs
from rlctl.envs.protocol import Episode
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.storage.files import replacing, writing

FINAL = "final_"  # before the name of an observation entry: one row per episode, not per step


class Recorder:
    """A watcher that keeps each agent's steps. The file's format is in docs/deploying.md."""

    def __init__(self) -> None:
        self.open: dict[int, dict[str, list[Any]]] = {}
        self.scores: dict[int, float] = {}
        self.episodes: list[dict[str, Array]] = []

    def __call__(self, envs: SingleEnvs, finished: Sequence[Episode]) -> None:
        buffers, spaces = envs.buffers, envs.buffers.spaces
        for slot, steps in self.open.items():
            for leaf, array in zip(spaces.actions, buffers.actions, strict=True):
                steps[leaf.name("action")].append(array[slot].copy())
            steps["reward"].append(buffers.score[slot] - self.scores[slot])
            steps["streams"].append(buffers.reward[slot].copy())
            steps["terminated"].append(buffers.terminated[slot])
        for slot in np.flatnonzero(buffers.first).tolist():
            self.open[slot] = defaultdict(list)
        for slot, steps in self.open.items():
            self.scores[slot] = buffers.score[slot]
            for leaf, array in zip(spaces.observations, buffers.observations, strict=True):
                steps[leaf.name("obs")].append(array[slot].astype(leaf.dtype))
            if spaces.mask:
                steps[MASK_KEY].append(buffers.mask[slot].copy())
        for episode in finished:
            steps = self.open.pop(episode.slot)
            steps["episode"] = [episode_index(buffers, episode)] * episode.length
            steps["agent"] = [episode.slot % spaces.agents] * episode.length
            self.episodes.append({name: np.array(column) for name, column in steps.items()})

    def save(self, file: Path, policy: Policy) -> None:
        columns: dict[str, list[Any]] = defaultdict(list)
        for episode in sorted(self.episodes, key=lambda e: (e["episode"][0], e["agent"][0])):
            length = len(episode["reward"])
            columns["lengths"].append([length])
            for name, column in (episode | policy.score(episode)._asdict()).items():
                columns[name].append(column[:length])
                if len(column) > length:
                    columns[FINAL + name].append(column[length:])
        arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
        with writing(file), replacing(file) as draft, draft.open("wb") as opened:
            np.savez_compressed(opened, **arrays)


def read_episodes(file: str | Path) -> list[dict[str, Array]]:
    """Splits a file from `rlctl eval --record` into episodes, as `Policy.score` takes them."""
    with np.load(file) as archive:
        arrays = dict(archive)
    ends = np.cumsum(arrays.pop("lengths"))
    episodes: list[dict[str, Array]] = [{} for _ in ends]
    for name in (name for name in arrays if not name.startswith(FINAL)):
        for number, part in enumerate(np.split(arrays[name], ends[:-1])):
            last = arrays.get(FINAL + name, part[:0])[number : number + 1]
            episodes[number][name] = np.concatenate([part, last])
    return episodes
