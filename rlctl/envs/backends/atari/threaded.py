"""ALE's vector env, which steps all games in C++ threads, as a simulator."""

from typing import Any

import numpy as np

from rlctl.envs.backends.atari.games import make_threaded
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import Array, Spaces


class ThreadedAtari(Simulator):
    name = "ALE's threaded env"
    resets_within_step = keeps_state = False

    def __init__(self, settings: EnvSettings, spaces: Spaces, cores: int) -> None:
        self.num_envs, self.shape = settings.count, spaces.observations[0].shape
        self.games = make_threaded(settings, cores)
        self.lives = np.zeros(self.num_envs, np.int64)
        self.ages = np.zeros(self.num_envs, np.int64)  # the actions in each game; -1 after its end

    def reset(self, seed: int) -> Step:
        stacks, info = self.games.reset(seed=seed)
        self.lives[:], self.ages[:] = info["lives"], 0
        return Step(self._padded(stacks))

    def step(self, actions: Any) -> Step:
        stacks, reward, terminated, truncated, info = self.games.step(actions)
        self.ages += 1
        life_lost = (info["lives"] < self.lives) & (self.ages > 0)
        step = Step(self._padded(stacks), reward, terminated, truncated, life_lost=life_lost)
        self.lives[:], self.ages[terminated | truncated] = info["lives"], -1
        return step

    def _padded(self, stacks: Array) -> Array:
        """Fills a new game's stack with its first frame, as evaluation does. ALE uses black."""
        missing = stacks.shape[1] - 1 - self.ages
        for game in np.flatnonzero(missing > 0):
            stacks[game, : missing[game]] = stacks[game, missing[game]]
        return stacks.reshape(self.num_envs, *self.shape)

    def close(self) -> None:
        self.games.close()
