"""The rules that the default adds to published PPO: their switches, and their formulas.

docs/algorithms.md gives the reason for each, and benchmarks/ablation.py measures its worth. A rule
may depend on the spaces and on what the run measures, and never on an env's name.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rlctl.algos.settings import AlgoSettings


class Rule(NamedTuple):
    name: str
    key: str  # the setting that turns it off
    off: Any  # the value that does, which `experiment=ppo_paper` has
    needs_continuous: bool = False  # actions
    needs_auto: bool = False  # any number turns it off

    def is_in_use(self, settings: Mapping[str, Any], continuous_size: int) -> bool:
        """`settings` are under dotted keys, and lack those of other algorithms."""
        value = settings.get(self.key, self.off)
        is_on = value == "auto" if self.needs_auto else value != self.off
        return bool(is_on and (continuous_size or not self.needs_continuous))


RULES = (
    Rule("observation normaliser", "network.normalise_observations", False),
    Rule("value normaliser", "network.normalise_values", False),
    Rule("reward outliers", "algo.clip_outliers", False),
    Rule("spread units", "network.spread_units", False),
    Rule("rate by width", "algo.lr_width", None),
    Rule("discount", "algo.gamma", 0.99, needs_auto=True),
    Rule("staggered episodes", "env.stagger", False),
    Rule("re-estimation", "algo.estimates", 1),
    Rule("sd floor", "algo.min_sd", 0, needs_continuous=True),
    Rule("sd ceiling", "algo.max_sd", None, needs_continuous=True),
    Rule("correlated noise", "algo.noise_correlation", 0, needs_continuous=True),
    Rule("novelty", "algo.novelty", 0),
    Rule("goal pull", "algo.goal_pull", 0),
)

NARROW = 6  # the most continuous components that an action can have with a breadth of 1
ROLLOUT_SIZE = 2048  # transitions, at that breadth
ENTROPY = 0.01
LEAST_MINIBATCH = 256
LEAST_BUDGET, STEPS_PER_SLOT = 100_000, 2000
# Up to `MANY_SLOTS` the first of each pair holds. From there on it moves to the second.
MANY_SLOTS = 256
LEAST_HORIZONS = 32, 8
EPOCHS = 10, 3
MINIBATCHES = 16, 32  # in an epoch


def breadth(continuous_size: int) -> float:
    """How many times more data an action needs than a narrow one, for as clear a gradient."""
    return 1 + max(0, continuous_size - NARROW) / 4


def budget(slots: int) -> int:
    return max(LEAST_BUDGET, STEPS_PER_SLOT * slots)


def horizon(slots: int, continuous_size: int, steps: int) -> int:
    """The steps of each slot in a rollout. The least horizon gives way to a smaller budget.

    With many slots it shrinks, since more and smaller rollouts learn sooner than a few huge ones.
    """
    (usual, shortest), times = LEAST_HORIZONS, breadth(continuous_size)
    least = min(usual, times * max(shortest, usual * MANY_SLOTS // slots))
    return int(max(min(least, math.ceil(steps / slots)), ROLLOUT_SIZE * times / slots))


def epochs(slots: int) -> int:
    """PPO's passes over a rollout. Many slots mean cheap steps, which are worth fewer passes."""
    most, fewest = EPOCHS
    return min(most, max(fewest, most * MANY_SLOTS // slots))


def minibatch(slots: int, horizon: int) -> int:
    """PPO's transitions in a gradient step. Where passes are fewer, each takes more steps."""
    fewest, most = MINIBATCHES
    count = min(most, max(fewest, fewest * slots // (2 * MANY_SLOTS)))
    return max(LEAST_MINIBATCH, horizon * slots // count)


def entropy(continuous_size: int) -> float:
    """The weight of PPO's entropy bonus, which is summed over the action's components."""
    return ENTROPY / breadth(continuous_size)


def largest_gamma(algo: AlgoSettings, continuous_size: int) -> float:
    """The discount with no time limit: lower for a broad action, whose advantages are noisy."""
    for_discrete, for_continuous = algo.largest_gammas
    usual = for_continuous if continuous_size else for_discrete
    return math.pow(usual, math.sqrt(breadth(continuous_size)))


def gamma_within(time_limit: int | None, largest: float) -> float:
    """The discount for `gamma=auto`: `largest`, lowered so that 1/(1-γ) stays within the limit."""
    return min(largest, 1 - 1 / max(10, time_limit or math.inf))


def start_sd(continuous_size: int, max_sd: float | None) -> float:
    """PPO's first noise. It adds up over components, so few need more each to stray as far."""
    return min(max_sd or math.inf, max(0.5, 0.8 / math.sqrt(max(continuous_size, 1))))


def hidden_layers(entries: int, has_images: bool) -> list[int]:
    """An image's encoder ends in a dense layer, so it needs another only to join other entries."""
    if not has_images:
        return [64, 64]
    return [256] if entries > 1 else []
