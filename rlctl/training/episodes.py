"""Means over the recent whole episodes that the policy played by itself."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from rlctl.envs.seat import Episode

WINDOW = 30
MOST_INFO_KEYS = 64


class EpisodeWindow:
    def __init__(self) -> None:
        self.recent: deque[Episode] = deque(maxlen=WINDOW)
        self.count = 0
        self.means: dict[str, Any] = {"episode_return": None, "episode_length": None, "episodes": 0}

    def add(self, episodes: Iterable[Episode]) -> None:
        own = [episode for episode in episodes if not episode.guided]
        if not own:
            return
        # An iteration that ends more episodes than the window holds still counts them all.
        self.recent = deque(self.recent, maxlen=max(WINDOW, len(own)))
        self.recent.extend(own)
        self.count += len(own)
        infos = defaultdict(list)
        for episode in self.recent:
            for key, value in episode.info.items():
                infos[f"info/{key}"].append(value)
        self.means = {
            "episode_return": fmean([episode.score for episode in self.recent]),
            "episode_length": fmean([episode.length for episode in self.recent]),
            "episodes": self.count,
        } | {key: fmean(infos[key]) for key in sorted(infos)[:MOST_INFO_KEYS]}

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self.recent), "count": self.count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.count = state["count"] - len(state["recent"])
        self.add(Episode(*fields) for fields in state["recent"])
