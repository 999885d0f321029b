"""One description of a training job, from which every trainer's settings are derived."""

import json
from dataclasses import dataclass, field
from typing import Any

ENDLESS = 10**9
"""A step budget that no measurement reaches: the run is stopped from outside."""


@dataclass(frozen=True)
class Work:
    """What to train. `None` leaves a setting at the trainer's own default."""

    env: str
    num_envs: int | None = None
    horizon: int | None = None
    minibatch: int | None = None
    epochs: int | None = None
    algo: str = "ppo"
    hidden: int | None = 64  # units in each of two tanh layers
    memory: int | None = None
    masked: bool = False
    pixels: bool = False  # the Atari network in place of the MLP
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    steps: int = ENDLESS
    seed: int = 0
    device: str = "cpu"
    cores: int | None = 1  # pinned to this many; None for the whole machine
    scored: bool = False  # a peer also reports its episode returns, which costs it a wrapper
    options: dict[str, Any] = field(default_factory=dict)  # for one peer, in its own words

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
            "network.hidden": f"[{self.hidden},{self.hidden}]" if mlp else None,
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
