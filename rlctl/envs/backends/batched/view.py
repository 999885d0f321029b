"""Checks what a simulator shows, and writes it to the step buffers, for all slots at once."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rlctl.envs.arrays import indices_of, is_tensor, library_of, on_device, on_host
from rlctl.envs.backends.batched import infos
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.simulator import Step
from rlctl.envs.spaces import Leaf, flat_mask
from rlctl.envs.values import EnvMistake, as_entry, as_flags, as_numbers, as_vector, check_shape

ALL = slice(None)


class BatchView:
    """Takes NumPy arrays or tensors, for buffers on the host or on a device.

    A method's `rows` are the numbers of the slots to write.
    """

    def __init__(self, buffers: StepBuffers) -> None:
        self.buffers, self.device, self.xp = buffers, buffers.device, library_of(buffers.block)
        self.branches = list(pairwise(accumulate(buffers.spaces.branches, initial=0)))

    def per_slot(self, value: Any, name: str) -> Any:
        """A reward or flag as a vector, or as one number that stands for all slots."""
        return as_vector(self._numbers(value, name), name, self.buffers.slots)

    def write_streams(self, step: Step, streams: Sequence[str], ended: Any, padded: Any) -> None:
        """Writes the rewards that come from `info`, which are all streams but the first."""
        buffers = self.buffers
        for column, name in enumerate(streams[1:], start=1):
            rewards = buffers.reward[:, column]
            values = infos.stream(step.info, name, buffers.slots, self.device)
            rewards[:] = 0 if values is None else values
            final = None
            if step.final_info is not None:
                final = infos.stream(step.final_info, name, buffers.slots, self.device)
                rewards[:] = self.xp.where(ended, 0 if final is None else final, rewards)
            if padded is not None:
                rewards[padded] = 0
            if values is not None or final is not None:
                buffers.reported[column - 1] = True

    def write_observations(self, observations: Any, rows: Any = ALL) -> None:
        self._write(observations, self.buffers.observations, rows, "obs")

    def keep_as_final(self, rows: Any) -> None:
        """Takes the observations now in the buffers as these slots' final ones."""
        buffers = self.buffers
        for final, latest in zip(buffers.final_observations, buffers.observations, strict=True):
            final[rows] = latest[rows]

    def write_final_observations(self, observations: Any, rows: Any) -> None:
        self._write(observations, self.buffers.final_observations, rows, "final_observations")

    def check_final_observations(self) -> None:
        """Only those at a time limit must be sound, since only they are valued."""
        buffers, rows = self.buffers, indices_of(self.buffers.truncated)
        for leaf, array in zip(
            buffers.spaces.observations, buffers.final_observations, strict=True
        ):
            values = array[rows].reshape(len(rows), leaf.size)
            if leaf.discrete:
                low, high = (on_device(np.array(b), self.device) for b in (leaf.low, leaf.high))
                is_sound = ((values >= low) & (values <= high)).all()
            else:
                is_sound = self.xp.isfinite(values).all()
            if not is_sound:
                raise EnvMistake(
                    f"{leaf.name('final_observations')} holds NaN, infinity or a value outside "
                    "its space at a time limit"
                )

    def clear_after_true_ends(self, rows: Any) -> None:
        """Zeroes the NaN and infinities in these slots' final observations, which nothing needs."""
        for array in self.buffers.final_observations:
            array[rows] = self.xp.nan_to_num(array[rows], nan=0, posinf=0, neginf=0)

    def write_mask(self, mask: Any, rows: Any = ALL) -> None:
        """None allows all. Call `check_mask` once the slots that must act are known."""
        buffers = self.buffers
        if not buffers.spaces.mask:
            if mask is not None and buffers.spaces.branches:
                raise EnvMistake("step gives a mask, and reset must give one too")
            return
        if mask is None:
            buffers.mask[rows] = True
            return
        legal = self._joined_mask(mask)
        if legal.shape != buffers.mask.shape:
            shapes = f"{tuple(legal.shape)}, not {tuple(buffers.mask.shape)}"
            raise EnvMistake(f"the mask has the shape {shapes}")
        legal = legal[rows]
        if legal.dtype != buffers.mask.dtype and ((legal != 0) & (legal != 1)).any():
            as_flags(on_host(legal))  # says what is wrong
        buffers.mask[rows] = legal != 0

    def check_mask(self) -> None:
        """A slot that takes no action may forbid them all, and then gets all allowed."""
        buffers = self.buffers
        if not buffers.spaces.mask:
            return
        has_choice = [buffers.mask[:, start:stop].any(1) for start, stop in self.branches]
        cornered = ~self.xp.stack(has_choice).all(0)
        if cornered.any():
            if len(slots := indices_of(cornered & buffers.valid)):
                raise EnvMistake(f"the mask of slot {slots[0]} forbids every action of a branch")
            buffers.mask[cornered] = True

    def _joined_mask(self, mask: Any) -> Any:
        """[slots, choices]. It may be given as a mask for each slot, or for each branch."""
        leaves, slots = self.buffers.spaces.actions, self.buffers.slots
        if _is_one_for_each_slot(mask):
            everything = np.ones(self.buffers.spaces.mask_size, bool)
            parts = [
                everything if each is None else flat_mask(on_host(each), leaves) for each in mask
            ]
            return self._numbers(parts, "the action mask")
        if isinstance(mask, tuple):
            parts = list(mask)
        elif isinstance(mask, Mapping):
            parts = [_picked(leaf, mask, "mask") for leaf in leaves if leaf.discrete]
        else:
            return self._numbers(mask, "the action mask")
        arrays = [self._numbers(part, "the action mask").reshape(slots, -1) for part in parts]
        return self.xp.hstack(arrays)

    def _write(self, observations: Any, arrays: list[Any], rows: Any, name: str) -> None:
        slots = self.buffers.slots
        for leaf, array in zip(self.buffers.spaces.observations, arrays, strict=True):
            if _is_one_for_each_slot(observations) and rows is not ALL:
                chosen = [observations[row] for row in rows.tolist()]
                values = np.array([on_host(_picked(leaf, each, name)) for each in chosen])
            else:
                values = _picked(leaf, observations, name)
                if not hasattr(values, "shape"):
                    values = as_numbers(values, leaf.name(name))
                if rows is not ALL:
                    check_shape(values.shape[:1], leaf.name(name), (slots,))
                    values = values[rows if is_tensor(values) else on_host(rows)]
            array[rows] = self._entry(
                values, leaf, name, slots if rows is ALL else len(rows), array
            )

    def _entry(self, values: Any, leaf: Leaf, name: str, count: int, array: Any) -> Any:
        name, shape = leaf.name(name), (count, *leaf.shape)
        if leaf.size == 1 and tuple(values.shape) in ((count,), (count, 1)):
            values = values.reshape(shape)
        if self.device is None:
            return as_entry(on_host(values), name, shape, np.dtype(leaf.dtype))
        values = on_device(values, self.device)
        check_shape(tuple(values.shape), name, shape)
        converted = values.to(array.dtype)
        may_be_rounded = values.dtype != array.dtype and not array.is_floating_point()
        if may_be_rounded and (converted != values).any():
            as_entry(on_host(values), name, shape, np.dtype(leaf.dtype))  # says what is wrong
        return converted

    def _numbers(self, value: Any, name: str) -> Any:
        return on_device(value if is_tensor(value) else as_numbers(value, name), self.device)


def _is_one_for_each_slot(value: Any) -> bool:
    """Whether it is a list or an array of objects, and not arrays with a row for each slot."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)


def _picked(leaf: Leaf, nested: Any, name: str) -> Any:
    try:
        return leaf.pick(nested)
    except (LookupError, TypeError):
        raise EnvMistake(f"{leaf.name(name)} is missing") from None
