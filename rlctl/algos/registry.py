"""Finds an algorithm by its name: a file of this package, or `file.py:Class`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rlctl import imports
from rlctl.algos.base import Algorithm
from rlctl.errors import UsageError


def find_algorithm(name: str) -> type[Algorithm[Any]]:
    found: Any = None
    if ":" in name:
        found = imports.load(name)
    elif name.isidentifier() and find_spec(f"rlctl.algos.{name}"):
        found = getattr(import_module(f"rlctl.algos.{name}"), name.title().replace("_", ""), None)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(
            f"algo.name={name} is not an algorithm. Choose one with algo=, as in algo=ppo."
        )
    return found
