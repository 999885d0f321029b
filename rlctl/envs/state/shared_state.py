"""The state that an env's instances can share within a process: that of its modules and classes."""

import hashlib
import os
import sys
import types
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium

from rlctl import imports
from rlctl.envs.making import layers
from rlctl.envs.state.inventory import SCALARS, SEEDED
from rlctl.envs.state.reach import Reach, is_constant
from rlctl.envs.state.snapshot import Snapshot, is_readable

FRAMEWORKS = ("gymnasium", "pettingzoo")  # of these, only the modules of the env's classes count


def modules_of(env: Any) -> list[str]:
    """The modules of the classes of the env and its wrappers."""
    names = {kind.__module__ for layer in layers(env) for kind in type(layer).__mro__}
    others = {*sys.stdlib_module_names, "rlctl"}
    return sorted(name for name in names if _package(name) not in others)


def use_torch(modules: Sequence[str]) -> bool:
    """Whether one of these loaded modules has imported torch, or a part of it, at its top."""
    namespaces = (vars(sys.modules[name]) for name in modules if name in sys.modules)
    return any(
        type(value) is types.ModuleType and _package(value.__name__) == "torch"
        for namespace in namespaces
        for value in namespace.values()
    )


def with_their_kin(modules: Sequence[str]) -> list[str]:
    """These, the other loaded modules of their packages, and all of the user's that are loaded."""
    packages = {_package(name) for name in modules} - {*FRAMEWORKS}
    loaded = list(sys.modules)
    kin = (name for name in loaded if _package(name) in packages or imports.is_users(name))
    return sorted({*modules, *kin})


class SharedState(Snapshot):
    """A snapshot of these modules, and of what Gymnasium's registry holds for `spec_id`."""

    def __init__(self, modules: Sequence[str], spec_id: str | None) -> None:
        roots: dict[str, Any] = {_short_name(name): sys.modules.get(name) for name in modules}
        roots["the registered spec"] = gymnasium.registry.get(spec_id or "")
        self.reach = Reach(roots, set(modules))
        objects = {
            name: value
            for name, value in self.reach.mutable.items()
            if _package(name) not in FRAMEWORKS or is_readable(value)  # Box2D's shapes stay put
        }
        if any(map(_reads_variables, self.reach.objects.values())):
            objects["the environment variables"] = vars(os.environ)["_data"]
        super().__init__(objects)

    def digests(self) -> dict[str, bytes]:
        """A digest of each object, which is the same in any process that has the same object."""
        first_names = {id(value): name for name, value in reversed(self.reach.objects.items())}
        texts = {
            name: _text(self.states[name]) if name in self.states else _text(value)
            for name, value in self.reach.objects.items()
        }
        for name, value in self.reach.objects.items():
            if first_names[id(value)] in self.states:  # so that two names for one object show
                texts[name] += first_names[id(value)]
        return {
            name: hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
            for name, text in texts.items()
            if not any(f".{key}" in name for key in SEEDED)  # the probe samples the action space
        }


def _text(value: Any) -> str:
    """Describes a value without the objects that it holds, which have digests of their own."""
    if isinstance(value, dict):
        return _text([pair for pair in value.items() if not _is_seeded(pair[0])])
    if isinstance(value, set | frozenset):
        return str(sorted(map(_part_text, value)))
    if isinstance(value, list | tuple | deque):
        return str([_part_text(part) for part in value])
    if isinstance(value, types.FunctionType):
        return _text(value.__code__)
    if isinstance(value, types.CodeType):
        return _text((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return value.__name__
    return repr(value) if is_constant(value) else type(value).__name__


def _part_text(part: Any) -> str:
    is_spelt_out = isinstance(part, (*SCALARS, complex, tuple, frozenset, types.CodeType))
    return _text(part) if is_spelt_out else ""


def _reads_variables(value: Any) -> bool:
    if not isinstance(value, types.FunctionType) or _package(str(value.__module__)) in FRAMEWORKS:
        return False
    return bool({"environ", "getenv"} & {*value.__code__.co_names})


def _is_seeded(key: Any) -> bool:
    return isinstance(key, str) and key in SEEDED


def _short_name(module: str) -> str:
    """A user's file may be loaded under a made-up name, which would mean nothing in a message."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return f"{file}" if module.startswith("rlctl_user_") and file else module


def _package(module: str) -> str:
    return module.partition(".")[0]
