"""The arrays through which envs and a policy talk, one row per slot: one agent of one env."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlctl.envs.spaces import Array, Spaces

Allocate = Callable[[int], Any]


class Fault(NamedTuple):
    copy: int
    value: str  # as in "obs[2] = nan"


class Board:
    """All arrays are views of one block of `memory`, which worker processes can share.

    After a step, a row holds the reward for the last action and the observation for the next.
    A time limit costs one filler row, which shows the last observation and is not `active`.
    """

    def __init__(self, spaces: Spaces, envs: int, streams: int, allocate: Allocate = bytearray):
        self.spaces, self.envs, self.slots = spaces, envs, envs * spaces.agents
        self._size = 0
        self._lay_out(streams, None)  # the first pass only measures
        self.buffer = allocate(self._size)
        self.memory = np.frombuffer(self.buffer, np.uint8)
        self._size = 0
        self._lay_out(streams, self.memory)
        self._discrete = [
            (
                leaf,
                array.reshape(self.slots, -1),
                np.array(leaf.low, int),
                np.array(leaf.choices, np.uint64),
            )
            for leaf, array in zip(spaces.observations, self.observations, strict=True)
            if leaf.discrete
        ]

    def _lay_out(self, streams: int, memory: Any) -> None:
        def array(dtype: str, *shape: int, rows: int = self.slots) -> Array:
            start, size = self._size, rows * math.prod(shape) * np.dtype(dtype).itemsize
            self._size += -(-size // 64) * 64
            return (
                since(start)[:size].view(dtype).reshape(rows if memory is not None else 0, *shape)
            )

        def since(start: int) -> Array:
            return np.empty(0, np.uint8) if memory is None else memory[start : self._size]

        def observed(*dtypes: str) -> dict[int, Array]:
            return {
                position: array(leaf.stored_dtype, *leaf.shape)
                for position, leaf in enumerate(self.spaces.observations)
                if leaf.stored_dtype in dtypes
            }

        # Related arrays are neighbours, so that one call checks or clears them all.
        observations = observed("float32")
        start = self._size
        self.reward = array("float32", streams)
        self.floats = since(0).view(np.float32)
        self.terminated = array("bool")  # nothing follows the last action: its value is 0
        self.first = array("bool")  # this observation begins an episode
        self.events = since(start)
        start = self._size
        observations |= observed("float64")
        self.doubles = since(start).view(np.float64)
        observations |= observed("uint8", "int64")
        self.observations = [observations[position] for position in sorted(observations)]
        self.mask = array("bool", self.spaces.mask_size)
        self.active = array("bool")  # an action is wanted
        self.guided = array("bool")  # the heuristic's advice replaces the policy's action
        self.advice = [array(leaf.dtype, *leaf.shape) for leaf in self.spaces.actions]
        self.score = array("float64")  # the raw return so far
        self.episode = array("int64", rows=self.envs)  # how many episodes came before this one
        self.began = array("int64", rows=self.envs)  # the tick at which it began
        self.tick = array("int64", rows=1)
        self.reported = array("bool", rows=streams - 1)  # has this stream been in any `info`?
        self.actions = [array(leaf.dtype, *leaf.shape) for leaf in self.spaces.actions]

    def fault(self, streams: Sequence[str] = ("reward",)) -> Fault | None:
        """Names the first number that is NaN, infinite or not a value of its discrete space."""
        for leaf, rows, low, count in self._discrete:
            outside = (rows - low).view(np.uint64) >= count  # what is too low wraps around
            if np.count_nonzero(outside):
                for slot, column in np.argwhere(outside & self.active[:, None]).tolist():
                    value = f"{leaf.name('obs')} = {rows[slot, column]}"
                    bounds = f"{low[column]} to {leaf.high[column]:g}"
                    return Fault(slot // self.spaces.agents, f"{value}, outside {bounds}")
        doubles = np.vdot(self.doubles, self.doubles) if len(self.doubles) else 0
        if math.isfinite(np.vdot(self.floats, self.floats)) and math.isfinite(doubles):
            return None
        names = [*streams, *(leaf.name("obs") for leaf in self.spaces.observations)]
        for name, array in zip(names, [*self.reward.T, *self.observations], strict=True):
            for slot, *index in np.argwhere(~np.isfinite(array)).tolist():
                value = f"{name}{index or ''} = {array[slot][*index]}"
                return Fault(slot // self.spaces.agents, value)
        return None
