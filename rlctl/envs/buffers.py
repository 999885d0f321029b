"""The arrays that envs and a policy exchange at each step, with one row for each slot."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlctl.envs.arrays import on_device
from rlctl.envs.spaces import MASK_KEY, Array, Leaf, Spaces

ALIGNMENT = 64  # bytes in a cache line
Layout = dict[str, tuple[str, tuple[int, ...]]]  # each array's dtype and shape


class Fault(NamedTuple):
    env_index: int
    value: str  # as in "obs[2] = nan"


class StepBuffers:
    """The arrays of one policy's slots. All are views of one `block`, which processes can share.

    After a step, a row holds what came of the last action, and the observation for the next. A row
    that is not `valid` wants no action: it is `waiting` for its turn, or it is padding.

    Where `truncated`, the critic bootstraps from `final_observations`. A back end that resets
    within the step fills those. Any other spends a padding row on the reset, and they are
    `observations`.
    """

    device: Any = None  # the torch device of buffers that are not NumPy's

    def __init__(
        self,
        spaces: Spaces,
        num_envs: int,
        streams: int,
        allocate: Callable[[int], Any] = bytearray,
    ) -> None:
        self.spaces, self.num_envs, self.slots = spaces, num_envs, num_envs * spaces.agents
        layout = _layout(spaces, num_envs, streams)
        spans, size = _spans(layout)
        self.block = self._view(allocate(size), "uint8")
        arrays = {
            name: self._view(self.block[spans[name]], dtype).reshape(shape)
            for name, (dtype, shape) in layout.items()
        }

        self.observations = [arrays[f"obs {n}"] for n in range(len(spaces.observations))]
        self.final_observations = self.observations
        if spaces.resets_within_step:
            self.final_observations = [arrays[f"final {n}"] for n in range(len(self.observations))]
        self.mask = arrays["mask"]
        self.reward = arrays["reward"]  # [slots, streams]
        self.terminated = arrays["terminated"]  # nothing follows the last action: its value is 0
        self.truncated = arrays["truncated"]  # a time limit has ended the episode
        self.first = arrays["first"]  # this observation begins an episode
        self.valid = arrays["valid"]  # an action is wanted
        self.waiting = arrays["waiting"]  # rewards add up and memory holds until its next turn
        self.actions = [arrays[f"action {n}"] for n in range(len(spaces.actions))]
        self.guided = arrays["guided"]  # the heuristic's advice replaces the policy's action
        self.advice = [arrays[f"advice {n}"] for n in range(len(spaces.actions))]
        self.score = arrays["score"]  # the raw return so far
        self.episode = arrays["episode"]  # for each env: how many episodes came before this one
        self.began = arrays["began"]  # for each env: the tick at which it began
        self.tick = arrays["tick"]  # how many steps the batch has taken
        self.reported = arrays["reported"]  # for each extra stream: has it been in any `info`?

        # Views over neighbouring arrays, so that one call clears or checks them all.
        self.events = self.block[spans["reward"].start : spans["first"].stop]
        self._floats = [self._view(self.block[: spans["reward"].stop], "float32")]
        self._discrete = []
        for leaf, array in zip(spaces.observations, self.observations, strict=True):
            if leaf.stored_dtype == "float64":
                self._floats.append(array.ravel())
            elif leaf.discrete:
                low, count = self._bounds(leaf)
                self._discrete.append((leaf, array.reshape(self.slots, -1), low, count))

    def vector(self, dtype: Any) -> Any:
        """New zeros, one for each slot, where these buffers are."""
        return on_device(np.zeros(self.slots, dtype), self.device)

    def _view(self, memory: Any, dtype: str) -> Array:
        return np.frombuffer(memory, dtype)

    def _bounds(self, leaf: Leaf) -> tuple[Array, Array]:
        """A discrete entry's least values, and how many there are."""
        return np.array(leaf.low, int), np.array(leaf.choices, np.uint64)

    def fault(self, streams: Sequence[str] = ("reward",)) -> Fault | None:
        """The first number that is NaN, infinite or not a value of its discrete space."""
        for leaf, rows, low, count in self._discrete:
            outside = (rows - low).view(np.uint64) >= count  # what is too low wraps around
            if np.count_nonzero(outside) and len(
                places := np.argwhere(outside & self.valid[:, None])
            ):
                slot, column = places[0].tolist()
                value = f"{leaf.name('obs')} = {rows[slot, column]}"
                bounds = f"{low[column]} to {leaf.high[column]:g}"
                return Fault(slot // self.spaces.agents, f"{value}, outside {bounds}")
        for numbers in self._floats:
            if not math.isfinite(np.vdot(numbers, numbers)):
                return self._first_not_finite(streams)
        return None

    def _first_not_finite(self, streams: Sequence[str]) -> Fault | None:
        """None if all are finite, and only the sum of their squares was not."""
        names = [*streams, *(leaf.name("obs") for leaf in self.spaces.observations)]
        for name, array in zip(names, [*self.reward.T, *self.observations], strict=True):
            if len(places := np.argwhere(~np.isfinite(array))):
                slot, *index = places[0].tolist()
                return Fault(
                    slot // self.spaces.agents, f"{name}{index or ''} = {array[slot][*index]}"
                )
        return None


class BatchBuffers:
    """The `StepBuffers` of all policies of a batch of envs, as parts of one `block`.

    They share the arrays that tell of the envs, and not of a slot.
    """

    def __init__(
        self,
        spaces: Sequence[Spaces],
        num_envs: int,
        streams: int,
        allocate: Callable[[int], Any] = bytearray,
    ) -> None:
        self.spaces, self.num_envs, self.streams = spaces, num_envs, streams
        sizes = [_spans(_layout(each, num_envs, streams))[1] for each in spaces]
        self.allocation = allocate(sum(sizes))
        self.block = np.frombuffer(self.allocation, np.uint8)
        parts = iter(np.split(self.block, np.cumsum(sizes)))
        self.policies = {
            each.policy: StepBuffers(each, num_envs, streams, lambda _: next(parts))
            for each in spaces
        }
        first, *others = self.policies.values()
        self.episode, self.began = first.episode, first.began
        self.tick, self.reported = first.tick, first.reported
        for other in others:
            other.episode, other.began = self.episode, self.began
            other.tick, other.reported = self.tick, self.reported
        self.actions = self.named(
            lambda each: _by_leaf("action", each.spaces.actions, each.actions)
        )

    def named(self, arrays_of: Callable[[StepBuffers], dict[str, Array]]) -> dict[str, Array]:
        """Each policy's arrays. With several policies, their names start with the policy's."""
        return {
            f"{policy}/{name}" if len(self.policies) > 1 else name: array
            for policy, buffers in self.policies.items()
            for name, array in arrays_of(buffers).items()
        }

    def shown(self) -> dict[str, Array]:
        """What a replay must arrive at."""
        return self.named(_shown) | {"episode": self.episode}


def _shown(buffers: StepBuffers) -> dict[str, Array]:
    others = {MASK_KEY: buffers.mask, "valid": buffers.valid, "score": buffers.score}
    return _by_leaf("obs", buffers.spaces.observations, buffers.observations) | others


def _by_leaf(prefix: str, leaves: Sequence[Leaf], arrays: Sequence[Array]) -> dict[str, Array]:
    return {leaf.name(prefix): array for leaf, array in zip(leaves, arrays, strict=True)}


def _layout(spaces: Spaces, num_envs: int, streams: int) -> Layout:
    """The arrays in the block's order: all of float32 first, then the step's other events."""
    slots = num_envs * spaces.agents
    observations: Layout = {
        f"obs {n}": (leaf.stored_dtype, (slots, *leaf.shape))
        for n, leaf in enumerate(spaces.observations)
    }
    layout = {name: entry for name, entry in observations.items() if entry[0] == "float32"}
    layout["reward"] = ("float32", (slots, streams))
    flags = ["terminated", "truncated", "first", "valid", "waiting", "guided"]
    layout |= dict.fromkeys(flags, ("bool", (slots,))) | observations
    if spaces.resets_within_step:
        layout |= {f"final {n}": entry for n, entry in enumerate(observations.values())}
    for n, leaf in enumerate(spaces.actions):
        layout[f"action {n}"] = layout[f"advice {n}"] = (leaf.dtype, (slots, *leaf.shape))
    return layout | {
        "mask": ("bool", (slots, spaces.mask_size)),
        "score": ("float64", (slots,)),
        "episode": ("int64", (num_envs,)),
        "began": ("int64", (num_envs,)),
        "tick": ("int64", (1,)),
        "reported": ("bool", (streams - 1,)),
    }


def _spans(layout: Layout) -> tuple[dict[str, slice], int]:
    """Each array's bytes in the block, and the block's size."""
    spans, start = {}, 0
    for name, (dtype, shape) in layout.items():
        size = math.prod(shape) * np.dtype(dtype).itemsize
        spans[name] = slice(start, start + size)
        start += math.ceil(size / ALIGNMENT) * ALIGNMENT
    return spans, start
