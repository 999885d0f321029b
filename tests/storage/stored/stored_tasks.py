"""The envs and the encoder that the stored runs name. Changing them breaks those runs."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv
from torch import nn


class Slider(gym.Env):
    """Push a slider to 0. The observation is float64, and its last number is constant."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, bound=1.0):
        self.action_space = Box(-bound, bound, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-2, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = self.place + 0.25 * float(action[0]), self.time + 1
        info = {"distance": abs(self.place)}
        return self.observe(), -abs(self.place), False, self.time == 13, info

    def observe(self):
        return np.array([self.place, self.time, 7.0])


class Doors(gym.Env):
    """Open the door that was shown at the start. One other door is locked at each step."""

    observation_space, action_space = Discrete(4), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.time = int(self.np_random.integers(3)), 0
        return self.door, self.tell()

    def step(self, action):
        self.time += 1
        return 3, float(action == self.door), self.time == 7, False, self.tell()

    def tell(self):
        return {"action_mask": np.arange(3) != (self.door + 1 + self.time % 2) % 3}


class Spot(gym.Env):
    """Point at a bright spot. The strides of simple_cnn leave a remainder of both sides."""

    observation_space = Dict(camera=Box(0, 255, (22, 25, 3), np.uint8), time=Box(0, 9, (1,)))
    action_space = Box(0, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = -abs(float(action[0]) - self.column), self.time + 1
        return self.observe(), reward, self.time == 9, False, {}

    def observe(self):
        self.column, camera = int(self.np_random.integers(21)), np.zeros((22, 25, 3), np.uint8)
        camera[:, self.column : self.column + 4] = (250, 90, 10)
        return {"camera": camera, "time": np.float32([self.time])}


class Runners(ParallelEnv):
    """Three agents, each of which leaves at a time of its own."""

    def __init__(self):
        self.possible_agents = ["a", "b", "c"]

    def observation_space(self, agent):
        return Box(-99, 99, (2,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        generator, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.left = {agent: int(generator.integers(9, 20)) for agent in self.agents}
        self.place = {agent: int(generator.integers(-5, 6)) for agent in self.agents}
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        for agent, action in actions.items():
            self.place[agent] += int(action) - 1
            self.left[agent] -= 1
        seen, rewards = self.observe(), {agent: -abs(self.place[agent]) for agent in actions}
        ended = {agent: self.left[agent] == 0 for agent in actions}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, rewards, ended, dict.fromkeys(ended, False), {agent: {} for agent in ended}

    def observe(self):
        return {agent: np.float32([self.place[agent], self.left[agent]]) for agent in self.agents}


class Tint(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tint", torch.full((3, 1, 1), 0.5))

    def forward(self, image):
        return image * self.tint


def own_encoder(shape, same_padding):
    """It has a buffer among its weights, and a dense layer in torch's layout."""
    layers = Tint(), nn.Conv2d(3, 4, 5, 5), nn.ReLU(), nn.Flatten(), nn.Linear(80, 6)
    return nn.Sequential(*layers)
