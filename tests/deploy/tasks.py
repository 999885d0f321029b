"""Tiny envs whose episodes are known in advance."""

import ctypes
import os
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """Shows the step and pays 1 for it. Even seeds last `even` steps, and odd ones `odd`."""

    metadata: ClassVar = {"render_fps": 20}
    action_space = spaces.Discrete(2)

    def __init__(self, even=1, odd=100, width=1, noisy=False, render_mode=None, size=(15, 21)):
        self.observation_space = spaces.Box(0, np.inf, (width,))
        self.lengths, self.noisy, self.size = (even, odd), noisy, size
        with open("made.txt", "a") as tally:
            tally.write("x")

    def reset(self, seed=None, options=None):
        self.time, self.length = 0, self.lengths[seed % 2]
        if self.noisy:
            print("from Python")
            os.write(1, b"from the descriptor\n")
            ctypes.CDLL(None).puts(b"from C")
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        return self.seen(), 1.0, self.time == self.length, False, {}

    def seen(self):
        return np.full(self.observation_space.shape, self.time, np.float32)

    def render(self):
        return self.size and np.full((*self.size, 3), 20 * self.time % 256, np.uint8)


class Everything(gymnasium.Env):
    """A Dict in and out, a mask, a second reward stream, and both ways for an episode to end."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (20, 20, 3), np.uint8),
        mode=spaces.Discrete(3, start=-1),
        place=spaces.Box(995, 1005, (2,), np.float64),
    )
    action_space = spaces.Dict(
        gear=spaces.Discrete(4, start=1), push=spaces.Box(np.float32([0, -3]), np.float32([1, 5]))
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.falls = 0, seed % 2 == 0
        return self.seen()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action["gear"] - 1]
        self.time += 1
        observation, info = self.seen()
        reward = action["gear"] + float(action["push"].sum())
        return observation, reward, self.falls and self.time == 4, self.time == 6, info

    def seen(self):
        random = self.np_random
        self.mask = random.permutation([True, True, False, False])
        observation = {
            "camera": random.integers(1 + random.integers(255), size=(20, 20, 3), dtype=np.uint8),
            "mode": int(random.integers(-1, 2)),
            "place": random.uniform(995, 1005, 2),
        }
        return observation, {"action_mask": self.mask, "bonus": self.time}


class Shifts:
    """`early` works steps 1 to 3 for 1 each; `late` works steps 3 to 5 for 10 each."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early"]
        return {"early": np.float32([0])}, {}

    def step(self, actions):
        self.time += 1
        rewards = {agent: 1 if agent == "early" else 10 for agent in actions}
        self.agents = ["early"] * (self.time < 3) + ["late"] * (2 <= self.time < 5)
        observations = {agent: np.float32([self.time]) for agent in [*actions, *self.agents]}
        ended = {agent: agent not in self.agents for agent in actions}
        return observations, rewards, {"early": ended.get("early")}, {"late": ended.get("late")}, {}

    def close(self):
        pass
