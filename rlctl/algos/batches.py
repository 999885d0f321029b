"""Minibatches of a fixed shape, as the engine needs: only the row numbers change."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.rollout import Rollout
from rlctl.envs.spaces import Array
from rlctl.nets.distributions import Action
from rlctl.nets.model import Model, Output, RecurrentState


class Batch:
    """`width` sequences of `length` steps. Without memory, a sequence is one row."""

    def __init__(self, rollout: Rollout, transitions: int, sequence: int = 1) -> None:
        self.rollout = rollout
        self.length = 1 if rollout.memory is None else min(sequence, rollout.horizon, transitions)
        # A last sequence that would overrun the horizon overlaps the one before it.
        times = np.arange(0, rollout.horizon, self.length).clip(max=rollout.horizon - self.length)
        self.starts = (times[:, None] * rollout.slots + np.arange(rollout.slots)).ravel()
        self.width = min(-(-transitions // self.length), len(self.starts))
        self._offsets = np.arange(self.length)[:, None] * rollout.slots
        self.rows = torch.zeros(self.length * self.width, dtype=torch.int64, device=rollout.device)

    def valid_starts(self) -> Array:
        """The sequences that hold a real transition."""
        valid = self.rollout.valid.cpu().numpy().ravel()
        starts: Array = self.starts[valid[self.starts + self._offsets].any(0)]
        return starts

    def count(self, starts: Array) -> int:
        return -(-len(starts) // self.width)

    def shuffled(self, starts: Array, batches: int, generator: np.random.Generator) -> Array:
        """Enough sequence starts for that many batches, from shuffled passes over `starts`."""
        needed = batches * self.width
        passes = np.tile(starts, (-(-needed // max(len(starts), 1)), 1))
        return generator.permuted(passes, axis=1).ravel()[:needed]

    def run(self, step: Callable[[], None], starts: Array) -> None:
        """Calls `step` on one batch after another. The last is filled up from the first."""
        filled = starts.take(np.arange(self.count(starts) * self.width), mode="wrap")
        order = (filled.reshape(-1, 1, self.width) + self._offsets).reshape(-1, len(self.rows))
        for rows in torch.from_numpy(order).to(self.rows.device).unbind():
            self.rows.copy_(rows)
            step()

    def take(self, tensor: Tensor) -> Tensor:
        """This batch's rows of a [time, slots, ...] tensor."""
        return tensor.flatten(0, 1).index_select(0, self.rows)

    def put(self, tensor: Tensor, rows: Tensor) -> None:
        tensor.flatten(0, 1).index_copy_(0, self.rows, rows)

    def actions(self) -> Action:
        return Action(*map(self.take, self.rollout.action))

    def through(self, model: Model) -> Output:
        rollout, state = self.rollout, None
        if rollout.memory is not None:
            memory = rollout.memory.flatten(0, 1).index_select(0, self.rows[: self.width])
            state = RecurrentState(memory, self.take(rollout.first).view(self.length, self.width))
        mask = None if rollout.mask is None else self.take(rollout.mask)
        return model.forward([self.take(entry) for entry in rollout.observations], mask, state)
