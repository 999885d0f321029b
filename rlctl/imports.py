"""Loads users' code, named as `file.py:Name` or `module:Name`, and optional dependencies."""

import ast
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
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


def is_users(name: str) -> bool:
    """Whether the loaded module is neither Python's own nor an installed package's."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not os.path.isabs(file):
        return False
    top = name.partition(".")[0]
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or top == "rlctl" or top in sys.stdlib_module_names)


def reference_to(named: Any) -> str | None:
    """The `file.py:Name` or `module:Name` by which another process can import this, if it can."""
    module, name = getattr(named, "__module__", None), getattr(named, "__qualname__", "")
    home = sys.modules.get(module or "")
    if module == "__main__" or getattr(home, name, None) is not named:
        return None
    if not getattr(home, "__file__", None):
        return None
    return (
        f"{getattr(home, '__file__', '')}:{name}" if is_users(str(module)) else f"{module}:{name}"
    )


def users_file(reference: str) -> Path | None:
    """The file of the module that `reference` names, if that is loaded and is the user's own."""
    source = _halves(reference)[0]
    module = load_module(source) if source.endswith(".py") else sys.modules.get(source)
    return Path(str(module.__file__)) if module and is_users(module.__name__) else None


def files_imported_by(file: Path) -> list[Path]:
    """`file`, and the user's loaded modules that it imports, directly or through each other."""
    modules = {name: module for name, module in sys.modules.copy().items() if is_users(name)}
    files = {name: Path(str(module.__file__)) for name, module in modules.items()}
    found = [name for name in files if files[name] == file][:1]
    for name in found:
        imported = _imported_names(files[name], modules[name].__package__)
        found += sorted(imported & files.keys() - {*found})
    return [files[name] for name in found]


def _imported_names(file: Path, package: str | None) -> set[str]:
    """The modules that the file's import statements may name."""
    names = set()
    with suppress(OSError, SyntaxError, ValueError, ImportError):  # it may have no readable source
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names


def _halves(reference: str) -> tuple[str, str]:
    """A reference's module or file, and its name. Hydra's module.Name is taken too."""
    dotted = ":" not in reference and not reference.endswith(".py")
    source, _, name = reference.rpartition("." if dotted else ":")
    return source, name


def _load_file(file: Path) -> ModuleType:
    # The file may import its neighbours as `sibling`, `package.sibling` or `folder.sibling`.
    top = _top_of(file)
    for folder in (top.parent, file.parent, top.parent.parent):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    return _import_file(file, top)


@cache
def _top_of(file: Path) -> Path:
    """The outermost package around the file, or the file itself."""
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    top = file
    if re.search(rb"^\s*from \.", file.read_bytes(), re.MULTILINE):
        top = file.parent  # a package, with or without an __init__.py
    while (top.parent / "__init__.py").exists():
        top = top.parent
    return top


@cache
def _import_file(file: Path, top: Path) -> ModuleType:
    importlib.invalidate_caches()
    inner = file.with_suffix("").relative_to(top).parts if top != file else ()
    module = importlib.import_module(".".join([_name_for(top), *inner]).removesuffix(".__init__"))
    if top == file:
        _check_neighbours(file)
    return module


def _check_neighbours(file: Path) -> None:
    """Refuses a file whose import of a neighbour gave it another folder's module of that name."""
    for importer in (each for each in files_imported_by(file) if each.parent == file.parent):
        for name in filter(is_users, _imported_names(importer, None)):
            loaded, local = Path(str(sys.modules[name].__file__)), Path(*name.split("."))
            for own in (file.parent / f"{local}.py", file.parent / local / "__init__.py"):
                if own.is_file() and own.resolve() != loaded.resolve():
                    raise UsageError(
                        f"{importer} imports {name}, and would get {loaded} in place of {own}: a "
                        f"process has one module of each name. Rename one of them."
                    )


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
