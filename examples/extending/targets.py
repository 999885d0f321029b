"""A new env back end in one file: many points, moved all at once with NumPy.

rlctl train env=examples/extending/targets.py:Targets env.num_envs=64 steps=100_000
"""

import numpy as np
from gymnasium.spaces import Box

from rlctl.envs.simulator import Simulator, Step

TIME_LIMIT = 30


class Targets(Simulator):
    """Each point must get to the origin, and pays its distance from there at every step."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-0.2, 0.2, (2,))

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, seed):
        self.generator = np.random.default_rng(seed)
        self.places = self.generator.uniform(-1, 1, (self.num_envs, 2))
        self.times = np.zeros(self.num_envs, int)
        return Step(self.places)

    def step(self, actions):
        moved, self.times = self.places + actions, self.times + 1
        distances = np.linalg.norm(moved, axis=1)
        arrived, out_of_time = distances < 0.1, self.times == TIME_LIMIT

        ended = arrived | out_of_time
        self.places, self.times[ended] = moved.copy(), 0
        self.places[ended] = self.generator.uniform(-1, 1, (ended.sum(), 2))
        return Step(self.places, -distances, arrived, out_of_time, final_observations=moved)
