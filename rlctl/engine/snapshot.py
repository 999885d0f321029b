"""Python values as they were at one time. It tells which has changed, and can put them back."""

import random
from collections.abc import Callable, Collection
from copy import copy
from functools import partial
from operator import getitem, is_, setitem
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlctl.engine.refusals import CannotReplay

LARGEST_ARRAY = 2**20  # bytes that are still quick to compare before each call
byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds  # NumPy 2 moved it


class _Places:
    """Values that one function reads, in columns, so that a look at all is a loop in C."""

    def __init__(self, read: Callable[[Any, Any], Any]) -> None:
        self.read = read
        self.owners: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.paths: list[str] = []

    def add(self, owner: Any, key: Any, path: str) -> None:
        try:
            self.values.append(self.read(owner, key))
        except AttributeError:  # an empty slot
            return
        self.owners.append(owner)
        self.keys.append(key)
        self.paths.append(path)

    def changed(self) -> list[int]:
        """The positions of the values that differ now."""
        try:
            if all(map(is_, map(self.read, self.owners, self.keys), self.values)):
                return []
        except (AttributeError, LookupError, ValueError):
            pass  # one is gone, and the slower look below finds which
        return [position for position in range(len(self.keys)) if self._differs(position)]

    def _differs(self, position: int) -> bool:
        try:
            now = self.read(self.owners[position], self.keys[position])
        except (AttributeError, LookupError, ValueError):
            return True
        then = self.values[position]
        if type(now) is type(then) and isinstance(now, int | float | str) and now == then:
            self.values[position] = now  # the same number as a new object
        return now is not self.values[position]


class _Sample(NamedTuple):
    """State that is compared by value."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any
    path: str


class Snapshot:
    """Filled while a function is recorded, then closed with `undo` and `watch`."""

    def __init__(self) -> None:
        self._attributes, self._items = _Places(getattr), _Places(getitem)
        self._collections: list[Collection[Any]] = []
        self._copies: list[Any] = []
        self._sizes: list[int] = []
        self._collection_paths: list[str] = []
        self._tensors: list[Tensor] = []
        self._tensor_paths: list[str] = []
        self._addresses: list[int] = []
        self._arrays: list[tuple[NDArray[Any], NDArray[Any] | None, str]] = []
        self._watched: list[_Sample] = []
        self._generators: list[_Sample] = []
        self.add_generator(random, "Python's global generator")
        self.add_generator(np.random, "NumPy's global generator")
        self._add_state(torch.get_rng_state, torch.set_rng_state, "torch's global generator")

    def add_attribute(self, owner: Any, name: str, path: str) -> None:
        self._attributes.add(owner, name, path)

    def add_item(self, owner: Any, key: Any, path: str) -> None:
        self._items.add(owner, key, path)

    def add_namespace(self, namespace: Any, path: str) -> None:
        """Notes only its size, which shows an entry that is added later."""
        self._collections.append(namespace)
        self._copies.append(dict(namespace) if isinstance(namespace, dict) else list(namespace))
        self._sizes.append(len(namespace))
        self._collection_paths.append(path)

    def add_container(self, container: Any, path: str) -> None:
        if isinstance(container, set | bytearray):
            read, write = partial(copy, container), partial(_refill, container)
            self._watched.append(_Sample(read, write, read(), path))
            return
        self.add_namespace(container, path)
        for key in container if isinstance(container, dict) else range(len(container)):
            self.add_item(container, key, f"{path}[{key!r}]")

    def add_tensor(self, tensor: Tensor, path: str) -> None:
        self._tensors.append(tensor)
        self._tensor_paths.append(path)

    def add_array(self, array: NDArray[Any], path: str) -> None:
        self._arrays.append((array, array.copy() if array.nbytes <= LARGEST_ARRAY else None, path))

    def add_generator(self, generator: Any, path: str) -> None:
        if isinstance(generator, np.random.Generator):
            state = (generator.bit_generator, "state")
            self._add_state(partial(getattr, *state), partial(setattr, *state), path)
        elif hasattr(generator, "get_state"):
            self._add_state(generator.get_state, generator.set_state, path)
        elif not isinstance(generator, random.SystemRandom):
            self._add_state(generator.getstate, generator.setstate, path)

    def _add_state(self, read: Callable[[], Any], write: Callable[[Any], None], path: str) -> None:
        self._generators.append(_Sample(read, write, read(), path))

    def undo(self) -> str | None:
        """Puts every value back, and returns the path of one that had changed."""
        paths = []
        for collection, old, path in zip(
            self._collections, self._copies, self._collection_paths, strict=True
        ):
            if len(collection) != len(old) or (isinstance(old, dict) and old.keys() - collection):
                _refill(collection, old)
                paths.append(path)
        for places, write in ((self._items, setitem), (self._attributes, setattr)):
            for n in places.changed():
                write(places.owners[n], places.keys[n], places.values[n])
                paths.append(places.paths[n])
        for sample in (*self._watched, *self._generators):
            if not _equal(sample.read(), sample.value):
                sample.write(sample.value)
                paths.append(sample.path)
        for array, old, path in self._arrays:
            # Memory that NumPy does not own may be shared with a process that is writing it.
            private = _whole(array).flags.owndata
            if private and old is not None and array.tobytes() != old.tobytes():
                np.copyto(array, old)
                paths.append(path)
        return paths[0] if paths else None

    def watch(self, live_memory: set[tuple[int, int]]) -> None:
        """Prepares `changed`. A replay reads `live_memory` anew, so arrays in it may change."""
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        for tensor, path in zip(self._tensors, self._tensor_paths, strict=True):
            if isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor.is_leaf):
                self.add_attribute(tensor, "requires_grad", f"{path}.requires_grad")
                self.add_attribute(tensor, "grad", f"{path}.grad")
        for array, old, path in self._arrays:
            low, high = byte_bounds(_whole(array))
            if not array.size or any(start < high and low < end for start, end in live_memory):
                continue
            if old is None:
                raise CannotReplay(f"it can read the NumPy array {path}, too large to watch")
            self._watched.append(_Sample(array.tobytes, _ignore, old.tobytes(), path))
        self._arrays.clear()

    def changed(self) -> str | None:
        """The path of a value that differs now. It runs before every call, so it must be quick."""
        for places in (self._attributes, self._items):
            if positions := places.changed():
                return places.paths[positions[0]]
        addresses = list(map(Tensor.data_ptr, self._tensors))
        if addresses != self._addresses:
            return _first_difference(addresses, self._addresses, self._tensor_paths)
        for sample in self._watched:
            if sample.read() != sample.value:
                return sample.path
        sizes = list(map(len, self._collections))
        if sizes != self._sizes:
            return _first_difference(sizes, self._sizes, self._collection_paths)
        return None


def _ignore(_value: Any) -> None:
    """The `write` of a sample that is never put back."""


def _first_difference(now: list[int], then: list[int], paths: list[str]) -> str:
    return next(path for a, b, path in zip(now, then, paths, strict=True) if a != b)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)


def _whole(array: NDArray[Any]) -> NDArray[Any]:
    """The array of which this one is a view, or itself."""
    return _whole(array.base) if isinstance(array.base, np.ndarray) else array


def _equal(a: Any, b: Any) -> bool:
    """Compares the states of generators, which nest arrays in dicts and tuples."""
    if isinstance(a, np.ndarray | Tensor):
        return bool((a == b).all())
    if isinstance(a, dict):
        return all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, tuple) and any(isinstance(each, np.ndarray) for each in a):
        return all(map(_equal, a, b))
    return bool(a == b)
