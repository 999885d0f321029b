"""One description of a training job, from which every trainer's settings are derived."""

import json
from dataclasses import dataclass, field
from typing import Any

ENDLESS = 10**9
"""A step budget that no measurement reaches: the run is stopped from outside."""

BATCHED_ENVS = "benchmarks/batched_envs.py"


@dataclass(frozen=True)
class Work:
    """What to train. `None` leaves a setting at the trainer's own default."""

    env: str
    num_envs: int | None = None
    horizon: int | None = None
    minibatch: int | None = None
    epochs: int | None = None
    algo: str = "ppo"
    hidden: int | list[int] | None = 64  # units in each of two tanh layers, or in each of these
    memory: int | None = None
    masked: bool = False
    pixels: bool = False  # the Atari network in place of the MLP
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    steps: int | None = ENDLESS
    seed: int = 0
    device: str = "cpu"
    cores: int | None = 1  # pinned to this many; None for the whole machine
    scored: bool = False  # a peer also reports its episode returns, which costs it a wrapper
    options: dict[str, Any] = field(default_factory=dict)  # for one peer, in its own words

    @property
    def layers(self) -> list[int]:
        return self.hidden if isinstance(self.hidden, list) else [self.hidden] * 2

    @property
    def rollout(self) -> int:
        """The steps in one iteration."""
        return self.num_envs * self.horizon

    @property
    def minibatches(self) -> int:
        """The gradient steps in one epoch."""
        return self.rollout // self.minibatch

    def overrides(self) -> list[str]:
        """This work as arguments of `rlctl train`."""
        mlp = self.hidden is not None and not self.pixels
        settings = {
            "env": self.env,
            "algo": self.algo,
            "network": "atari" if self.pixels else None,
            "env.num_envs": self.num_envs,
            "algo.horizon": self.horizon,
            "algo.minibatch": self.minibatch,
            "algo.epochs": self.epochs,
            "network.hidden": json.dumps(self.layers) if mlp else None,
            "network.activation": "tanh" if mlp else None,
            "network.memory": self.memory,
            "steps": self.steps,
            "seed": self.seed,
            "device": self.device,
            "threads": 1 if self.cores == 1 else None,
        }
        return [f"{key}={value}" for key, value in settings.items() if value is not None] + [
            f"env.kwargs.{key}={json.dumps(value)}" for key, value in self.env_kwargs.items()
        ]
