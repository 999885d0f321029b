"""Envs slow enough for workers, most of which lean on their process in some way.

Tests load a copy of this file for each run, so that its state starts anew.
"""

import functools
import importlib
import itertools
import logging
import multiprocessing
import os
import random
import sys
import time
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

LATE = 45  # a step that the start-up check does not reach
LOG = logging.getLogger(__name__)
BONUS = 0.0
SETTINGS = {"bonus": 0.0, "names": {"left", "right"}}
TABLE = np.zeros(3)
NUMBERS = itertools.count()
GENERATOR = np.random.default_rng(0)
SEEN = []


class Side(Enum):
    LEFT, RIGHT = 0, 1


class Pair(NamedTuple):
    first: int
    second: int


@dataclass
class Tally:
    count: int = 0


@functools.cache
def cached_tally():
    return Tally()


def counter():
    count = 0

    def count_up():
        nonlocal count
        count += 1
        return count

    return count_up


count_up = counter()


class Slow(gym.Env):
    """Keeps to itself. What it shows depends on its seeds, actions and earlier episodes."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)
    scale = 1.0

    def __init__(self):
        self.steps = self.episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.position = self.episodes + 1, self.np_random.normal()
        return self.observation(), {}

    def step(self, action):
        time.sleep(0.001)
        self.steps += 1
        self.position += action * (self.scale + BONUS + SETTINGS["bonus"] + TABLE[0])
        reward = float(self.extra())
        return self.observation(), reward, self.np_random.random() < 0.1, False, {}

    def observation(self):
        return np.float32([self.position, self.episodes])

    def extra(self):
        return 0


def share(way):
    """A number from something that all envs in the process have in common."""
    global BONUS
    match way:
        case "python":
            return random.random()
        case "numpy":
            return np.random.rand()  # noqa: NPY002
        case "torch":
            return sys.modules["torch"].rand(())
        case "generator":
            return GENERATOR.random()
        case "iterator":
            return next(NUMBERS)
        case "closure":
            return count_up()
        case "global":
            BONUS += 1
        case "class":
            Slow.scale += 1
        case "dict":
            SETTINGS["bonus"] += 1
        case "array":
            TABLE[0] += 1
        case "list":
            SEEN.append(len(SEEN))
        case "cache":
            cached_tally().count += 1
    return len(SEEN) + cached_tally().count


class Rarely(Slow):
    """Uses what is shared only from a late step on. Each env gets there at a step of its own."""

    def __init__(self, way, first="any"):
        super().__init__()
        self.way, self.first, self.late = way, first, None

    def reset(self, *, seed=None, options=None):
        if self.late is None:
            self.late = LATE + (0 if self.first == "any" else 20 * (seed != self.first))
        return super().reset(seed=seed)

    def extra(self):
        return share(self.way) if self.steps >= self.late and self.steps % 5 == 0 else 0


class RarelyWithTorch(Rarely):
    def __init__(self, first):
        importlib.import_module("torch")
        super().__init__("torch", first)


class AtFirst(Slow):
    """Uses what is shared only in its constructor, and shows that only late."""

    def __init__(self, way):
        super().__init__()
        self.number = share(way)

    def extra(self):
        return self.number * (self.steps >= LATE)


class Configured(Slow):
    def extra(self):
        return os.environ.get("SLOW_BONUS", 0)


class Unseeded(Slow):
    def extra(self):
        return random.SystemRandom().random()


class KnowsItsProcess(Slow):
    def extra(self):
        return multiprocessing.parent_process() is None


class FailsInAWorker(Slow):
    def __init__(self, how):
        super().__init__()
        self.how = how if multiprocessing.parent_process() else None
        if self.how == "start":
            raise OSError("no licence here")

    def extra(self):
        if self.how == "die" and self.steps == LATE:
            os._exit(3)
        return 0


class Fails(Slow):
    def __init__(self, seed):
        super().__init__()
        self.fatal, self.is_doomed = seed, False

    def reset(self, *, seed=None, options=None):
        self.is_doomed |= seed == self.fatal
        return super().reset(seed=seed)

    def extra(self):
        return 1 / (not self.is_doomed or self.steps != LATE)


class RarelyInPairs(ParallelEnv):
    metadata: ClassVar = {"name": "pairs"}

    def __init__(self, way, first="any"):
        self.inner, self.possible_agents = Rarely(way, first), ["a", "b"]

    def observation_space(self, agent):
        return Slow.observation_space

    def action_space(self, agent):
        return Slow.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return tuple(dict.fromkeys("ab", each) for each in self.inner.reset(seed=seed))

    def step(self, actions):
        return tuple(dict.fromkeys("ab", each) for each in self.inner.step(actions["b"]))
