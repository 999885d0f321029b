"""EnvPool's C++ versions of Gymnasium's envs, as a simulator."""

import warnings
from typing import Any

from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import Spaces, nest
from rlctl.errors import UsageError
from rlctl.imports import require


class EnvPool(Simulator):
    name = "EnvPool"
    resets_within_step = False

    def __init__(self, settings: EnvSettings, spaces: Spaces, cores: int) -> None:
        self.settings, self.spaces, self.cores = settings, spaces, cores
        self.num_envs = settings.num_envs
        self.library = require("envpool", extra="envpool", purpose="env.backend=envpool")
        self.pool: Any = None  # its seeds are fixed when it is made
        has_env = settings.id in self.library.list_all_envs() and not settings.is_atari
        known = self.library.make_spec(settings.id).config._fields if has_env else ()
        refused = [
            *([] if has_env else [f"env {settings.id}"]),
            *(f"env.kwargs.{key}" for key in settings.kwargs if key not in known),
            *settings.for_single_envs,
            *(["action masks"] if spaces.mask else []),
        ]
        if refused:
            raise UsageError(
                f"env.backend=envpool does not take {refused[0]}. Use env.backend=gymnasium."
            )

    def reset(self, seed: int) -> Step:
        self.close()
        settings = self.settings
        limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
        with warnings.catch_warnings(action="ignore"):  # about its own float64 bounds
            self.pool = self.library.make_gymnasium(
                settings.id,
                num_envs=self.num_envs,
                num_threads=min(self.cores, self.num_envs),
                seed=seed,
                **settings.kwargs | limit,
            )
            return Step(self._shaped(self.pool.reset()[0]))

    def step(self, actions: Any) -> Step:
        observations, reward, terminated, truncated, _ = self.pool.step(actions)
        return Step(self._shaped(observations), reward, terminated, truncated)

    def _shaped(self, observations: Any) -> Any:
        """The observations in the shapes of the Gymnasium env's space."""
        leaves = self.spaces.observations
        if leaves[0].in_tuple[:1] == (True,):
            observations = observations.T  # a Tuple comes as one array of [envs, entries]
        arrays = [leaf.pick(observations).reshape(self.num_envs, *leaf.shape) for leaf in leaves]
        return nest(leaves, arrays)

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close()
            self.pool = None
