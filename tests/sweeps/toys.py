"""An env that misbehaves on request. The requests are files, so a config can stay the same."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np


class Guess(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault="none", after=40, pause=0.0):
        self.fault, self.after, self.pause, self.steps = fault, after, pause, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self._look(), {}

    def step(self, action):
        self.steps += 1
        self.left -= 1
        time.sleep(self.pause)
        if self.steps == self.after and not Path("mended").exists():
            self._misbehave()
        reward = float(self.sign * (2 * action - 1))
        return self._look(), reward, self.left == 0, False, {}

    def _look(self):
        self.sign = self.np_random.uniform(-1, 1)
        return np.array([self.sign], np.float32)

    def _misbehave(self):
        if self.fault == "raise":
            raise ValueError("the [bold]gripper[/bold] jammed")
        if self.fault == "exit":
            raise SystemExit("the licence expired")
        if self.fault == "hang":
            Path(f"hanging-{os.getpid()}").touch()
            while not Path("mended").exists():
                time.sleep(0.05)
        if self.fault == "SIGUSR2":
            Path("mended").touch()
        if self.fault.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[self.fault])
