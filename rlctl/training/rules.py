"""The rules that the default adds to published PPO: their switches, and their formulas.

docs/algorithms.md gives the reason for each, and benchmarks/ablation.py measures its worth. A rule
may depend on the spaces and on what the run measures, and never on an env's name.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlctl.algos.settings import AlgoSettings
from rlctl.envs.settings import USUAL_NUM_ENVS, EnvSettings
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
    Rule("clipped reward outliers", "algo.clip_outliers", False),
    Rule("spread initialisation", "network.spread_units", False),
    Rule("learning rate by width", "algo.lr_width", None),
    Rule("automatic discount", "algo.gamma", 0.99, needs_auto=True),
    Rule("staggered episodes", "env.stagger", False),
    Rule("recomputed advantages", "algo.estimates", 1),
    Rule("sd floor", "algo.min_sd", 0, needs_continuous=True),
    Rule("sd ceiling", "algo.max_sd", None, needs_continuous=True),
    Rule("weight decay", "algo.weight_decay", 0, needs_continuous=True),
    Rule(
        "lifted gradient clipping",
        "algo.max_gradient_norm",
        0.5,
        needs_continuous=True,
        needs_auto=True,
    ),
    Rule("correlated noise", "algo.noise_correlation", 0, needs_continuous=True),
    Rule("novelty bonus", "algo.novelty", 0, in_competition=False),
    Rule("goal bonus", "algo.goal_pull", 0, in_competition=False),
)

NARROW = 6  # the most continuous components that an action can have and not count as broad
ROLLOUT_SIZE = 2048  # transitions
LR, GAE_LAMBDA, ENTROPY, WEIGHT_DECAY = 1e-3, 0.9, 0.01, 0.1
LEAST_MINIBATCH = 256
LEAST_BUDGET, STEPS_PER_SLOT = 100_000, 2000
MOST_ENVS, STEPS_PER_ENV = 64, 4000
# Up to `MANY_SLOTS` the usual values hold. From there on they move to the others.
MANY_SLOTS = 256
USUAL_LEAST_HORIZON, SHORTEST_HORIZON = 32, 8
USUAL_EPOCHS, FEWEST_EPOCHS = 10, 3
USUAL_MINIBATCHES, MOST_MINIBATCHES = 16, 32  # in an epoch
REFERENCE_PULL = 0.3
# What takes the place of the other rules for PPO in a board or card game.
FOR_GAMES = {"algo.lr": 2e-3, "algo.gae_lambda": 0.7, "algo.epochs": 2}
GAME_BUDGET, GAME_LAYERS = 500_000, [128, 128]
CRITIC_ALONE, EASING_IN = 20_000, 100_000  # steps, after imitation
# SAC's.
UPDATES_PER_ITERATION, SHORTEST_REPLAY_HORIZON, LONGEST_REPLAY_HORIZON = 64, 4, 64
RETURN_STEPS = 5
SAC_START_SD = 0.8  # before the tanh, which makes the first actions about uniform
REPLAY_STEPS, REPLAY_BYTES = 1_000_000, 2**31


def breadth(continuous_size: int) -> float:
    """From 1 to 2, as an action gets more components and its advantages get noisier."""
    return min(2, 1 + max(0, continuous_size - NARROW) / 2)


def num_envs(steps: int) -> int:
    """PPO's envs: the usual number, doubled while each still gets several long episodes.

    A rollout of the same size then spans more episodes, so the policy does not fit just a few.
    """
    count = USUAL_NUM_ENVS
    while count < MOST_ENVS and steps >= 2 * count * STEPS_PER_ENV:
        count *= 2
    return count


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
    shortened = max(SHORTEST_HORIZON, USUAL_LEAST_HORIZON * MANY_SLOTS // slots)
    least = min(USUAL_LEAST_HORIZON, breadth(continuous_size) * shortened)
    return int(max(min(least, math.ceil(steps / slots)), ROLLOUT_SIZE / slots))


def replay_horizon(slots: int, updates_per_step: float) -> int:
    """SAC's steps of each slot between its updates. A multi-step return needs a few of them."""
    wanted = round(UPDATES_PER_ITERATION / (slots * updates_per_step))
    return min(LONGEST_REPLAY_HORIZON, max(SHORTEST_REPLAY_HORIZON, wanted))


def return_steps(continuous_size: int) -> int:
    return math.ceil(RETURN_STEPS / breadth(continuous_size))


def replay_size(row_bytes: int, least: int) -> int:
    return max(least, min(REPLAY_STEPS, REPLAY_BYTES // row_bytes))


def epochs(slots: int) -> int:
    """PPO's passes over a rollout. Many slots mean cheap steps, which are worth fewer passes."""
    return min(USUAL_EPOCHS, max(FEWEST_EPOCHS, USUAL_EPOCHS * MANY_SLOTS // slots))


def minibatch(slots: int, horizon: int) -> int:
    """PPO's transitions in a gradient step. Where passes are fewer, each takes more steps."""
    wanted = USUAL_MINIBATCHES * slots // (2 * MANY_SLOTS)
    count = min(MOST_MINIBATCHES, max(USUAL_MINIBATCHES, wanted))
    return max(LEAST_MINIBATCH, horizon * slots // count)


def entropy(continuous_size: int) -> float:
    """The weight of PPO's entropy bonus, which is summed over the action's components."""
    return ENTROPY / breadth(continuous_size) ** 2


def actor_rate(continuous_size: int) -> float:
    """The rate of PPO's actor as a share of the critic's. Smaller steps average out more noise."""
    return 1 / breadth(continuous_size)


def weight_decay(continuous_size: int) -> float:
    """PPO's. It makes a network forget what it has fitted to noise, but also to rare rewards."""
    return WEIGHT_DECAY * (breadth(continuous_size) - 1)


def largest_gamma(algo: AlgoSettings, continuous_size: int) -> float:
    """The discount with no time limit: lower for a broad action, whose advantages are noisy."""
    for_discrete, for_continuous = algo.largest_gammas
    usual = for_continuous if continuous_size else for_discrete
    return math.pow(usual, breadth(continuous_size))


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
