"""Cuts a rollout into minibatches of one fixed shape, as the engine needs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.envs.spaces import Array
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import Action, Distribution
from rlctl.nets.model import Model, Output


class Minibatch:
    """Some rows of the rollout. Every tensor that it gives is [rows, ...].

    With memory, they are `width` sequences of `length` steps, with time the slower axis.
    """

    def __init__(self, rollout: Rollout, length: int, width: int) -> None:
        self.rollout, self.length, self.width = rollout, length, width
        self.rows = torch.zeros(length * width, dtype=torch.int64, device=rollout.device)

    def take(self, tensor: Tensor) -> Tensor:
        """These rows of a tensor that is [time, slots, ...], as the rollout's are."""
        return tensor.flatten(0, 1).index_select(0, self.rows)

    def put(self, tensor: Tensor, rows: Tensor) -> None:
        """Writes these rows of such a tensor."""
        tensor.flatten(0, 1).index_copy_(0, self.rows, rows)

    @property
    def observations(self) -> list[Tensor]:
        return [self.take(entry) for entry in self.rollout.observations]

    @property
    def actions(self) -> Action:
        return Action(*map(self.take, self.rollout.action))

    @property
    def valid(self) -> Tensor:
        """1.0 for a real transition and 0.0 for padding: the weights for `losses.average`."""
        return self.take(self.rollout.valid).float()

    def forward(self, model: Model) -> Output:
        """Runs the model on these rows, with their masks, from the memory that acting had."""
        return model.forward(self.observations, self._mask(), self._state(model.memory_size))

    def policy(self, model: Model) -> Distribution:
        """The same for the actor alone."""
        return model.policy(self.observations, self._mask(), self._state(model.actor_memory))[0]

    def _mask(self) -> Tensor | None:
        return None if self.rollout.mask is None else self.take(self.rollout.mask)

    def _state(self, size: int) -> RecurrentState | None:
        rollout = self.rollout
        if rollout.memory is None:
            return None
        memory = rollout.memory.flatten(0, 1).index_select(0, self.rows[: self.width])
        waiting = None if rollout.waiting is None else self._by_step(rollout.waiting)
        return RecurrentState(memory[:, :size], self._by_step(rollout.first), waiting)

    def _by_step(self, flags: Tensor) -> Tensor:
        return self.take(flags).view(self.length, self.width)


class Minibatches:
    """Deals out minibatches of about `size` transitions.

    A minibatch is named by its starts: the numbers of its rows or, with memory, of the first rows
    of its sequences, which are `sequence` steps long.
    """

    def __init__(self, rollout: Rollout, size: int, sequence: int = 1) -> None:
        self.rollout = rollout
        length = 1 if rollout.memory is None else min(sequence, rollout.horizon, size)
        # A last sequence that would overrun the horizon overlaps the one before it.
        times = np.arange(0, rollout.horizon, length).clip(max=rollout.horizon - length)
        self.all_starts = (times[:, None] * rollout.slots + np.arange(rollout.slots)).ravel()
        self.width = min(math.ceil(size / length), len(self.all_starts))
        self._offsets = np.arange(length)[:, None] * rollout.slots
        self._minibatch = Minibatch(rollout, length, self.width)

    def valid_starts(self) -> Array:
        """The starts of the sequences that hold a real transition."""
        valid = self.rollout.valid.cpu().numpy().ravel()
        starts: Array = self.all_starts[valid[self.all_starts + self._offsets].any(0)]
        return starts

    def count(self, starts: Array) -> int:
        """How many minibatches it takes to cover `starts` once."""
        return math.ceil(len(starts) / self.width)

    def shuffled(self, starts: Array, count: int, generator: np.random.Generator) -> Array:
        """`count` minibatches, [count, width], from repeated shuffled passes over `starts`."""
        needed = count * self.width
        passes = np.tile(starts, (math.ceil(needed / max(len(starts), 1)), 1))
        return generator.permuted(passes, axis=1).ravel()[:needed].reshape(-1, self.width)

    def epochs(self, epochs: int, generator: np.random.Generator) -> Array:
        """The minibatches of that many shuffled passes over the real transitions."""
        starts = self.valid_starts()
        return self.shuffled(starts, epochs * self.count(starts), generator)

    def capture(self, engine: Engine, step: Callable[[Minibatch], None]) -> Callable[[Array], None]:
        """A fast function that takes starts, and calls `step` on one minibatch after another.

        The last minibatch is filled up from the first.
        """
        fast_step = engine.capture(partial(step, self._minibatch))

        def run(starts: Array) -> None:
            for rows in self._rows(starts.ravel()).unbind():
                self._minibatch.rows.copy_(rows)
                fast_step()

        return run

    def _rows(self, starts: Array) -> Tensor:
        """[minibatches, rows]"""
        filled = np.resize(starts, self.count(starts) * self.width)
        rows = filled.reshape(-1, 1, self.width) + self._offsets
        return torch.from_numpy(rows.reshape(-1, len(self._minibatch.rows))).to(self.rollout.device)

    @classmethod
    def whole(cls, rollout: Rollout, sequence: int) -> Minibatch:
        """One minibatch that always holds the whole rollout."""
        all_in_one = cls(rollout, 2 * rollout.horizon * rollout.slots, sequence)  # they may overlap
        all_in_one._minibatch.rows.copy_(all_in_one._rows(all_in_one.all_starts)[0])
        return all_in_one._minibatch


def capture_revaluing(
    model: Model, minibatches: Minibatches, values: Tensor, engine: Engine
) -> Callable[[], None]:
    """A function that fills `values` with the critic's present estimates, in raw reward.

    It skips only the waiting rows, whose values nothing reads, and is for a model without memory.
    """

    @torch.no_grad()
    def revalue(batch: Minibatch) -> None:
        features = model.inputs.forward(batch.observations)
        batch.put(values, model.popart.to_raw(model.values(features)))

    revalue_rows, rollout = minibatches.capture(engine, revalue), minibatches.rollout
    if (waiting := rollout.waiting) is None:
        return partial(revalue_rows, np.arange(rollout.valid.numel()))
    return lambda: revalue_rows(np.flatnonzero(~waiting.cpu().numpy()))
