"""A small env, and settings for runs of six iterations."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces

SMALL = {
    "env.num_envs": 2,
    "algo.horizon": 8,
    "network.hidden": [8],
    "eval.episodes": 2,
    "device": "cpu",
    "engine": "eager",
}
STEPS = 96


class Aim(gymnasium.Env):
    """Rewards an action for being near `target` times the observation."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, target=0.5, label=""):
        self.target, self.label, self.closed = target, label, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        self.seen = np.float32([self.draw()])
        return self.seen

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def step(self, action):
        self.time += 1
        reward = -float(abs(action[0] - self.target * self.seen[0]))
        return self.look(), reward, self.time == 5, False, {"target": self.target}

    def close(self):
        self.closed = True


class GlobalAim(Aim):
    """Draws from the global generators."""

    def draw(self):
        return random.random() - np.random.random()  # noqa: NPY002
