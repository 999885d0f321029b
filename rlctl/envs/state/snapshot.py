"""Keeps the state of mutable objects, to notice any change of it and to undo one."""

import gc
import itertools
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, ModuleType
from typing import Any

import numpy as np

from rlctl.envs.state.plain_data import fill
from rlctl.envs.state.reach import COLLECTIONS, members

MOST_KEPT_BYTES = 2**20  # of one object; a larger one leaves only a checksum
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
NAMESPACES = (type, ModuleType)


class Unreadable(Exception):
    """The state of the object that the exception names cannot be read, as a connection's cannot."""


class Snapshot:
    """The state of each of `Reach.mutable`, by its name."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects = objects
        self.states: dict[str, Any] = {}
        for name, value in objects.items():
            try:
                self.states[name] = state_of(value)
            except Exception:
                raise Unreadable(name) from None
        # Most objects equal a shallow copy of themselves, so one comparison covers them all.
        self._live: list[Any] = []
        self._others: list[str] = []
        for name, value in objects.items():
            if isinstance(value, (*NAMESPACES, *COLLECTIONS, CellType)):
                self._live.append(vars(value) if isinstance(value, NAMESPACES) else value)
            elif not (isinstance(value, np.ndarray) and not value.flags.writeable):
                self._others.append(name)
        self._copies = [_copy(each) for each in self._live]

    def change(self) -> str | None:
        """The name of something that has changed, if anything has."""
        is_alike = _equal(self._live, self._copies)
        for name in self._others if is_alike else self.objects:
            if self._has_changed(name):
                return name + _changed_key(self.objects[name], self.states[name])
        if not is_alike:  # only in what Python itself keeps in a namespace
            self._copies = [_copy(each) for each in self._live]
        return None

    def put_back(self) -> bool:
        """Undoes the changes in place. Returns whether all could be undone."""
        for name in filter(self._has_changed, self.objects):
            with suppress(Exception):  # the result is checked below
                _write(self.objects[name], self.states[name])
        return self.change() is None

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Undoes the changes for the block, and then makes them again."""
        later = Snapshot({name: each for name, each in self.objects.items() if _is_writable(each)})
        self.put_back()
        try:
            yield
        finally:
            later.put_back()

    def _has_changed(self, name: str) -> bool:
        try:
            return not _equal(state_of(self.objects[name]), self.states[name])
        except Exception:  # it has come to hold what cannot be read
            return True


def state_of(value: Any) -> Any:
    """A shallow copy of what the object holds, or else its bytes, or a checksum of those."""
    if isinstance(value, NAMESPACES):
        return members(value)
    if isinstance(value, COLLECTIONS):
        return _copy(value)
    if isinstance(value, CellType):
        return gc.get_referents(value)  # its contents, if it has any
    if isinstance(value, itertools.count):  # which Python 3.14 does not pickle
        return repr(value)
    array = _as_array(value)
    content = pickle.dumps(value) if array is None else array.tobytes()
    return content if len(content) <= MOST_KEPT_BYTES else zlib.crc32(content)


def is_readable(value: Any) -> bool:
    try:
        state_of(value)
    except Exception:
        return False
    return True


def _as_array(value: Any) -> np.ndarray | None:
    torch = sys.modules.get("torch")
    if torch and type(value) is torch.Tensor and value.is_cpu:
        value = value.detach().numpy()
    return value if type(value) is np.ndarray and not value.dtype.hasobject else None


def _copy(collection: Any) -> Any:
    if isinstance(collection, Mapping):
        return dict(collection)
    if isinstance(collection, CellType):
        return CellType(*state_of(collection))
    return next(kind(collection) for kind in (list, set, deque) if isinstance(collection, kind))


def _equal(first: Any, second: Any) -> bool:
    """Containers take an item for equal to itself, so only items that were replaced are asked."""
    try:
        return bool(first == second)
    except Exception:  # as arrays do
        return False


def _changed_key(value: Any, state: Any) -> str:
    if not isinstance(value, NAMESPACES):
        return ""
    now = members(value)
    keys = (key for key in now | state if not _equal([now.get(key)], [state.get(key)]))
    return next((f".{key}" for key in keys), "")


def _is_writable(value: Any) -> bool:
    kinds = (*NAMESPACES, *COLLECTIONS, *GENERATORS, CellType)
    return isinstance(value, kinds) or _as_array(value) is not None


def _write(target: Any, state: Any) -> None:
    if isinstance(target, NAMESPACES):
        for key in members(target).keys() - state.keys():
            delattr(target, key)
        for key, value in state.items():
            setattr(target, key, value)
    elif isinstance(target, COLLECTIONS):
        fill(target, state)
    elif isinstance(target, CellType):
        (target.cell_contents,) = state
    elif isinstance(target, GENERATORS):
        fill(target, pickle.loads(state))
    elif (array := _as_array(target)) is not None:
        fill(array, np.frombuffer(state, array.dtype).reshape(array.shape))
