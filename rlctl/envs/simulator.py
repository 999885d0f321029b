"""The base class for a back end that steps all its envs at once, on arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium

from rlctl.envs.spaces import Array, Role


class Step(NamedTuple):
    """What a simulator shows. Each array has a row for each slot, and one value stands for all.

    Slot `env * agents + agent` is one agent of one env. The arrays are NumPy's or torch's,
    and may be reused from step to step.
    """

    observations: Any  # nested as the space is, with the slots as each array's first axis
    reward: Any = 0.0  # since the last step, also for a slot that is waiting
    terminated: Any = False  # a true end. An env's episode ends for all its agents at once.
    truncated: Any = False  # a time limit
    # Where `truncated`, the observations that the episode ended on, for the critic to value.
    # Without them it values the observations before the step.
    final_observations: Any = None
    mask: Any = None  # [slots, choices of all branches], true where legal. Give it on reset too.
    waiting: Any = False  # it is not the slot's turn, so its next action will be ignored
    life_lost: Any = False  # learning sees a true end here, but the episode and its score go on
    info: Any = MappingProxyType({})  # a dict of arrays, or a list with a dict for each slot
    final_info: Any = None  # the same. Where an episode ended, it takes the place of `info`.
    under_way: Any = False  # from a `reset` that could not start a new episode in this slot


class Simulator(ABC):
    """Steps `num_envs` envs at once, and resets each by itself when its episode ends.

    Name a subclass as any env. It is given `env.kwargs`, and `env.num_envs` if its constructor has
    a `num_envs` parameter. It must set the first three attributes.
    """

    num_envs: int
    observation_space: gymnasium.Space[Any]  # of one slot, as is the action space
    action_space: gymnasium.Space[Any]

    name = ""  # for messages, in place of the class's
    agents = 1  # slots in each env
    policy = "default"  # the name of the policy that they follow
    roles: Mapping[str, Role] = {}  # of the observation entries that not both networks see
    takes_turns = False  # whether a slot can be `waiting`
    # If so, the step that ends an episode shows the first observation of the next. If not, it shows
    # the last, and the following step ignores its action and only resets.
    resets_within_step = True
    resets_itself = True  # if not, rlctl calls `restart` after the step that ends an episode
    can_restart = False  # whether it has `restart`, which `env.max_steps` needs
    can_age = False  # whether it has `age_episodes`. Staggering needs this or `restart`.
    can_reset = True  # whether `reset` really starts new episodes
    time_limit: int | None = None  # the steps after which it truncates an episode, if known
    max_steps: int | None = None  # a time limit for rlctl to apply, unless `env.max_steps` is set
    device: Any = None  # the torch device on which it takes its actions; None for NumPy arrays
    keeps_state = True  # between episodes, in attributes that are worth saving
    exists_once = False  # if so, evaluation borrows this object, and training's episodes restart

    @abstractmethod
    def reset(self, seed: int) -> Step:
        """Starts an episode in every env. All chance from here on should follow from `seed`."""

    @abstractmethod
    def step(self, actions: Any) -> Step:
        """Takes an action for each slot, nested as the action space is, in its own units."""

    def restart(self, envs: Array) -> Step:
        """Starts a new episode where `envs` is true. Only those envs' rows of the result count."""
        raise NotImplementedError

    def age_episodes(self, steps: Array) -> None:
        """Counts `steps` as taken in each env's episode, so that its time limit comes sooner."""
        raise NotImplementedError

    def render(self) -> Any:
        """An image of env 0, for `eval --video`, which passes `render_mode` to the constructor."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Frees whatever the simulator holds."""
