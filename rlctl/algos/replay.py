"""The replay store: the latest transitions of a run, for an algorithm to learn from many times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl import machine
from rlctl.algos.rollout import Rollout
from rlctl.envs.spaces import Array, Spaces
from rlctl.errors import UsageError


class Replayed(NamedTuple):
    """A minibatch of transitions, each of which spans one step or several."""

    observations: list[Tensor]
    actions: Tensor  # [rows, components]
    rewards: Tensor  # [rows, streams]: the discounted sum over its steps
    discounts: Tensor  # [rows, streams]: γ^steps, or 0 where the episode terminated
    next_observations: list[Tensor]


class Spans(NamedTuple):
    """The transition that starts in each row of a rollout, as [horizon, slots, ...]."""

    rewards: Tensor
    steps: Tensor


def multi_step(rollout: Rollout, gammas: Tensor, most_steps: int) -> Spans:
    """Σ γ^k r over up to `most_steps`. A span stops where its episode or the rollout ends."""
    reward, continues = rollout.reward[1:], rollout.continues() & ~rollout.terminated[1:]
    rewards, steps = reward.clone(), torch.ones_like(continues, dtype=torch.int64)
    goes_on = torch.ones_like(continues)
    for k in range(1, min(most_steps, rollout.horizon)):
        goes_on = goes_on[:-1] & continues[k - 1 : -1]
        rewards[:-k] += torch.where(goes_on[..., None], gammas**k * reward[k:], 0)
        steps[:-k] += goes_on
    return Spans(rewards, steps)


def row_bytes(spaces: Spaces, streams: int) -> int:
    observed = sum(np.dtype(leaf.stored_dtype).itemsize * leaf.size for leaf in spaces.observations)
    return observed + 4 * (spaces.continuous_size + streams) + 4 + 8 + 1


def least_rows(horizon: int, slots: int) -> int:
    """The most rows that one rollout can add, all of which a store must hold."""
    return 2 * (horizon + 1) * slots


class Replay:
    """A ring of `size` rows, each with an observation and the transition that starts from it.

    An observation is kept once: a transition names the row of its next one. That row was added
    later, so it is never overwritten first. The last observations of episodes and of rollouts
    start no transition, and have 0 `steps`.
    """

    def __init__(self, spaces: Spaces, rollout: Rollout, size: int) -> None:
        """Allocates `size` rows for transitions like those in `rollout`."""
        device, streams = rollout.device, rollout.reward.shape[-1]
        if size < (least := least_rows(rollout.horizon, rollout.slots)):
            raise UsageError(f"algo.replay_size must be at least {least:,}, to hold a rollout.")
        self.row_bytes = row_bytes(spaces, streams)
        machine.check_fits(
            f"A replay store of {size:,} steps",
            size * self.row_bytes,
            "Lower algo.replay_size.",
            rollout.memory_limit,
        )

        def column(dtype: str, *shape: int) -> Tensor:
            # NumPy's zeros take no memory until they are written.
            return torch.from_numpy(np.zeros((size, *shape), dtype)).to(device)

        self.size, self.added = size, 0  # rows, of which the latest `size` are kept
        self.observations = [column(leaf.stored_dtype, *leaf.shape) for leaf in spaces.observations]
        self.actions = column("float32", spaces.continuous_size)
        self.rewards = column("float32", streams)
        self.steps, self.next_rows = column("float32"), column("int64")
        self.terminated = column("bool")
        self.starts_transition = np.zeros(size, bool)  # on the host, for drawing rows
        names = (leaf.name("obs") for leaf in spaces.observations)
        self.columns = dict(zip(names, self.observations, strict=True)) | {
            "action": self.actions,
            "reward": self.rewards,
            "steps": self.steps,
            "next_row": self.next_rows,
            "terminated": self.terminated,
        }

    def __len__(self) -> int:
        return min(self.added, self.size)

    def add(self, rollout: Rollout, gammas: Tensor, most_steps: int) -> None:
        """Adds the rollout's rows, and after them any last observations that it keeps apart."""
        rewards, steps = multi_step(rollout, gammas, most_steps)
        valid = rollout.valid[:-1]
        own_rows = torch.arange(valid.numel(), device=valid.device).view_as(valid)
        ends = (own_rows + steps * rollout.slots).flatten()
        terminated = rollout.terminated.flatten()[ends]
        observations = [entry.flatten(0, 1) for entry in rollout.observations]
        if rollout.final_observations is not None:
            truncated = rollout.truncated.flatten()
            places = len(truncated) + truncated.cumsum(0) - 1
            ends = torch.where(truncated[ends], places[ends], ends)
            observations = [
                torch.cat([entry, final.flatten(0, 1)[truncated]])
                for entry, final in zip(observations, rollout.final_observations, strict=True)
            ]
        self._append(
            [
                *observations,
                rollout.action.continuous[:-1].flatten(0, 1),
                rewards.flatten(0, 1),
                (steps * valid).flatten().float(),
                (self.added + ends) % self.size,
                terminated,
            ]
        )

    def _append(self, columns: Sequence[Tensor]) -> None:
        """Appends a tensor to each column, and keeps the last `size` rows.

        The observations are longer than the rest, and their extra rows start no transition.
        """
        count = len(columns[0])
        skipped = max(0, count - self.size)
        rows = (self.added + torch.arange(skipped, count, device=self.steps.device)) % self.size
        self.steps[rows] = 0
        for stored, new in zip(self.columns.values(), columns, strict=True):
            stored[rows[: len(new[skipped:])]] = new[skipped:]
        self.starts_transition[rows.cpu().numpy()] = (self.steps[rows] > 0).cpu().numpy()
        self.added += count

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        """That many rows that start a transition, each as likely as any other."""
        rows = generator.integers(len(self), size=count)
        while len(misses := np.flatnonzero(~self.starts_transition[rows])):
            rows[misses] = generator.integers(len(self), size=len(misses))
        return rows

    def take(self, rows: Tensor, gammas: Tensor) -> Replayed:
        def at(column: Tensor) -> Tensor:
            return column.index_select(0, rows)

        discounts = (at(self.steps)[:, None] * gammas.clamp(min=1e-30).log()).exp()
        next_rows = at(self.next_rows)
        return Replayed(
            observations=[at(entry) for entry in self.observations],
            actions=at(self.actions),
            rewards=at(self.rewards),
            discounts=torch.where(at(self.terminated)[:, None], 0, discounts),
            next_observations=[entry.index_select(0, next_rows) for entry in self.observations],
        )

    def read(self, first: int, end: int) -> dict[str, Array]:
        """The rows that were added from number `first` to before `end`."""
        rows = torch.arange(first, end) % self.size
        return {name: column[rows].cpu().numpy() for name, column in self.columns.items()}

    def write(self, first: int, arrays: dict[str, Array]) -> None:
        """Puts back what `read` gave. Parts must come in the order in which they were added."""
        self.added = first
        columns = (torch.from_numpy(arrays[name]) for name in self.columns)
        self._append([column.to(self.steps.device) for column in columns])

    def clear(self) -> None:
        self.added = 0
