"""Loads users' code, named as `file.py:Name` or `module:Name`, and optional dependencies."""

import hashlib
import importlib
import importlib.util
import sys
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
    source, _, name = reference.rpartition(":")
    if not source:
        return reference
    if source.endswith(".py"):
        return f"{Path(source).expanduser().resolve()}:{name}"
    local = Path(*source.split("."))
    for file in (Path(f"{local}.py"), local / "__init__.py"):
        if file.is_file():
            return f"{file.resolve()}:{name}"
    return reference


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not source:
        raise UsageError(f"Write {reference} as file.py:Name or module:Name.")
    module = load_module(source)
    if not hasattr(module, name):
        public = (each for each, value in vars(module).items() if callable(value))
        raise UsageError(f"{source} has no {name}. {suggestion(name, public)}")
    return getattr(module, name)


def load_module(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_file(Path(source).resolve())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports failed
        raise UsageError(f"There is no module {source}. Install it, or name a .py file.") from None


def _load_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    # The file may import its siblings as `sibling` or as `folder.sibling`.
    sys.path += [str(folder) for folder in (root, root.parent) if str(folder) not in sys.path]
    if root != file.parent:
        dotted = ".".join(file.relative_to(root).with_suffix("").parts)
        return importlib.import_module(dotted.removesuffix(".__init__"))
    # The file's own name may be taken, by the standard library or by another env.py.
    name = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
