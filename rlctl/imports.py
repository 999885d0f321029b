"""Loads users' code, named as `file.py:Name` or `module:Name`, and optional dependencies."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rlctl.errors import UsageError, suggestion


def missing_extra(purpose: str, extra: str) -> UsageError:
    return UsageError(
        f'{purpose} needs the {extra} extra. In rlctl\'s folder, run: pip install ".[{extra}]"'
    )


def require(module: str, *, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(purpose, extra) from None


def anchored(reference: str) -> str:
    """`reference` with an absolute path, if it names code in or below the working folder."""
    source, name = _halves(reference)
    if source.endswith(".py"):
        return f"{Path(source).expanduser().resolve()}:{name}"
    local = Path(*source.split("."))
    for file in (Path(f"{local}.py"), local / "__init__.py"):
        if source and os.path.isfile(file):
            return f"{file.resolve()}:{name}"
    return reference


def load(reference: str) -> Any:
    """The class or function that `reference` names."""
    source, name = _halves(reference)
    if not source:
        raise UsageError(f"Write {reference} as file.py:Name or module:Name.")
    module = load_module(source)
    if not hasattr(module, name):
        public = (each for each, value in vars(module).items() if callable(value))
        raise UsageError(f"{source} has no {name}. {suggestion(name, public)}")
    if not callable(found := getattr(module, name)):
        raise UsageError(
            f"{reference} is a {type(found).__name__} object. Name a class or a function."
        )
    return found


def load_module(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_file(Path(source).resolve())
    if source.startswith(".") or "/" in source:
        raise UsageError(f"{source} is not a module's name. Name a file as {source}.py:Name.")
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports failed
        raise UsageError(f"There is no module {source}. Install it, or name a .py file.") from None


def _halves(reference: str) -> tuple[str, str]:
    """Takes module.Name too, which is how Hydra spells a `_target_`."""
    dotted = ":" not in reference and not reference.endswith(".py")
    source, _, name = reference.rpartition("." if dotted else ":")
    return source, name


@cache
def _load_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    top = file  # the outermost package around the file, or the file itself
    if re.search(rb"^\s*from \.", file.read_bytes(), re.MULTILINE):
        top = file.parent  # a package, with or without an __init__.py
    while (top.parent / "__init__.py").exists():
        top = top.parent
    # The file may import its neighbours as `sibling`, `package.sibling` or `folder.sibling`.
    for folder in (top.parent, file.parent, top.parent.parent):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    importlib.invalidate_caches()
    inner = file.with_suffix("").relative_to(top).parts if top != file else ()
    return importlib.import_module(".".join([_name_for(top), *inner]).removesuffix(".__init__"))


def _name_for(top: Path) -> str:
    """The name that the user's other files import `top` by, so that all share one copy of it.

    Where that is taken, as by the standard library or another env.py, it loads under a new one.
    """
    if top.stem.isidentifier() and (found := importlib.util.find_spec(top.stem)):
        places = found.submodule_search_locations or [found.origin or ""]
        if [Path(place).resolve() for place in places] == [top]:
            return top.stem
    name = f"rlctl_user_{hashlib.sha256(bytes(top)).hexdigest()[:8]}"
    if name not in sys.modules:
        code = top / "__init__.py" if top.is_dir() else top
        spec = importlib.util.spec_from_file_location(
            name, code, submodule_search_locations=[str(top)] if top.is_dir() else None
        )
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            if code.exists():
                spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return name
