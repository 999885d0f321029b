"""What chooses the actions in an evaluation: a run's models, chance, or a user's function."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import torch

from rlctl.acting.actor import Actor
from rlctl.engine import Engine
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.protocol import EnvBatch
from rlctl.envs.random_actions import choose_at_random
from rlctl.envs.spaces import Array
from rlctl.nets.model import Model
from rlctl.storage.checkpoint import Mode

# Rounding can vary with the batch's size and physics amplifies it, so the size never varies,
# however few the envs.
BATCH = 16

Slots = Mapping[str, Array]  # by policy, a flag for each slot


class Player(ABC):
    samples = False  # whether it is known to act by chance

    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def start(self, generator: np.random.Generator) -> None:
        """Takes the source of all its chance in the episodes that follow."""
        self.generator = generator

    @abstractmethod
    def act(self, slots: Slots) -> None:
        """Writes the actions of these slots. It may overwrite those of the others."""


class ModelPlayer(Player):
    """Acts with a model for each policy. Its memory follows every slot."""

    def __init__(
        self, models: Mapping[str, Model], envs: EnvBatch, engine: Engine, mode: Mode
    ) -> None:
        super().__init__()
        self.samples, self.actors = mode == "sample", []
        for name, buffers in envs.policies.items():
            rows = max(BATCH, buffers.num_envs) * buffers.spaces.agents
            memory = torch.zeros(rows, models[name].actor_memory, device=engine.device)
            generator = self.generator if self.samples else None
            self.actors.append(Actor(models[name], buffers, engine, memory, generator))

    def start(self, generator: np.random.Generator) -> None:
        for actor in self.actors:
            actor.generator = generator if self.samples else None

    def act(self, slots: Slots) -> None:
        for actor in self.actors:
            actor.act()


class RandomPlayer(Player):
    samples = True

    def __init__(self, envs: EnvBatch) -> None:
        super().__init__()
        self.envs = envs

    def act(self, slots: Slots) -> None:
        for buffers in self.envs.policies.values():
            choose_at_random(buffers, self.generator)


class FunctionPlayer(Player):
    """Gives a function each observation as the env gave it, and the `mask` if it asks for that.

    The envs must be in this process.
    """

    def __init__(self, function: Callable[..., Any], envs: SingleEnvs) -> None:
        super().__init__()
        self.function, self.envs = function, envs
        self.takes_mask = "mask" in inspect.signature(function).parameters

    def act(self, slots: Slots) -> None:
        for agent in (each for env in self.envs.local_envs.adapters for each in env.agents):
            buffers, slot, function = agent.buffers, agent.slot, self.function
            if slots[agent.spaces.policy][slot] and buffers.valid[slot]:
                if self.takes_mask:
                    mask = buffers.mask[slot].astype(np.int8) if agent.spaces.mask else None
                    function = update_wrapper(partial(function, mask=mask), function)
                agent.ask(function, "the opponent", buffers.actions)
