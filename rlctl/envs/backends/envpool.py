"""EnvPool's C++ envs, as a simulator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from rlctl.envs.conventions.base import mask_in
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import Array, Spaces, describe, nest
from rlctl.errors import UsageError, suggestion
from rlctl.imports import require

LIMIT_KEY = "max_episode_steps"
BOOKKEEPING = ("env_id", "players", "elapsed_step")  # in every info


def has_twin(settings: EnvSettings) -> bool:
    """Whether Gymnasium itself has the env too. It then gives the spaces, and is evaluated on."""
    entry_point = getattr(gymnasium.registry.get(settings.id), "entry_point", None)
    return isinstance(entry_point, str) and entry_point.startswith("gymnasium.")


class EnvPool(Simulator):
    name = "EnvPool"
    resets_within_step = keeps_state = False
    can_restart = True

    def __init__(
        self, settings: EnvSettings, spaces: Spaces | None, cores: int, render: bool = False
    ) -> None:
        """It shows its observations in the shapes of `spaces`, by default its own."""
        self.id, self.num_envs, self.cores = settings.id, settings.count, cores
        self.library = require("envpool", extra="envpool", purpose="env.backend=envpool")
        self.kwargs = dict(settings.kwargs)
        self.drawing = {"render_mode": "rgb_array"} if render else {}
        self.pool: Any = None  # its seeds are fixed when it is made
        with self._explaining():
            spec = self._spec(settings)
            self.observation_space = _widened(spec.gymnasium_observation_space)
            self.action_space = spec.gymnasium_action_space
        self.time_limit = spec.config.max_episode_steps
        self.spaces = spaces or describe(
            self.observation_space, self.action_space, 1, settings.drop
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Reports a missing library or data file, and hides its warnings about its own bounds."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except (ImportError, RuntimeError) as error:
            raise UsageError(f"EnvPool cannot make {self.id}: {error}") from None

    def _spec(self, settings: EnvSettings) -> Any:
        def refuse(what: str) -> UsageError:
            is_single = has_twin(settings) or settings.is_atari or ":" in self.id
            hint = "Use env.backend=gymnasium." if is_single else ""
            return UsageError(f"env.backend=envpool does not take {what}. {hint}".rstrip())

        ids = self.library.list_all_envs()
        if settings.is_atari or ":" in self.id or (has_twin(settings) and self.id not in ids):
            raise refuse(f"env {self.id}")
        if self.id not in ids:
            raise UsageError(f"EnvPool has no env called {self.id}. {suggestion(self.id, ids)}")
        config = self.library.make_spec(self.id).config
        refused = [
            *(f"env.kwargs.{key}" for key in settings.kwargs if key not in config._fields),
            *settings.for_single_envs,
            *(["env.wrappers"] if settings.wrappers else []),
        ]
        if refused:
            raise refuse(refused[0])
        # Not every env heeds this key, so a shorter limit is left to rlctl.
        if (settings.max_steps or 0) > self.kwargs.get(LIMIT_KEY, config.max_episode_steps):
            self.kwargs[LIMIT_KEY] = settings.max_steps
        spec = self.library.make_spec(self.id, **self.kwargs)
        if (players := spec.config.max_num_players) > 1:
            raise refuse(f"envs of several players, and {self.id} has {players}")
        return spec

    def reset(self, seed: int) -> Step:
        self.close()
        with self._explaining():
            self.pool = self.library.make_gymnasium(
                self.id,
                num_envs=self.num_envs,
                num_threads=min(self.cores, self.num_envs),
                seed=seed,
                **self.kwargs | self.drawing,
            )
            return self._shown(*self.pool.reset())

    def restart(self, envs: Array) -> Step:
        observations, info = self.pool.reset(np.flatnonzero(envs).astype(np.int32))
        rows = np.zeros(self.num_envs, int)  # the other envs get a copy of the first row
        rows[info["env_id"]] = np.arange(len(info["env_id"]))
        return self._shown(observations, info, rows)

    def step(self, actions: Any) -> Step:
        if isinstance(actions, np.ndarray):  # a twin may wrap its one choice in a vector
            actions = actions.reshape(self.num_envs, *self.action_space.shape or ())
        observations, reward, terminated, truncated, info = self.pool.step(actions)
        return self._shown(observations, info)._replace(
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            info={key: value for key, value in info.items() if key not in BOOKKEEPING},
        )

    def _shown(self, observations: Any, info: Any, rows: Any = slice(None)) -> Step:
        leaves, choices = self.spaces.observations, sum(self.spaces.branches)
        mask = info.get("legal_action_mask", mask_in(observations, info))
        # Some puzzles mask combinations of branches, which a flag for each choice cannot say.
        if mask is not None and mask.shape[1:] == (choices,):
            mask = mask[rows] != 0
            mask |= ~mask.any(1, keepdims=True)  # a puzzle may start with no legal move
        else:
            mask = None
        if leaves[0].in_tuple[:1] == (True,) and isinstance(observations, np.ndarray):
            observations = observations.T  # a Tuple comes as one array of [envs, entries]
        arrays = [leaf.pick(observations).reshape(-1, *leaf.shape)[rows] for leaf in leaves]
        return Step(nest(leaves, arrays), mask=mask)

    def render(self) -> Any:
        return self.pool.render()[0]

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close()
            self.pool = None


def _widened(space: Any) -> Any:
    """Drops the lower bound of 2e-308 that DeepMind Control's entries declare, and ignore."""
    if isinstance(space, gym.Dict):
        return gym.Dict([(key, _widened(part)) for key, part in space.items()])
    is_float = isinstance(space, gym.Box) and np.dtype(space.dtype).kind == "f"
    if is_float and np.all(space.low == np.finfo(space.dtype).tiny):
        return gym.Box(-np.inf, np.inf, space.shape, space.dtype.type)
    return space
