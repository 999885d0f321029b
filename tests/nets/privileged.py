"""Envs whose return depends on a coin that only the critic should see."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

BIT = Box(0, 1, (1,))


class Coin(gymnasium.Env):
    """One step, which pays 10 if the coin is up, and 1 more for naming the coin."""

    action_space = Discrete(2)

    def __init__(self, name="critic", others=("policy",)):
        self.name, self.others = name, others
        self.observation_space = Dict(dict.fromkeys([name, *others], BIT))

    def shown(self):
        noise = {key: self.np_random.random(1, np.float32) for key in self.others}
        return {self.name: np.float32([self.coin]), **noise}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = int(self.np_random.integers(2))
        return self.shown(), {}

    def step(self, action):
        return self.shown(), 10.0 * self.coin + (action == self.coin), True, False, {}


class SharedCoin(ParallelEnv):
    """The same for two agents and two steps, with the coin and the time in `state()`."""

    def __init__(self, has_state=True):
        self.metadata, self.render_mode = {"name": "shared coin"}, None
        self.possible_agents, self.has_state = ["player_0", "player_1"], has_state

    def observation_space(self, agent):
        return BIT

    def action_space(self, agent):
        return Coin.action_space

    def state(self):
        return np.float32([self.coin, self.time]) if self.has_state else super().state()

    def for_all(self, *values):
        return tuple(dict.fromkeys(self.possible_agents, value) for value in values)

    def reset(self, seed=None, options=None):
        self.coin, self.time = int(np.random.default_rng(seed).integers(2)), 0
        self.agents = list(self.possible_agents)
        return self.for_all(np.float32([0]), {})

    def step(self, actions):
        self.time += 1
        rewards = {name: 10.0 * self.coin + (each == self.coin) for name, each in actions.items()}
        seen, *rest = self.for_all(np.float32([0]), self.time == 2, False, {})
        self.agents = [] if self.time == 2 else self.agents
        return seen, rewards, *rest
