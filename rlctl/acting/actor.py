"""Chooses actions for the observations in the step buffers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl.engine import Engine
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.spaces import Array
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import Noise, draw_noise
from rlctl.nets.model import Model


class PolicyInputs(NamedTuple):
    """The model's arguments."""

    observations: list[Tensor]
    mask: Tensor | None
    state: RecurrentState | None


def as_tensor(array: Array | Tensor) -> Tensor:
    """One of the step buffers as a tensor on the same memory."""
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def fetch(array: Array | Tensor, device: torch.device) -> Tensor:
    return as_tensor(array).to(device, non_blocking=True)


def read_inputs(buffers: StepBuffers, memory: Tensor) -> PolicyInputs:
    """The model's inputs. If `memory` has more rows than there are slots, slot 0 fills the rest."""
    spare = len(memory) - buffers.slots

    def read(array: Array) -> Tensor:
        rows = fetch(array, memory.device)
        return torch.cat([rows, rows[:1].expand(spare, *rows.shape[1:])]) if spare else rows

    state = None
    if memory.shape[1]:
        waiting = read(buffers.waiting)[None] if buffers.spaces.takes_turns else None
        state = RecurrentState(memory, read(buffers.first)[None], waiting)
    mask = read(buffers.mask) if buffers.spaces.mask else None
    return PolicyInputs([read(array) for array in buffers.observations], mask, state)


def write_actions(buffers: StepBuffers, actions: Sequence[Tensor]) -> None:
    for array, action in zip(buffers.actions, actions, strict=True):
        as_tensor(array).copy_(action, non_blocking=True)


def noise_generator(seed: int | None) -> np.random.Generator:
    """A generator for action noise, independent of the one that an env gets from the same seed."""
    return np.random.default_rng(seed).spawn(1)[0]


class Actor:
    """Acts greedily or, given a generator, samples. It moves each row of `memory` on."""

    def __init__(
        self,
        model: Model,
        buffers: StepBuffers,
        engine: Engine,
        memory: Tensor,
        generator: np.random.Generator | None,
    ) -> None:
        self.model, self.buffers, self.memory, self.generator = model, buffers, memory, generator
        self.noise = draw_noise(np.random.default_rng(0), buffers.spaces, len(memory))
        # Copies from unpinned memory cannot be part of a CUDA graph.
        if generator and engine.kind == "cuda-graph":
            engine = replace(engine, kind="eager")
        self._act = engine.capture_reply(self._choose)

    def act(self) -> None:
        if self.generator:
            fresh = draw_noise(self.generator, self.buffers.spaces, len(self.memory))
            self.noise[0][:], self.noise[1][:] = fresh
        self._act()

    @torch.no_grad()
    def _choose(self, release: Callable[[], None]) -> None:
        inputs = read_inputs(self.buffers, self.memory)
        del inputs.observations[len(self.model.spaces.observations) :]  # another critic's state()
        if self.memory.shape[1] > self.model.actor_memory:  # the critic's must keep up too
            output = self.model.forward(*inputs)
            policy, memory = output.policy, output.memory
        else:
            policy, memory = self.model.policy(*inputs)
        device = self.memory.device
        noise = Noise(*(fetch(part, device) for part in self.noise)) if self.generator else None
        actions = self.model.codec.decode(policy.act(noise))
        write_actions(self.buffers, [action[: self.buffers.slots] for action in actions])
        release()
        if memory is not None:
            self.memory.copy_(memory)
