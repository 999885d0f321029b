"""The rules that the default adds to published PPO: their switches, and their formulas.

docs/algorithms.md gives the reason for each, and benchmarks/ablation.py measures its worth. A rule
may depend on the spaces and on what the run measures, and never on an env's name.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlctl.algos.sac import SacSettings
from rlctl.algos.settings import AlgoSettings
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces


class Rule(NamedTuple):
    name: str
    key: str  # the setting that turns it off
    off: Any  # the value that does, which `experiment=ppo_paper` has
    needs_continuous: bool = False  # actions
    needs_auto: bool = False  # any number turns it off
    in_competition: bool = True  # whether a competitive game gets it

    def is_in_use(self, settings: Mapping[str, Any], continuous_size: int) -> bool:
        """`settings` are under dotted keys, and lack those of other algorithms."""
        value = settings.get(self.key, self.off)
        is_on = value == "auto" if self.needs_auto else value != self.off
        applies = self.in_competition or settings["env.competitive"] is not True
        return bool(is_on and applies and (continuous_size or not self.needs_continuous))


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
    Rule("novelty", "algo.novelty", 0, in_competition=False),
    Rule("goal pull", "algo.goal_pull", 0, in_competition=False),
)

NARROW = 6  # the most continuous components that an action can have with a breadth of 1
ROLLOUT_SIZE = 2048  # transitions, at that breadth
LR, GAE_LAMBDA, ENTROPY = 1e-3, 0.9, 0.01
LEAST_MINIBATCH = 256
LEAST_BUDGET, STEPS_PER_SLOT = 100_000, 2000
# Up to `MANY_SLOTS` the first of each pair holds. From there on it moves to the second.
MANY_SLOTS = 256
LEAST_HORIZONS = 32, 8
EPOCHS = 10, 3
MINIBATCHES = 16, 32  # in an epoch
REFERENCE_PULL = 0.3
# What takes the place of the other rules for PPO in a board or card game.
FOR_GAMES = {"algo.lr": 2e-3, "algo.gae_lambda": 0.7, "algo.epochs": 2}
GAME_BUDGET, GAME_LAYERS = 500_000, [128, 128]
CRITIC_ALONE, EASING_IN = 20_000, 100_000  # steps, after imitation
UPDATES_PER_ITERATION, REPLAY_HORIZONS = 64, (4, 64)  # of SAC; the least and the most
RETURN_STEPS = 5
SAC_START_SD = 0.8  # before the tanh, which makes the first actions about uniform
REPLAY_STEPS, REPLAY_BYTES = 1_000_000, 2**31


def breadth(continuous_size: int) -> float:
    """How many times more data an action needs than a narrow one, for as clear a gradient."""
    return 1 + max(0, continuous_size - NARROW) / 4


def is_board_or_card_game(spaces: Spaces, env: EnvSettings) -> bool:
    """Whether it is competitive, and played in turns with discrete actions."""
    return env.competitive is True and spaces.takes_turns and not spaces.continuous_size


def uniform_pull(is_game: bool, hides_information: bool) -> float:
    """The weight of KL(uniform ‖ π). It is lower where a hidden hand calls for mixed play."""
    if not is_game:
        return 0
    return 0.1 if hides_information else 0.3


def budget(slots: int, is_game: bool) -> int:
    return max(GAME_BUDGET if is_game else LEAST_BUDGET, STEPS_PER_SLOT * slots)


def horizon(slots: int, continuous_size: int, steps: int) -> int:
    """The steps of each slot in a rollout. The least horizon gives way to a smaller budget.

    With many slots it shrinks, since more and smaller rollouts learn sooner than a few huge ones.
    """
    (usual, shortest), times = LEAST_HORIZONS, breadth(continuous_size)
    least = min(usual, times * max(shortest, usual * MANY_SLOTS // slots))
    return int(max(min(least, math.ceil(steps / slots)), ROLLOUT_SIZE * times / slots))


def replay_horizon(slots: int, updates_per_step: float) -> int:
    """SAC's steps of each slot between its updates. A multi-step return needs a few of them."""
    least, most = REPLAY_HORIZONS
    return min(most, max(least, round(UPDATES_PER_ITERATION / (slots * updates_per_step))))


def replay_shortening(continuous_size: int) -> float:
    """How many times less far SAC looks ahead. With a broad action, old returns mislead sooner."""
    return min(2, breadth(continuous_size) ** 2)


def return_steps(continuous_size: int) -> int:
    return math.ceil(RETURN_STEPS / replay_shortening(continuous_size))


def replay_size(row_bytes: int, least: int) -> int:
    return max(least, min(REPLAY_STEPS, REPLAY_BYTES // row_bytes))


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
    if isinstance(algo, SacSettings):
        return math.pow(usual, replay_shortening(continuous_size))
    return math.pow(usual, math.sqrt(breadth(continuous_size)))


def gamma_within(time_limit: int | None, largest: float) -> float:
    """The discount for `gamma=auto`: `largest`, lowered so that 1/(1-γ) stays within the limit."""
    return min(largest, 1 - 1 / max(10, time_limit or math.inf))


def start_sd(continuous_size: int, max_sd: float | None) -> float:
    """PPO's starting sd. Noise adds up over components, so few need more each to stray as far."""
    return min(max_sd or math.inf, max(0.5, 0.8 / math.sqrt(max(continuous_size, 1))))


def after_imitation(step: float) -> float:
    """The factor on the actor's rate. Advantages mislead until the critic has seen its mistakes."""
    return min(1, max(0, (step - CRITIC_ALONE) / EASING_IN))


def hidden_layers(encoders: Sequence[str], has_images: bool, is_game: bool) -> list[int]:
    """The dense layers after the entries' `encoders`.

    An image's encoder ends in one, and a user's is taken to, so they need more only to join others.
    """
    if len(encoders) == 1 and (has_images or ":" in encoders[0]):
        return []
    if has_images:
        return [256]
    return list(GAME_LAYERS) if is_game else [64, 64]
