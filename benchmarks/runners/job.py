"""A runner's side of a measurement: the work asked for, its envs, and the progress file."""

import importlib
import json
import statistics
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks.work import Work

RECENT_EPISODES = 30


class Job:
    """Read from the command line. The clock starts at `start`."""

    def __init__(self) -> None:
        self.work = Work(**json.loads(sys.argv[1]))
        self.folder = Path(sys.argv[2])
        self.folder.mkdir()
        self.metrics = (self.folder / "metrics.jsonl").open("w", buffering=1)
        self.returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.start()

    def start(self) -> None:
        self.started = time.perf_counter()

    def report(self, step: int) -> None:
        """Record the end of an iteration."""
        row = {
            "step": step,
            "seconds": time.perf_counter() - self.started,
            "episode_return": statistics.fmean(self.returns) if self.returns else None,
            "episodes": len(self.returns),
        }
        print(json.dumps(row), file=self.metrics)

    def make_env(self, **kwargs: Any) -> Any:
        file, _, name = self.work.env.rpartition(".py:")
        if file:
            env = getattr(importlib.import_module(file.replace("/", ".")), name)
            return env(**self.work.env_kwargs, **kwargs)
        env = gym.make(name, disable_env_checker=True, **self.work.env_kwargs)
        return _Scored(env, self.returns) if self.work.scored else env


class _Scored(gym.Wrapper[Any, Any, Any, Any]):
    """Appends each episode's return to a shared window."""

    def __init__(self, env: gym.Env[Any, Any], returns: deque[float]) -> None:
        super().__init__(env)
        self.returns = returns
        self.total = 0.0

    def reset(self, **options: Any) -> Any:
        self.total = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self.total += float(reward)
        if terminated or truncated:
            self.returns.append(self.total)
        return result
