"""Chooses legal actions at random."""

import numpy as np

from rlctl.envs.buffers import StepBuffers

NO_BOUND = 1e30


def choose_at_random(
    buffers: StepBuffers, generator: np.random.Generator, *, gently: bool = False
) -> None:
    """Writes an action for each slot, uniformly among the legal ones.

    A continuous component stays within 1 of zero, or of its nearest bound, if it lacks a bound
    or is chosen `gently`.
    """
    first_flag = 0
    for leaf, array in zip(buffers.spaces.actions, buffers.actions, strict=True):
        rows, low, high = array.reshape(buffers.slots, -1), np.array(leaf.low), np.array(leaf.high)
        if not leaf.discrete:
            is_whole = (np.maximum(-low, high) < NO_BOUND) & (not gently)
            centre, reach = np.clip(0, low, high), np.where(is_whole, np.inf, 1)
            low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
            if array.dtype.kind == "f":
                rows[:] = generator.uniform(low, high, rows.shape)
            else:
                rows[:] = np.floor(generator.uniform(low, high + 1, rows.shape)).clip(low, high)
            continue
        for column, choices in enumerate(leaf.choices):
            draws = 1 + generator.random((buffers.slots, choices))
            if buffers.spaces.mask:
                draws *= buffers.mask[:, first_flag : first_flag + choices]
            rows[:, column], first_flag = low[column] + draws.argmax(1), first_flag + choices
