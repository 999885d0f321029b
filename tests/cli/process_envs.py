"""Envs that hang, print, or need an environment variable."""

import ctypes
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np


class Plain(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    reward = 1.0

    def __init__(self):
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.left = self.steps + 1, self.left - 1
        return np.zeros(1, np.float32), self.reward, self.left == 0, False, {}


class Hanging(Plain):
    """Hangs in its third rollout, where a signal can reach it."""

    def step(self, action):
        if self.steps == 40:
            Path(f"hanging-{os.getpid()}").touch()
            time.sleep(600)
        return super().step(action)

    def close(self):
        if self.steps >= 40:
            Path("closing").touch()
            time.sleep(0.2)
            Path("closed").touch()


class Stuck(Plain):
    """Deadlocks in the method for which a file `stuck-in-<method>` exists."""

    def __init__(self):
        super().__init__()
        if Path("stuck-in-init").exists():
            deadlock()

    def step(self, action):
        if self.steps == 40 and Path("stuck-in-step").exists():
            deadlock()
        return super().step(action)


def deadlock():
    """Waits for ever in C code that holds the GIL, and that no signal interrupts."""
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    Path(f"hanging-{os.getpid()}").touch()
    libc.pthread_mutex_lock(mutex)


class Chatty(Plain):
    def step(self, action):
        print("stepping", flush=True)
        print("still stepping", file=sys.stderr)
        return super().step(action)


class Configured(Plain):
    """Pays what a variable says, and notes each value that it is built with."""

    def __init__(self):
        super().__init__()
        self.reward = float(os.environ.get("TOY_REWARD", "0"))
        with open("built-with", "a") as file:
            print(self.reward, file=file)
