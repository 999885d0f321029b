"""Envs that cost almost nothing to step, so that a timing shows the trainer alone.

rlctl loads this as a file (`env=benchmarks/envs.py:Vector`), so it imports nothing beside it.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

EPISODE_STEPS = 100
DISTINCT_OBSERVATIONS = 8
ACTIONS = 5

Info = dict[str, Any]


def vector_space(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,), np.float32)


class Canned(gym.Env[Any, Any]):
    """Cycles through observations drawn once, uncopied. The reward is the action's first number."""

    def __init__(self, observation_space: gym.Space[Any], continuous: bool = False) -> None:
        self.observation_space = observation_space
        self.action_space = vector_space(2) if continuous else spaces.Discrete(ACTIONS)
        self.continuous = continuous
        observation_space.seed(0)
        self.observations = [observation_space.sample() for _ in range(DISTINCT_OBSERVATIONS)]
        self.time = 0

    def info(self) -> Info:
        return {}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self.time = 0
        return self.observations[0], self.info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        self.time += 1
        observation = self.observations[self.time % DISTINCT_OBSERVATIONS]
        reward = float(action[0] if self.continuous else action)
        return observation, reward, False, self.time >= EPISODE_STEPS, self.info()


class Vector(Canned):
    def __init__(self, size: int = 4, continuous: bool = False) -> None:
        super().__init__(vector_space(size), continuous)


class Masked(Vector):
    """One action is illegal at each step."""

    masks = 1 - np.eye(ACTIONS, dtype=np.int8)

    def info(self) -> Info:
        return {"action_mask": self.masks[self.time % ACTIONS]}


class Streams(Vector):
    """A second reward, in `info["bonus"]`."""

    def info(self) -> Info:
        return {"bonus": float(self.time % 2)}


class Entries(Canned):
    def __init__(self, continuous: bool = False) -> None:
        entries = {"body": vector_space(12), "goal": vector_space(3), "mode": spaces.Discrete(4)}
        super().__init__(spaces.Dict(entries), continuous)


class Camera(Canned):
    def __init__(self, side: int = 48, continuous: bool = False) -> None:
        super().__init__(spaces.Box(0, 255, (side, side, 3), np.uint8), continuous)


class Crowd(ParallelEnv):
    """Each agent plays its own `Vector`."""

    def __init__(self, agents: int = 8, continuous: bool = False) -> None:
        self.metadata = {"name": "crowd"}
        self.games = {f"agent_{index}": Vector(continuous=continuous) for index in range(agents)}
        self.possible_agents = list(self.games)
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.games[agent].observation_space

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.games[agent].action_space

    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        self.agents = list(self.possible_agents)
        return self._by_agent([game.reset(seed=seed) for game in self.games.values()])

    def step(self, actions: dict[str, Any]) -> Any:
        result = self._by_agent([game.step(actions[name]) for name, game in self.games.items()])
        if all(result[3].values()):
            self.agents = []
        return result

    def _by_agent(self, results: list[Any]) -> tuple[Info, ...]:
        parts = zip(*results, strict=True)
        return tuple(dict(zip(self.games, part, strict=True)) for part in parts)
