"""Reads the values that an env gives, and refuses those that cannot be stored as they are."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from rlctl.envs.spaces import Array
from rlctl.errors import RlctlError

DEEPEST_INFO = 4  # levels of dicts


class EnvMistake(RlctlError):
    """The env gave something unusable. The trainer adds which env, and when."""


def as_numbers(value: Any, name: str) -> Array:
    """`value` as an array of booleans, whole numbers or floats."""
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        raise EnvMistake(f"{name} is not an array: it is {reprlib.repr(value)}") from None
    if array.dtype.kind in "biuf":
        return array
    # An array of objects, such as a row of a table, may well hold only numbers.
    strays = [
        each for each in np.asarray(value, object).flat if not isinstance(each, Real | np.bool_)
    ]
    if strays:
        raise EnvMistake(f"{name} holds {reprlib.repr(strays[0])}, which is not a number")
    return array.astype(np.float64)


def as_entry(value: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`value` as an observation entry. It is never broadcast, and only floats may be rounded."""
    array = as_numbers(value, name)
    check_shape(array.shape, name, shape)
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        with np.errstate(invalid="ignore"):
            changed = array.astype(dtype) != array
        if np.count_nonzero(changed):
            raise EnvMistake(
                f"{name} holds {array[changed].flat[0]:g}, which does not fit its space's {dtype}"
            )
    return array.reshape(shape)


def as_vector(array: Any, name: str, slots: int) -> Any:
    """Flattens an array or tensor that has a number for each slot, or one for them all."""
    shape = tuple(array.shape)
    if shape not in ((), (slots,), (slots, 1)):
        raise EnvMistake(f"{name} has the shape {shape}, and there are {slots} slots")
    return array.reshape(-1)


def check_shape(shape: tuple[int, ...], name: str, expected: tuple[int, ...]) -> None:
    if not has_shape(shape, expected):
        raise EnvMistake(
            f"the env gave {name} the shape {shape}, but its observation_space says {expected}"
        )


def has_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """A single number fits any shape that holds one."""
    return shape == expected or math.prod(shape) == math.prod(expected) == 1


def as_flags(mask: Array) -> Array:
    """A mask as booleans. Any other number is refused: a mask of logits would be read inverted."""
    if mask.dtype == bool:
        return mask
    numbers = as_numbers(mask, "the action mask")
    flags: Array = numbers.astype(bool)
    if np.count_nonzero(flags != numbers):
        raise EnvMistake(
            f"the action mask holds {numbers[flags != numbers][0]:g}. Give 1 or True for a legal "
            "action, and 0 or False for an illegal one"
        )
    return flags


def as_reward(reward: Any, name: str) -> float:
    try:
        return float(reward if isinstance(reward, int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvMistake(f"{name} must be one number, not {reward!r}") from None


def info_entry(info: Mapping[Any, Any], name: str) -> Any:
    """The entry that `info_numbers` calls `name`, or None."""
    if name in info or "/" not in name:
        return info.get(name)
    outer, _, rest = name.partition("/")
    return info_entry(info[outer], rest) if isinstance(info.get(outer), Mapping) else None


def info_numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The finite numbers in an `info`. The keys of nested dicts are joined by slashes."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_):
            if math.isfinite(value):
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, Mapping) and prefix.count("/") < DEEPEST_INFO:
            yield from info_numbers(value, f"{prefix}{key}/")
