"""Converts the values that envs keep to data that a checkpoint can hold, and back, with no pickle.

None, booleans, numbers, text and bytes stand for themselves. All else is a list of a tag and parts.
"""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np

BYTES_PER_ITEM = 50  # an array counts as one item for this many bytes
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
MAPPINGS = {kind.__name__: kind for kind in (dict, Counter, OrderedDict)}
DEFAULTS = {kind.__name__: kind for kind in (int, float, list, set, dict)}  # of a defaultdict
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}
NO_OBJECTS: Mapping[Any, Any] = MappingProxyType({})


class NotPlain(Exception):
    """The value holds an object of another type, which the exception names."""


class TooLarge(NotPlain):
    """The value has more items than the encoder takes."""


class Encoder:
    """Encodes one value, and counts its items.

    An object whose id is in `names` is encoded as that name, so that what is shared stays shared.
    """

    def __init__(self, most_items: float, names: Mapping[int, str] = NO_OBJECTS) -> None:
        self.items, self.most_items, self.names = 0, most_items, names

    def encode(self, value: Any) -> Any:
        if id(value) in self.names:
            self._count(1)
            return ["object", self.names[id(value)]]
        return self.contents(value)

    def contents(self, value: Any) -> Any:
        """Encodes the value itself, even if it has a name."""
        kind = type(value)
        self._count(1)
        if value is None or kind in (bool, float, bytes):
            return value
        if kind is int:
            return value if abs(value) < 2**63 else ["int", hex(value)]
        if kind is str:
            return value if value.isascii() else ["str", value.encode(errors="surrogatepass")]
        if kind is np.ndarray or isinstance(value, np.generic):
            return ["array" if kind is np.ndarray else "scalar", *self._array(np.asarray(value))]
        if kind in COLLECTIONS.values():
            return [kind.__name__, self._each(value)]
        if kind is deque:
            return ["deque", self._each(value), value.maxlen]
        if kind in MAPPINGS.values():
            return [kind.__name__, self._each(value), self._each(value.values())]
        if kind is defaultdict:
            default = getattr(value.default_factory, "__name__", None)
            return ["defaultdict", self._each(value), self._each(value.values()), default]
        if kind is np.random.Generator:
            return ["Generator", self.encode(value.bit_generator.state)]
        if kind is np.random.RandomState:
            return ["RandomState", self.encode(value.get_state())]
        if kind is random.Random:
            return ["Random", self.encode(value.getstate())]
        if (torch := sys.modules.get("torch")) and kind is torch.Tensor and value.is_cpu:
            return ["tensor", *self._array(value.numpy(force=True))]
        raise NotPlain(kind.__name__)

    def _each(self, values: Any) -> list[Any]:
        if len(values) > self.most_items:
            raise TooLarge
        return [self.encode(each) for each in values]

    def _array(self, array: np.ndarray) -> list[Any]:
        if array.dtype.kind not in "biufcSUmM":
            raise NotPlain(f"array of {array.dtype}")
        self._count(array.nbytes // BYTES_PER_ITEM)
        return [array.dtype.str, list(array.shape), _shared(array.tobytes())]

    def _count(self, items: int) -> None:
        self.items += items
        if self.items > self.most_items:
            raise TooLarge


@lru_cache(maxsize=64)
def _shared(content: bytes) -> bytes:
    """One object for equal contents, since many envs often hold the same table."""
    return content


def decode(data: Any, objects: Mapping[str, Any] = NO_OBJECTS) -> Any:
    """The value that was encoded. `objects` are those that the encoder had names for."""
    part = partial(decode, objects=objects)
    match data:
        case ["object", name]:
            return objects[name]
        case ["int", text]:
            return int(text, 16)
        case ["str", content]:
            return content.decode(errors="surrogatepass")
        case ["array" | "scalar" | "tensor" as tag, dtype, shape, content]:
            array = np.frombuffer(content, dtype).reshape(shape).copy()
            if tag == "tensor":
                return sys.modules["torch"].from_numpy(array)
            return array if tag == "array" else array[()]
        case ["deque", items, longest]:
            return deque(map(part, items), longest)
        case ["defaultdict", keys, values, default]:
            return defaultdict(DEFAULTS.get(default), part(["dict", keys, values]))
        case ["Generator", state]:
            state = decode(state)
            bits = BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        case ["RandomState", state]:
            legacy = np.random.RandomState()
            legacy.set_state(decode(state))
            return legacy
        case ["Random", state]:
            generator = random.Random()
            generator.setstate(decode(state))
            return generator
        case [tag, items]:
            return COLLECTIONS[tag](map(part, items))
        case [tag, keys, values]:
            return MAPPINGS[tag](dict(zip(map(part, keys), map(part, values), strict=True)))
    return data


def with_factory_of(model: Any, value: Any) -> Any:
    """The decoded `value`. A defaultdict whose factory could not be saved gets that of `model`."""
    if not (_lacks_factory(value) and isinstance(model, defaultdict)):
        return value
    restored: defaultdict[Any, Any] = defaultdict(model.default_factory)
    fill(restored, value)
    return restored


def _lacks_factory(value: Any) -> bool:
    return isinstance(value, defaultdict) and value.default_factory is None


def fill(target: Any, value: Any) -> None:
    """Makes a mutable `target` equal to `value` in place, so that its other names follow."""
    match target:
        case defaultdict(default_factory=make) if make:
            target.clear()
            for key, each in value.items():
                target[key] = with_factory_of(make(), each) if _lacks_factory(each) else each
        case dict() | set():
            target.clear()
            target.update(value)
        case list() | deque():
            target.clear()
            target.extend(value)
        case np.random.Generator():
            target.bit_generator.state = value.bit_generator.state
        case np.random.RandomState():
            target.set_state(value.get_state())
        case random.Random():
            target.setstate(value.getstate())
        case _:
            target[...] = value
