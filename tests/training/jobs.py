"""Envs for tests of evaluation, stopping, imitation and the diagnosis."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Cue(gymnasium.Env):
    """Each step shows a side, and pays for naming it. On the test split the other side pays."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1000}  # noqa: RUF012

    def __init__(self, split="train", pause=0.0, width=1, render_mode=None):
        self.split, self.pause, self.render_mode = split, pause, render_mode
        self.observation_space = spaces.Box(-1, 1, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.hits = 0
        return self.show(), {}

    def show(self):
        self.side = int(self.np_random.integers(2))
        return np.full(self.observation_space.shape, 2 * self.side - 1, np.float32)

    def step(self, action):
        if self.pause:
            time.sleep(self.pause)
        hit = (action == self.side) == (self.split == "train")
        self.time, self.hits = self.time + 1, self.hits + hit
        info = {"is_success": self.hits == 4, "misses": self.time - self.hits}
        return self.show(), float(hit), self.time == 4, False, info

    def render(self):
        return np.full((8, 8, 3), 50 * self.time, np.uint8)


class Late(Cue):
    """Only the first step shows the side."""

    def show(self):
        return super().show() if self.time == 0 else np.zeros(1, np.float32)


class Faulty(gymnasium.Env):
    """Pays for matching the observation with the action, but for its `fault`."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.goal = 0, self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        self.first = self.goal
        return self.goal, {}

    def step(self, action):
        reward = {
            "reward": 0.0,
            "critic": self.np_random.normal(),
            "bounds": float(action[0]),
        }.get(self.fault, -abs(float(action[0] - self.goal[0])))
        self.time, self.goal = (
            self.time + 1,
            self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32),
        )
        return (
            self.first if self.fault == "observations" else self.goal,
            reward,
            False,
            self.time == 20,
            {},
        )
