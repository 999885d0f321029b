"""Finds and names the objects that an env holds, so that their state can be followed."""

import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable
from enum import Enum, EnumType
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlctl import imports
from rlctl.envs.making import layers
from rlctl.envs.state.plain_data import Encoder, NotPlain, TooLarge

MOST_ITEMS = 20_000  # in one attribute; that is 1 MB of arrays
MOST_OBJECTS = 20_000
DEEPEST = 8  # helpers and containers within each other
SEEDED = ("_np_random", "_np_random_seed")  # Gymnasium sets these from each episode's seed
SCALARS = (type(None), int, float, str, bytes, np.generic)
MUTABLE = (
    dict,
    list,
    set,
    deque,
    np.ndarray,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)


class Inventory:
    """All that can be reached from an env's attributes, each under the first path that leads to it.

    `holders` have attributes to follow, and `containers` have contents. Any other of `objects`,
    such as a connection or a large table, can only be referred to.
    """

    def __init__(self, env: Any) -> None:
        self.objects: dict[str, Any] = {}
        self.names: dict[int, str] = {}  # by id
        self.holders: dict[str, Any] = {}
        self.containers: dict[str, Any] = {}
        for layer in reversed(layers(env)):
            kind = name = type(layer).__name__
            if name in self.objects:
                name = f"{kind} {len(self.objects) + 1}"
            self.objects[name], self.names[id(layer)] = layer, name
            # Gymnasium's own envs and wrappers keep nothing that bears on a later episode.
            if _package(layer) != "gymnasium" and hasattr(layer, "__dict__"):
                self.holders[name] = layer
        self.with_own_state = [name for name, each in self.holders.items() if _has_own_state(each)]
        self._packages = {_package(each) for each in self.holders.values()}
        for holder in self.holders.values():
            self._add_enums(vars(sys.modules.get(type(holder).__module__, holder)).values())
        # Breadth first, so that a crowd of small objects cannot take the place of an attribute.
        level = [part for name, each in self.holders.items() for part in _parts(name, each)]
        for _ in range(DEEPEST):
            level = [part for name, value in level for part in self._add(name, value)]

    def _add(self, name: str, value: Any) -> Iterable[tuple[str, Any]]:
        """Books one object, and returns its parts."""
        if isinstance(value, Enum):
            self._add_enums([type(value)])
        if isinstance(value, SCALARS) or id(value) in self.names:
            return ()
        if len(self.objects) >= MOST_OBJECTS:
            return ()
        self.objects[name], self.names[id(value)] = value, name
        if self._is_helper(value):
            self.holders[name] = value
        elif not (_is_mutable(value) or isinstance(value, tuple)) or _is_too_large(value):
            return ()
        elif not isinstance(value, tuple):
            self.containers[name] = value
        return _parts(name, value)

    def _add_enums(self, candidates: Iterable[Any]) -> None:
        """Names all members of those that are enum classes, so that any value can hold them."""
        kinds: list[Any] = [each for each in candidates if isinstance(each, EnumType)]
        for kind in kinds:
            for name, member in kind.__members__.items():
                label = f"{kind.__qualname__}.{name}"
                if self.objects.setdefault(label, member) is member:
                    self.names.setdefault(id(member), label)

    def _is_helper(self, value: Any) -> bool:
        """Whether it is an object of the env's own making, as opposed to a library's."""
        if not isinstance(getattr(value, "__dict__", None), dict) or isinstance(value, Enum):
            return False
        is_own = _package(value) in self._packages or imports.is_users(type(value).__module__)
        return is_own or isinstance(value, SimpleNamespace | Namespace)


def attributes_of(holder: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(holder).items() if key not in SEEDED}


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return [
            (f"{name}[{key if isinstance(key, str) else position!r}]", part)
            for position, (key, part) in enumerate(value.items())
        ]
    if isinstance(value, list | tuple | deque):
        return [(f"{name}[{position}]", part) for position, part in enumerate(value)]
    if _is_mutable(value):
        return []
    return [(f"{name}.{key}", part) for key, part in attributes_of(value).items()]


def _is_mutable(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, MUTABLE) or (torch is not None and isinstance(value, torch.Tensor))


def _is_too_large(value: Any) -> bool:
    try:
        Encoder(MOST_ITEMS).encode(value)
    except (NotPlain, RuntimeError, TypeError) as error:  # its plain parts can still be followed
        return isinstance(error, TooLarge)
    return False


def _has_own_state(holder: Any) -> bool:
    """Asks the class, since a wrapper may pass on what its env has."""
    return all(hasattr(type(holder), name) for name in ("state_dict", "load_state_dict"))


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]
