"""Checks what one slot sees, and writes it to the step buffers."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy import ndarray

from rlctl.envs.buffers import StepBuffers
from rlctl.envs.spaces import STATE_KEY, Array, Leaf, flat_mask
from rlctl.envs.values import EnvMistake, as_entry, as_flags


class Entry:
    """One slot's row of one observation entry."""

    def __init__(self, leaf: Leaf, row: Array, stacks: bool) -> None:
        self.name, self.path, self.row = leaf.name("obs"), leaf.path, row
        self.shape = leaf.shape[1:] if stacks else leaf.shape
        self.dtype = np.dtype("int64" if leaf.discrete else leaf.dtype)
        # Values of these types need no look beyond their shape.
        self.safe_dtypes = {
            self.dtype,
            *([np.dtype("f"), np.dtype("d")] if self.dtype.kind == "f" else []),
        }
        self.safe_scalars = (int, np.int64) if leaf.discrete and not self.shape else ()


class View:
    """Writes one slot's observation and mask. It runs at every step, so it prepares all it can."""

    def __init__(
        self,
        buffers: StepBuffers,
        slot: int,
        *,
        takes_stacks: bool = False,
        for_actor: bool = False,
        of_state: bool = False,
    ) -> None:
        """With `takes_stacks` it is given whole stacks. `for_actor` skips the critic's entries.

        The view `of_state` writes the entries under `STATE_KEY`, which any other leaves alone.
        """
        spaces = self.spaces = buffers.spaces
        self.stacks, self.mask = spaces.stack > 1 and not takes_stacks, buffers.mask[slot]
        self.entries = [
            Entry(leaf, array[slot, ...], self.stacks)
            for leaf, array in zip(spaces.observations, buffers.observations, strict=True)
            if not (for_actor and leaf.role == "critic")
            and (leaf.path[:1] == (STATE_KEY,)) == of_state
        ]
        self.branch_starts = [0, *accumulate(spaces.branches[:-1])]
        # The usual observation is one array, which is copied with no walk over the entries.
        is_one_array = len(self.entries) == 1 and not (self.entries[0].path or self.stacks)
        self._whole = self.entries[0] if is_one_array else None

    def write_observation(self, observation: Any, first: bool) -> None:
        """Checks and writes an observation. A stack starts out full of the `first` one."""
        whole = self._whole
        if (
            whole is not None
            and type(observation) is ndarray
            and observation.dtype is whole.dtype
            and observation.shape == whole.shape
        ):
            whole.row[...] = observation
            return
        for entry in self.entries:
            value, row = observation, entry.row
            try:
                for key in entry.path:
                    value = value[key]
            except (LookupError, TypeError):
                raise EnvMistake(f"the observation lacks {entry.name}") from None
            if type(value) is ndarray:
                is_safe = value.shape == entry.shape and value.dtype in entry.safe_dtypes
            else:
                is_safe = type(value) in entry.safe_scalars
            if not is_safe:
                value = as_entry(value, entry.name, entry.shape, entry.dtype)
            if self.stacks and not first:
                row[:-1] = row[1:]
                row[-1] = value
            else:
                row[...] = value

    def write_mask(self, mask: Any, final: bool) -> None:
        """Checks and writes a mask. None allows all, as does an empty one on the `final` step."""
        row, starts = self.mask, self.branch_starts
        try:
            legal = np.ones_like(row) if mask is None else flat_mask(mask, self.spaces.actions)
        except KeyError as error:
            raise EnvMistake(f"the action mask lacks the entry {error}") from None
        if legal.size != row.size:
            raise EnvMistake(f"the action mask has {legal.size} entries, for {row.size} choices")
        if legal.itemsize > 1 or legal.tobytes().strip(b"\0\1"):  # a quick test for the usual types
            legal = as_flags(legal)
        row[...] = legal
        several = len(starts) > 1
        if not (np.logical_or.reduceat(row, starts).all() if several else 1 in row.tobytes()):
            if not final:
                raise EnvMistake(
                    f"the mask forbids every action{' of a branch' if several else ''}"
                )
            row[...] = True
