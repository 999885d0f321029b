"""Means over the recent whole episodes that the policy played by itself."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from rlctl.envs.episode_table import EpisodeTable
from rlctl.envs.protocol import Episode

WINDOW = 30
MOST_INFO_KEYS = 64


class EpisodeWindow:
    def __init__(self) -> None:
        self.recent: Collection[Episode] = []
        self.count = self.longest = 0
        self.timed_out = False
        self.means: dict[str, Any] = {"episode_return": None, "episode_length": None, "episodes": 0}

    def add(self, parts: Sequence[Collection[Episode]]) -> None:
        """Takes in the episodes of one iteration."""
        if not any(parts):
            return
        own = EpisodeTable.joined(parts)
        if own.columns["guided"].any():
            own = own.select(~own.columns["guided"])
        if not own:
            return
        self.count += len(own)
        self.longest = max(self.longest, int(own.columns["length"].max()))
        self.timed_out |= not own.columns["terminated"].all()
        # An iteration that ends more episodes than the window holds still counts them all.
        counted = EpisodeTable.joined([self.recent, own]).last(max(WINDOW, len(own)))
        self.recent = counted.last(WINDOW)
        figures = {key: column[~np.isnan(column)] for key, column in sorted(counted.info.items())}
        keys = [key for key in figures if len(figures[key])][:MOST_INFO_KEYS]
        self.means = {
            "episode_return": float(counted.columns["score"].mean()),
            "episode_length": float(counted.columns["length"].mean()),
            "episodes": self.count,
        } | {f"info/{key}": float(figures[key].mean()) for key in keys}

    @property
    def time_limit(self) -> int | None:
        """The longest episode so far, if any has run out of time."""
        return self.longest if self.timed_out else None

    def forget_time_limit(self) -> None:
        self.longest, self.timed_out = 0, False

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent": [episode._asdict() for episode in self.recent],
            "means": self.means,
            "count": self.count,
            "longest": self.longest,
            "timed_out": self.timed_out,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        totals = [state["count"], state["longest"], state["timed_out"]]
        count, longest, timed_out = msgspec.convert(totals, tuple[int, int, bool])
        self.count = count - len(state["recent"])
        self.add([[Episode(**fields) for fields in state["recent"]]])
        # The means may be over more episodes than are kept.
        self.means = msgspec.convert(state.get("means", self.means), dict[str, int | float | None])
        self.longest, self.timed_out = longest, timed_out


def means_over(windows: Sequence[tuple[EpisodeWindow, int]]) -> dict[str, Any]:
    """The means over several policies' windows, each weighted by its number of agents."""
    counted = [(window.means, agents) for window, agents in windows if window.count]
    total = sum(agents for _, agents in counted)
    means = {
        key: sum(own[key] * (agents / total) for own, agents in counted) if counted else None
        for key in ("episode_return", "episode_length")
    }
    return means | {"episodes": sum(window.count for window, _ in windows)}
