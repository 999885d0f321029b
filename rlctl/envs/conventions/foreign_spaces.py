"""Makes Gymnasium spaces for simulators that have spaces of their own kind, or none."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlctl.envs.arrays import on_host
from rlctl.envs.conventions.base import has_entries


def converted(space: Any) -> Any:
    """The Gymnasium space for one of the old Gym's or mjlab's. Others stay as they are."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(space, dict):
        return spaces.Dict([(key, converted(part)) for key, part in space.items()])
    match type(space).__name__:
        case "Box":
            low, high = (np.broadcast_to(b, space.shape) for b in (space.low, space.high))
            return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "Dict":
            return converted(dict(space.spaces))
    return space


def inferred(value: Any, *, is_batch: bool = False) -> Any:
    """The space of a value, or of one row of a batch, with no bounds but those of its dtype."""
    if has_entries(value):
        return spaces.Dict(
            [(key, inferred(part, is_batch=is_batch)) for key, part in value.items()]
        )
    row = np.asarray(on_host(value[0] if is_batch else value))
    if row.dtype == np.uint8:
        return spaces.Box(0, 255, row.shape, np.uint8)
    dtype: Any = np.float32 if np.can_cast(row.dtype, np.float32) else np.float64
    return spaces.Box(-np.inf, np.inf, row.shape, dtype)
