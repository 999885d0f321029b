"""Small envs that misbehave on request."""

import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Walk(gymnasium.Env):
    """Walks a noisy line. While a file called `armed` exists, `fault` strikes at step `at`.

    It spares the start-up check, which comes before there is a run folder.
    """

    def __init__(self, size=2, length=23, fault=None, at=20, info_key="far"):
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(-1, 1, (1,))
        self.length, self.fault, self.at, self.info_key = length, fault, at, info_key
        self.steps_ever = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.np_random.normal(size=self.observation_space.shape)
        return self.place, {}

    def step(self, action):
        self.time, self.steps_ever = self.time + 1, self.steps_ever + 1
        self.place = self.place + 0.2 * action + self.np_random.normal(0, 0.1)
        observation, reward = self.place, -abs(self.place[0])
        if self.fault == "unseeded":
            observation = observation + random.SystemRandom().random()
        elif self.steps_ever == self.at and Path("armed").exists() and any(Path().glob("*/.lock")):
            observation, reward = self.strike(observation, reward)
        info = {self.info_key: abs(self.place[1])}
        return observation, reward, False, self.time == self.length, info

    def strike(self, observation, reward):
        if self.fault == "raise":
            raise ValueError("the cable snapped")
        if self.fault == "exit" and multiprocessing.parent_process():
            os._exit(7)
        if self.fault == "deaf":
            try:
                hang()
            except BaseException:
                Path("ignored").touch()
        if self.fault in ("hang", "deaf"):
            hang()
        if self.fault in ("SIGINT", "SIGTERM"):
            signal.raise_signal(getattr(signal, self.fault))
        return (
            observation * np.nan if self.fault == "bad_observation" else observation,
            np.inf if self.fault == "bad_reward" else reward,
        )


def hang():
    Path(f"hanging-{os.getpid()}").touch()
    time.sleep(600)


def towards_zero(observation):
    return np.clip(-observation[:1], -1, 1)


class Relay(ParallelEnv):
    """Masked agents, of which each leaves at a time of its own."""

    def __init__(self, agents=3):
        self.possible_agents = [f"runner {number}" for number in range(agents)]

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.random, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.left = {agent: self.random.integers(9, 30) for agent in self.agents}
        self.place = dict.fromkeys(self.agents, 0.0)
        return self.look()

    def look(self):
        seen = {agent: np.array([self.place[agent], self.left[agent]]) for agent in self.agents}
        return seen, {agent: {"action_mask": self.random.permutation(3) > 0} for agent in seen}

    def step(self, actions):
        for agent, action in actions.items():
            self.place[agent] += action - 1
            self.left[agent] -= 1
        seen, infos = self.look()
        ended = {agent: self.left[agent] == 0 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, dict(self.place), ended, dict.fromkeys(ended, False), infos
