"""Means over the recent whole episodes that the policy played by itself."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

import msgspec

from rlctl.envs.protocol import Episode

WINDOW = 30
MOST_INFO_KEYS = 64


class EpisodeWindow:
    def __init__(self) -> None:
        self.recent: deque[Episode] = deque(maxlen=WINDOW)
        self.count = self.longest = 0
        self.timed_out = False
        self.means: dict[str, Any] = {"episode_return": None, "episode_length": None, "episodes": 0}

    def add(self, episodes: Iterable[Episode]) -> None:
        own = [episode for episode in episodes if not episode.guided]
        if not own:
            return
        # An iteration that ends more episodes than the window holds still counts them all.
        self.recent = deque(self.recent, maxlen=max(WINDOW, len(own)))
        self.recent.extend(own)
        self.count += len(own)
        self.longest = max(self.longest, *(episode.length for episode in own))
        self.timed_out |= not all(episode.terminated for episode in own)
        infos = defaultdict(list)
        for episode in self.recent:
            for key, value in episode.info.items():
                infos[f"info/{key}"].append(value)
        self.means = {
            "episode_return": fmean([episode.score for episode in self.recent]),
            "episode_length": fmean([episode.length for episode in self.recent]),
            "episodes": self.count,
        } | {key: fmean(infos[key]) for key in sorted(infos)[:MOST_INFO_KEYS]}

    @property
    def time_limit(self) -> int | None:
        """The longest episode so far, if any has run out of time."""
        return self.longest if self.timed_out else None

    def forget_time_limit(self) -> None:
        self.longest, self.timed_out = 0, False

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent": [episode._asdict() for episode in self.recent],
            "count": self.count,
            "longest": self.longest,
            "timed_out": self.timed_out,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        totals = [state["count"], state["longest"], state["timed_out"]]
        count, longest, timed_out = msgspec.convert(totals, tuple[int, int, bool])
        self.count = count - len(state["recent"])
        self.add(Episode(**fields) for fields in state["recent"])
        self.longest, self.timed_out = longest, timed_out
