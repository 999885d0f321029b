"""Means over the recent whole episodes that the policy played by itself."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from rlctl.envs.episode_table import EpisodeTable
from rlctl.envs.protocol import Episode

WINDOW = 30
LEAST_TIMEOUTS = 4  # that show a time limit


class EpisodeWindow:
    def __init__(self) -> None:
        self.recent: Collection[Episode] = []
        self.count = 0
        self.time_limit: int | None = None  # once found, it only rises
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
        # An iteration that ends more episodes than the window holds still counts them all.
        counted = EpisodeTable.joined([self.recent, own]).last(max(WINDOW, len(own)))
        self.recent = counted.last(WINDOW)
        if self.time_limit:  # a longer episode shows that the others were cut for another reason
            self.time_limit = max(self.time_limit, int(counted.columns["length"].max()))
        else:
            self.time_limit = _time_limit_of(counted)
        self.means = {
            "episode_return": float(counted.columns["score"].mean()),
            "episode_length": float(counted.columns["length"].mean()),
            "episodes": self.count,
        } | {f"info/{key}": mean for key, mean in counted.info_means().items()}

    def forget_task(self) -> None:
        """Drops what may not hold for an env with other settings."""
        self.recent, self.time_limit = [], None

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent": [episode._asdict() for episode in self.recent],
            "means": self.means,
            "count": self.count,
            "time_limit": self.time_limit,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        totals = [state["count"], state["time_limit"]]
        count, time_limit = msgspec.convert(totals, tuple[int, int | None])
        self.count = count - len(state["recent"])
        self.add(
            [msgspec.convert([list(Episode(**each)) for each in state["recent"]], list[Episode])]
        )
        # The means may be over more episodes than are kept.
        self.means = msgspec.convert(state.get("means", self.means), dict[str, int | float | None])
        self.time_limit = time_limit


def _time_limit_of(episodes: EpisodeTable) -> int | None:
    """The longest episode's length, if at least half of them ran out of time there.

    Agents that take turns may differ by one move.
    """
    lengths = episodes.columns["length"]
    timeouts = np.count_nonzero((lengths >= lengths.max() - 1) & ~episodes.columns["terminated"])
    return int(lengths.max()) if timeouts >= max(LEAST_TIMEOUTS, len(lengths) / 2) else None


def means_over(windows: Sequence[tuple[EpisodeWindow, int]]) -> dict[str, Any]:
    """The means over several policies' windows, each weighted by its number of agents."""
    counted = [(window.means, agents) for window, agents in windows if window.count]
    total = sum(agents for _, agents in counted)
    means = {
        key: sum(own[key] * (agents / total) for own, agents in counted) if counted else None
        for key in ("episode_return", "episode_length")
    }
    return means | {"episodes": sum(window.count for window, _ in windows)}
