"""What an evaluation comes to: in self-play, or in a match against an opponent."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from rlctl.reports.intervals import mean_interval, share_interval
from rlctl.storage.checkpoint import Mode


@dataclass(frozen=True)
class Evaluation:
    """An evaluation's results, with each episode's agents averaged.

    On single envs, and outside matches, episode i was seeded `seed + i`.
    """

    returns: list[float]
    lengths: list[int]
    seed: int
    mode: Mode
    cut: int  # how many episodes met evaluation's cap on steps
    distinct: int  # how many differed from all earlier ones, in an observation or the return
    step: int | None = None  # of the checkpoint that played
    policies: dict[str, float] = field(default_factory=dict)  # each one's mean return
    info: dict[str, float] = field(default_factory=dict)  # the means of the episodes' last infos

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def independent(self) -> int:
        """How many episodes count as evidence. One that repeats another does not."""
        return self.distinct

    @property
    def ci95(self) -> tuple[float, float]:
        return mean_interval(self.returns, self.independent)

    def as_json(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in ("mean_return", "std_return", "ci95")}
        return summary | vars(self)


@dataclass(frozen=True, kw_only=True)
class Match(Evaluation):
    """Games against an opponent. The returns are those of the side that the run played."""

    margins: list[float]  # each game's return, less the mean of the other sides'
    outcomes: list[int]  # 1, 0 or -1, as its return is above, at or below the best other side's
    has_chance: bool  # a player sampled, so games that are alike were still drawn afresh

    @property
    def independent(self) -> int:
        return len(self.returns) if self.has_chance else self.distinct

    @property
    def wins(self) -> float:
        return self.outcomes.count(1) / len(self.outcomes)

    @property
    def draws(self) -> float:
        return self.outcomes.count(0) / len(self.outcomes)

    @property
    def losses(self) -> float:
        return self.outcomes.count(-1) / len(self.outcomes)

    @property
    def wins_ci95(self) -> tuple[float, float]:
        return share_interval(self.wins, self.independent)

    def as_json(self) -> dict[str, Any]:
        shares = {name: getattr(self, name) for name in ("wins", "draws", "losses", "wins_ci95")}
        return shares | super().as_json()
