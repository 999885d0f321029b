"""Finds the Python values that a function can read, since a recording holds them fixed.

It starts from the function, and follows closures, containers, and the attributes and globals that
the running code names. A name is seen before the code that has it runs, so the values noted are
those from before the call.
"""

import dis
import gc
import random
import signal
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlctl.engine.refusals import READS_A_VALUE, CannotReplay
from rlctl.engine.snapshot import Snapshot

LIBRARIES = sys.stdlib_module_names | {"torch", "numpy"}
UNTRACED = ("rlctl.engine", "torch.utils", "torch._", "torch.overrides", "importlib")
INCIDENTAL = ("<module>", "_find_and_load", "__torch_dispatch__")
MODULE_PARTS = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
MOST_OBJECTS = 5000  # past this, a look at each before every call costs as much as eager torch


class Explorer:
    """Adds to `snapshot` whatever `function` can reach, as `run` calls it."""

    def __init__(self, function: Callable[[], None], snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.cause: str | None = None  # why the function cannot be watched
        self._function = function
        self._codes: set[CodeType] = set()
        handlers = map(signal.getsignal, signal.valid_signals())
        self._handlers = {getattr(handler, "__code__", None) for handler in handlers}
        self._names: set[str] = set()
        self._seen: dict[int, object] = {}
        self._queue: deque[tuple[Any, str]] = deque()
        # The objects that have an attribute which no code has named so far, by that name.
        self._waiting: dict[str, list[tuple[Any, str]]] = defaultdict(list)

    def run(self) -> None:
        """Calls the function. Raises CannotReplay before it uses what cannot be watched."""
        self._queue.append((self._function, ""))
        self._explore()
        before, was_collecting = sys.gettrace(), gc.isenabled()
        gc.disable()  # finalisers would look like the function's own code
        sys.settrace(self._enter)
        try:
            self._function()
        finally:
            sys.settrace(before)
            if was_collecting:
                gc.enable()
        if self.cause:  # the function caught the error
            raise CannotReplay(self.cause)

    def _refuse(self, cause: str) -> None:
        self.cause = cause
        raise CannotReplay(cause)

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> None:
        code = frame.f_code
        if code in self._codes:
            return
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(UNTRACED):
            self._codes.add(code)
            return
        if self._is_incidental(frame):
            return
        self._codes.add(code)
        if _is_library(module):
            if module.startswith(("torch.nn", "torch.optim", "torch.distributions", "collections")):
                self._learn(name for name in code.co_names if not name.startswith("_"))
        else:
            # In a hook or a custom backward, torch lets no mode see these calls.
            is_unwatched = not torch._C._len_torch_function_stack()
            if is_unwatched and not {"tolist", "numpy"}.isdisjoint(code.co_names):
                self._refuse(f"{READS_A_VALUE} (in {code.co_qualname})")
            self._learn([*code.co_names, *_strings_in(code.co_consts)])
            for name in _global_names(code):
                self._follow_global(frame.f_globals, name)
        self._explore()

    def _is_incidental(self, frame: FrameType | None) -> bool:
        """Whether it runs for a signal, an import or the recorder. Their work is not undone."""
        while frame and frame.f_code is not Explorer.run.__code__:
            if frame.f_code in self._handlers or frame.f_code.co_name in INCIDENTAL:
                return True
            frame = frame.f_back
        return False

    def _learn(self, names: Iterable[str]) -> None:
        for name in names:
            self._names.add(name)
            for owner, path in self._waiting.pop(name, ()):
                self._follow_attribute(owner, name, path)

    def _follow_global(self, namespace: dict[str, Any], name: str) -> None:
        if name == "print":
            self._refuse("it calls print")
        if name in namespace:
            value = namespace[name]
            is_definition = isinstance(value, type | FunctionType) and value.__name__ == name
            if not is_definition and not isinstance(value, ModuleType):
                self.snapshot.add_item(namespace, name, name)
            self._queue.append((value, name))

    def _follow_attribute(self, owner: Any, name: str, path: str) -> None:
        path = f"{path}.{name}" if path else name
        value = _stored(owner, name)
        if isinstance(value, MemberDescriptorType) and not isinstance(owner, type):
            value = getattr(owner, name, None)  # a slot
        elif hasattr(type(value), "__get__") and name not in _own_attributes(owner):
            self._queue.append((value, path))  # a method or a property
            return
        if not isinstance(owner, type) or not hasattr(type(value), "__get__"):
            self.snapshot.add_attribute(owner, name, path)
        self._queue.append((value, path))

    def _explore(self) -> None:
        while self._queue:
            value, path = self._queue.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value, path)
            if max(len(self._seen), len(self._queue)) > MOST_OBJECTS:
                self._refuse(f"it can reach too many Python values to watch, such as {path}")

    def _visit(self, value: Any, path: str) -> None:
        if isinstance(value, str):
            self._learn([value])  # it may be passed to getattr
        elif isinstance(value, Tensor):
            self.snapshot.add_tensor(value, path)
        elif isinstance(value, np.ndarray):
            self.snapshot.add_array(value, path)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.snapshot.add_generator(value, path)
        elif value is time or (isinstance(value, BuiltinMethodType) and value.__self__ is time):
            self._refuse("it reads the clock")
        elif isinstance(value, Iterator):
            self._refuse(f"it uses the iterator or file {path}")
        elif not isinstance(value, int | float | bytes | np.generic | None):
            self._visit_contents(value, path)
            self._visit_callable(value, path)
            self._visit_attributes(value, path)

    def _visit_contents(self, value: Any, path: str) -> None:
        if isinstance(value, dict | list | deque | set | bytearray):
            self.snapshot.add_container(value, path)
        if isinstance(value, dict):
            self._queue.extend((each, f"{path}[{key!r}]") for key, each in value.items())
        elif isinstance(value, list | deque | tuple | set | frozenset):
            self._queue.extend((each, f"{path}[{n}]") for n, each in enumerate(value))
        elif isinstance(value, nn.Module):
            parts = (vars(value).get(name) for name in MODULE_PARTS)
            self._queue.extend((part, path) for part in parts if part)

    def _visit_callable(self, value: Any, path: str) -> None:
        parts: list[Any] = []
        if isinstance(value, MethodType):
            parts = [value.__self__, value.__func__]
        elif isinstance(value, BuiltinMethodType):
            parts = [value.__self__]
        elif isinstance(value, partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            parts = [value.fget, value.fset]
        elif isinstance(value, staticmethod | classmethod):
            parts = [value.__func__]
        elif isinstance(value, FunctionType):
            parts = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # the variable has no value yet
                    self._queue.append((cell.cell_contents, name))
                    if not _is_library(value.__globals__.get("__name__")):
                        self.snapshot.add_attribute(cell, "cell_contents", name)
        parts.append(_own_attributes(value).get("__wrapped__"))
        self._queue.extend((part, path or "self") for part in parts)

    def _visit_attributes(self, value: Any, path: str) -> None:
        if isinstance(value, ModuleType) and _is_library(value.__name__):
            return
        names = set() if isinstance(value, type) else set(_own_attributes(value))
        for each in _classes_of(value):
            if not _is_library(each.__module__):
                names.update(vars(each))
        if not isinstance(value, type | ModuleType | FunctionType) and type(value).__dictoffset__:
            self.snapshot.add_namespace(vars(value), f"{path or 'self'}.__dict__")
        for name in names:
            if name in ("__call__", "forward") or name in self._names:
                self._follow_attribute(value, name, path)
            else:
                self._waiting[name].append((value, path))


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _classes_of(value: Any) -> tuple[type, ...]:
    return value.__mro__ if isinstance(value, type) else type(value).__mro__


def _own_attributes(value: Any) -> Any:
    return vars(value) if type(value).__dictoffset__ else {}


def _stored(owner: Any, name: str) -> Any:
    """An attribute as it is stored, without running a property."""
    namespaces = (_own_attributes(owner), *map(vars, _classes_of(owner)))
    return next((namespace[name] for namespace in namespaces if name in namespace), None)


def _strings_in(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _strings_in(constant)


@cache
def _global_names(code: CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
