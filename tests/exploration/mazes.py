"""Tiny envs whose reward chance hardly ever finds."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Lock(gymnasium.Env):
    """One of four actions goes on to the next cell, and the others go back to the first.

    The last cell pays `prize` and ends the episode, and every other step pays `toll`. The cell is
    shown as a number, as a mark in a small grid, or as a bar in an image.
    """

    action_space = spaces.Discrete(4)

    def __init__(self, shown_as="vector", cells=9, prize=1.0, toll=0.0):
        self.shown_as, self.cells, self.prize, self.toll = shown_as, cells, prize, toll
        self.observation_space = {
            "vector": spaces.Box(0, cells, (1,)),
            "grid": spaces.Box(0, 1, (4, 4, 2), np.uint8),
            "image": spaces.Box(0, 255, (20, 20, 1), np.uint8),
        }[shown_as]

    def observation(self):
        shown = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        if self.shown_as == "vector":
            shown[0] = self.cell
        elif self.shown_as == "grid":
            shown.flat[self.cell] = 1
        else:
            shown[2 * self.cell : 2 * self.cell + 2] = 255
        return shown

    def reset(self, *, seed=None, options=None):
        self.cell = self.time = 0
        return self.observation(), {}

    def step(self, action):
        self.cell = self.cell + 1 if action == self.cell // 5 * 2 + 1 else 0
        self.time += 1
        is_open = self.cell == self.cells
        return (
            self.observation(),
            self.prize if is_open else self.toll,
            is_open,
            self.time == 20,
            {},
        )


class Ledge(gymnasium.Env):
    """A walk along a line, which pays 1 for each step spent at 3 or beyond."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * int(action) - 1, self.time + 1
        return np.float32([self.place]), float(self.place >= 3), False, self.time == 8, {}
