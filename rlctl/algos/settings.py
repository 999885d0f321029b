"""The settings that every algorithm has, explained in conf/config.yaml, and their schedules."""

import math
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from rlctl.errors import suggestion
from rlctl.schema import Count, Fraction, NonNegative, Plain, Positive


class Schedule(Plain, frozen=True):
    shape: Literal["constant", "linear", "polynomial", "cosine"] = "linear"
    final: NonNegative = 0.0  # as a multiple of the start value
    power: Positive = 2.0  # of the polynomial
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of the run that it takes
    steps: Count | None = None  # the most that it takes

    def factor(self, step: int, total: int) -> float:
        left = max(0.0, 1 - step / min(self.share * total, self.steps or total))
        height = {
            "constant": 1.0,
            "linear": left,
            "polynomial": left**self.power,
            "cosine": (1 - math.cos(math.pi * left)) / 2,
        }[self.shape]
        return float(self.final + (1 - self.final) * height)


class AlgoSettings(Plain, frozen=True):
    scheduled: ClassVar[tuple[str, ...]] = ("lr", "noise_correlation", "novelty", "goal_pull")
    fixed: ClassVar[tuple[str, ...]] = ("name",)  # the keys that a resumed run cannot change
    # The discounts that `auto` starts from, without and with continuous actions.
    largest_gammas: ClassVar = (0.99, 0.993)

    name: str
    horizon: Count | Literal["auto"]
    lr: NonNegative | Literal["auto"]
    lr_width: Count | None
    gamma: Fraction | Literal["auto"]
    gae_lambda: Fraction | Literal["auto"]
    max_gradient_norm: Positive | Literal["auto"] | None
    noise_correlation: Fraction
    clip_outliers: bool
    novelty: NonNegative
    goal_pull: NonNegative
    schedule: dict[str, Schedule]

    @property
    def lam(self) -> float:
        """`gae_lambda`, once training/auto.py has made it a number."""
        return float(self.gae_lambda)

    @property
    def pace(self) -> float:
        """How many times the usual learning these settings do for each env step."""
        return 1

    def scheduled_values(self, step: int, total: int) -> dict[str, float]:
        """The value of each setting in `scheduled` at this step of `total`."""
        values = {name: getattr(self, name) or 0.0 for name in self.scheduled}
        for name, schedule in self.schedule.items():
            values[name] *= schedule.factor(step, total)
        return values

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.schedule) - set(self.scheduled)):
            name = unknown[0]
            raise ValueError(f"algo.{name} takes no schedule. {suggestion(name, self.scheduled)}")
