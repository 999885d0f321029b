"""Reads a batch's `info`: a dict of arrays with a row for each slot, or a dict for each slot.

In a dict of arrays, `_key` may say which rows have `key`, and a single number stands for all rows.
"""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from rlctl.envs.arrays import is_tensor, library_of, on_device, on_host
from rlctl.envs.simulator import Step
from rlctl.envs.spaces import Array
from rlctl.envs.values import DEEPEST_INFO, as_reward, as_vector, info_entry, info_numbers

# What the conventions keep in `info` for their own use.
RESERVED = {
    *("final_obs", "final_observation", "final_info", "terminal_observation"),
    *("time_outs", "TimeLimit.truncated", "observations", "action_mask"),
}


def stream(info: Any, name: str, slots: int, device: Any) -> Any:
    """Each slot's value of the entry `name`, 0 where it has none. None if no slot has it."""
    if not isinstance(info, Mapping):
        given = [info_entry(each or {}, name) for each in info]
        if all(value is None for value in given):
            return None
        numbers = [0.0 if value is None else as_reward(value, name) for value in given]
        return on_device(np.array(numbers), device)
    if name not in info:
        outer, _, rest = name.partition("/")
        inner = info.get(outer)
        return stream(inner, rest, slots, device) if isinstance(inner, Mapping) else None
    values = on_device(info[name] if is_tensor(info[name]) else np.asarray(info[name]), device)
    values = as_vector(values, name, slots)
    if f"_{name}" in info:
        return library_of(values).where(on_device(info[f"_{name}"], device), values, 0)
    return values


def last_figures(step: Step, rows: Array, is_cut: Array, slots: int) -> dict[str, Array]:
    """The numbers in these slots' last `info`. An episode that `is_cut` has no `final_info`."""
    latest = _figures(step.info, rows, slots)
    if step.final_info is None:
        return latest
    # Gymnasium's vector wrapper puts an episode's statistics beside the next one's first info.
    final = {key: each for key, each in latest.items() if key.startswith("episode/")}
    final |= _figures(step.final_info, rows, slots)
    return {
        key: np.where(is_cut, latest.get(key, np.nan), final.get(key, np.nan))
        for key in latest | final
    }


def _figures(info: Any, rows: Array, slots: int) -> dict[str, Array]:
    """The numbers of these slots, named as `info_numbers` does, with NaN where one is missing."""
    if isinstance(info, Mapping):
        return dict(_columns(info, rows, slots))
    found = [dict(info_numbers(info[row] or {})) for row in rows]
    keys = {key for each in found for key in each if key.partition("/")[0] not in RESERVED}
    return {key: np.array([each.get(key, np.nan) for each in found]) for key in keys}


def _columns(
    info: Mapping[Any, Any], rows: Array, slots: int, prefix: str = ""
) -> Iterator[tuple[str, Array]]:
    for key, value in info.items():
        name = prefix + str(key).lstrip("/")
        if key in RESERVED or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            if prefix.count("/") < DEEPEST_INFO:
                yield from _columns(value, rows, slots, f"{name}/")
            continue
        column = _column(value, rows, slots, averages=prefix.startswith("log/"))
        if column is not None:
            present = on_host(info[f"_{key}"][rows]) if f"_{key}" in info else True
            yield name, np.where(np.isfinite(column) & present, column, np.nan)


def _column(value: Any, rows: Array, slots: int, *, averages: bool) -> Array | None:
    """Robot simulators put figures of any shape under `log`, and mean them to be averaged."""
    if not isinstance(value, Real) and not hasattr(value, "shape"):
        return None
    if tuple(np.shape(value)) in ((slots,), (slots, 1)) and not averages:
        column = np.asarray(on_host(value[rows])).reshape(-1)
        return column.astype(float) if column.dtype.kind in "biuf" else None
    if np.ndim(value) and not averages:
        return None
    numbers = np.asarray(on_host(value))
    is_numeric = numbers.size and numbers.dtype.kind in "biuf"
    return np.full(len(rows), numbers.mean(dtype=float)) if is_numeric else None
