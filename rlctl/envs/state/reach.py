"""Finds and names all objects that can be reached from some modules or objects.

`Inventory` finds what a checkpoint can hold, and passes over the rest. This passes over nothing, so
that a `Snapshot` of what it finds can show that no state has changed.
"""

import functools
import gc
import re
import types
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np

from rlctl import imports
from rlctl.envs.state.inventory import SCALARS

MOST_ITEMS = 200_000
COLLECTIONS = (dict, list, set, deque)
CONSTANTS = (
    *SCALARS,
    *(complex, range, Enum, PurePath, re.Pattern, np.dtype, np.ufunc, types.EllipsisType),
    *(types.GenericAlias, types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType),
)
# Objects that only bind others together, and the attributes that hold those.
BINDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
}
CACHED_FUNCTION = type(functools.cache(print))

Named = Iterable[tuple[str, Any]]


class TooMuch(Exception):
    """More can be reached than is worth following."""


class Reach:
    """Walks from `roots`. It enters the modules, classes and functions of `modules` only.

    `objects` has all that it met, by the first path that leads there. `mutable` has those that can
    change: classes, containers, closures' cells, and objects that it cannot look into.
    """

    def __init__(self, roots: Mapping[str, Any], modules: Collection[str] = ()) -> None:
        self.modules = modules
        self.objects: dict[str, Any] = {}
        self.mutable: dict[str, Any] = {}
        seen, items, waiting = set(), 0, deque(roots.items())
        while waiting:
            name, value = waiting.popleft()
            self.objects[name] = value
            if id(value) in seen and not isinstance(value, tuple):
                continue
            seen.add(id(value))
            for label, part in self._parts(name, value):
                items += 1
                if items > MOST_ITEMS:
                    raise TooMuch(name)
                if not isinstance(part, SCALARS):
                    waiting.append((name + label, part))

    def _parts(self, name: str, value: Any) -> Named:
        """Books the value if it is mutable, and returns what it holds."""
        if is_constant(value):
            return ()
        if isinstance(value, types.ModuleType | type):
            home = getattr(value, "__module__" if isinstance(value, type) else "__name__", None)
            if home not in self.modules:
                return ()
            self.mutable[name] = value
            return [(f".{key}", part) for key, part in members(value).items()]
        if isinstance(value, types.FunctionType):
            return self._parts_of_function(value)
        if isinstance(value, CACHED_FUNCTION):
            is_followed = value.__module__ in self.modules
            return _numbered(gc.get_referents(value)) if is_followed else ()
        if type(value) in BINDERS:
            return [(f".{key}", getattr(value, key)) for key in BINDERS[type(value)]]
        if isinstance(value, tuple | frozenset):
            return _items(value)
        if _is_open(value):
            self.mutable[name] = vars(value)
            return [(f".{key}", part) for key, part in vars(value).items()]
        self.mutable[name] = value
        if isinstance(value, types.CellType):
            return _numbered(gc.get_referents(value))
        if isinstance(value, COLLECTIONS):
            attributes = [(".__dict__", vars(value))] if hasattr(value, "__dict__") else []
            return [*_items(value), *attributes]
        return ()

    def _parts_of_function(self, function: types.FunctionType) -> Named:
        if function.__globals__.get("__name__") not in self.modules:
            if hasattr(function, "__wrapped__"):  # by a library's decorator
                return [(".__wrapped__", function.__wrapped__)]
            if "<locals>" not in function.__qualname__:
                return ()
        keys = ("__defaults__", "__kwdefaults__", "__closure__", "__dict__")
        return [(f".{key}", getattr(function, key)) for key in keys]


def is_constant(value: Any) -> bool:
    home = getattr(type(value), "__module__", None)  # SWIG's types have none
    is_annotation = home in ("typing", "typing_extensions", "__future__")
    is_enum = isinstance(value, type) and issubclass(value, Enum)
    return is_annotation or is_enum or isinstance(value, CONSTANTS)


def members(namespace: type | types.ModuleType) -> dict[str, Any]:
    """A class's or module's attributes, without those that Python itself keeps there."""
    return {
        key: value
        for key, value in vars(namespace).items()
        if not _is_pythons(namespace, key, value)
    }


def _is_pythons(namespace: Any, key: str, value: Any) -> bool:
    if isinstance(value, types.FunctionType):  # from Python 3.14 on, one holds the annotations
        return key.startswith("__annotate")
    if isinstance(value, types.ModuleType):  # any import of a submodule adds it to its package
        return value.__name__ == f"{namespace.__name__}.{key}"
    is_field = type(value).__name__ == "_tuplegetter"  # of a named tuple
    return is_field or key == "_abc_impl" or (key.startswith("__") and key.endswith("__"))


class _OnlyAttributes:
    """The size of an object that keeps nothing beside its `__dict__`."""


def _is_open(value: Any) -> bool:
    """Whether its state is its attributes. A library's own way to pickle says that it is not."""
    kind: Any = type(value)
    if kind is types.SimpleNamespace:
        return True
    if not hasattr(value, "__dict__") or kind.__basicsize__ > _OnlyAttributes.__basicsize__:
        return False
    methods = ("__getstate__", "__reduce__", "__reduce_ex__")
    pickles_plainly = all(getattr(kind, each) is getattr(object, each) for each in methods)
    is_users = kind.__module__ == "__main__" or imports.is_users(kind.__module__)
    return pickles_plainly or is_users or hasattr(kind, "step")  # an env's pickle omits its state


def _items(collection: Any) -> Named:
    if len(collection) > MOST_ITEMS:
        raise TooMuch(type(collection).__name__)
    if isinstance(collection, dict):
        values = (
            (f"[{key if isinstance(key, str) else position!r}]", part)
            for position, (key, part) in enumerate(collection.items())
        )
        keys = _numbered(key for key in collection if not isinstance(key, SCALARS))
        return [*values, *((f".keys(){label}", key) for label, key in keys)]
    is_unordered = isinstance(collection, set | frozenset)
    return _numbered(sorted(collection, key=repr) if is_unordered else collection)


def _numbered(parts: Iterable[Any]) -> Named:
    return [(f"[{position}]", part) for position, part in enumerate(parts)]
