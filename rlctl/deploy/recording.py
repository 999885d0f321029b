"""Records an evaluation's episodes with their scores, as an .npz file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlctl.deploy.policy import Policy
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.storage.files import replacing, writing

FINAL = "final_"  # before the name of an observation entry: one row per episode, not per step


class Track:
    """One slot's episode so far."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self.score = 0.0
        self.is_acting = False  # its latest observation wants an action

    def add_observation(self, buffers: StepBuffers, observations: list[Array], slot: int) -> None:
        for leaf, array in zip(buffers.spaces.observations, observations, strict=True):
            self.columns[leaf.name("obs")].append(array[slot].astype(leaf.dtype))
        if buffers.spaces.mask:
            self.columns[MASK_KEY].append(buffers.mask[slot].copy())

    def add_outcome(self, buffers: StepBuffers, slot: int, score: float) -> None:
        """Files the step that was just taken. What comes while waiting goes to the last action."""
        columns = self.columns
        if self.is_acting:
            for leaf, array in zip(buffers.spaces.actions, buffers.actions, strict=True):
                columns[leaf.name("action")].append(array[slot].copy())
            columns["reward"].append(0.0)
            columns["streams"].append(np.zeros_like(buffers.reward[slot]))
            columns["terminated"].append(False)
        if columns["reward"]:
            columns["reward"][-1] += score - self.score
            columns["streams"][-1] += buffers.reward[slot]
            columns["terminated"][-1] |= buffers.terminated[slot]
            self.score = score


class Recorder:
    """A watcher that keeps each agent's steps. The file's format is in docs/deploying.md."""

    def __init__(self, count: int) -> None:
        """`count` is the evaluation's number of episodes. A simulator may play more."""
        self.count = count
        self.tracks: dict[int, Track] = {}
        self.episodes: list[dict[str, Array]] = []

    def __call__(self, envs: EnvBatch, finished: Sequence[Episode]) -> None:
        buffers, final_scores = envs.buffers, {each.slot: each.score for each in finished}
        for slot, track in self.tracks.items():
            track.add_outcome(buffers, slot, final_scores.get(slot, buffers.score[slot]))
        for episode in finished:
            track = self.tracks.pop(episode.slot)
            track.add_observation(buffers, buffers.final_observations, episode.slot)
            columns = {name: np.array(column) for name, column in track.columns.items()}
            columns["episode"] = np.full(episode.length, envs.index_of(episode))
            columns["agent"] = np.full(episode.length, episode.slot % buffers.spaces.agents)
            if episode.length:  # an agent may never have had a turn
                self.episodes.append(columns)
        for slot in np.flatnonzero(buffers.first[: self.count * buffers.spaces.agents]).tolist():
            self.tracks[slot] = Track()
        for slot, track in self.tracks.items():
            track.is_acting = buffers.valid[slot]
            if track.is_acting:
                track.add_observation(buffers, buffers.observations, slot)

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
