"""Envs written in ways that people really write them."""

import enum
import multiprocessing
import os
from collections import defaultdict

import gymnasium
import numpy as np

from rlctl.envs.simulator import Simulator, Step


class Short(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), self.reward(), self.time >= self.length, False, {}

    def reward(self):
        return 1.0


class GlobalDraws(Short):
    def reward(self):
        return np.random.random()  # noqa: NPY002


class Phase(enum.Enum):
    EASY, HARD = 1, 2


class Curriculum(Short):
    def __init__(self):
        super().__init__()
        self.progress = {"phase": Phase.EASY, "episodes": 0}
        self.visits = defaultdict(lambda: defaultdict(lambda: 0))

    def reset(self, **arguments):
        progress = self.progress
        progress["episodes"] += 1
        if progress["episodes"] > 3:
            progress["phase"] = Phase.HARD
        self.visits[progress["phase"]][progress["episodes"]] += 1
        return super().reset(**arguments)

    def reward(self):
        return float(len(self.visits[Phase.HARD]))


def limited():
    return gymnasium.wrappers.TimeLimit(Short(10**9), 12_000)


class DiesBeforeItsServer(Short):
    def step(self, action):
        if multiprocessing.current_process().name.startswith("SpawnProcess"):
            os.system("sleep 1000 &")
            os._exit(7)
        return super().step(action)


class Race:
    """The winner gets 1 and the loser -1, and both pay a little for each step."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Short.observation_space

    def action_space(self, agent):
        return Short.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.lead = list(self.possible_agents), 0, 0.5
        return self._each(np.zeros(1, np.float32)), self._each({})

    def step(self, actions):
        self.time += 1
        self.lead += int(actions["left"]) - int(actions["right"])
        is_over = self.time == 600
        prize = np.sign(self.lead) * is_over
        self.agents = [] if is_over else self.agents
        rewards = {"left": prize - 0.001, "right": -prize - 0.001}
        return (
            self._each(np.zeros(1, np.float32)),
            rewards,
            *map(self._each, [is_over, False, {}]),
        )

    def close(self):
        pass

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class OneNeverEnds(Simulator):
    observation_space, action_space, num_envs = Short.observation_space, Short.action_space, 2

    def reset(self, seed):
        self.time = np.zeros(2, int)
        return Step(np.zeros((2, 1), np.float32))

    def step(self, actions):
        self.time += 1
        ends = self.time >= [10**9, 90]
        self.time[ends] = 0
        return Step(np.zeros((2, 1), np.float32), 1.0, ends)
