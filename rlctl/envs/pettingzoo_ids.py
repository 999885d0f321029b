"""Finds an env in PettingZoo's registries, by an id such as classic/connect_four_v3."""

import re
from functools import partial, update_wrapper
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gymnasium.envs.registration import load_env_creator

from rlctl.errors import UsageError


def registered_factory(name: str) -> Any:
    """The function that makes the env of that id, or None.

    Where it comes in both APIs this takes the parallel one, in which no agent has to wait.
    """
    spec = _specs(name).get(re.sub(r"_v(\d+)$", r"-v\1", name))
    if spec is None:
        return None
    entry = spec.entry_point
    try:
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
    except ImportError as error:
        raise UsageError(f"{name} cannot be made: {error}. Install what it lacks.") from None
    limit = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return update_wrapper(partial(creator, **limit | spec.kwargs), creator)


def registered_ids(like: str) -> list[str]:
    """The ids that a misspelt name may have meant."""
    return list(_specs(like))


def _specs(name: str) -> dict[str, Any]:
    """Importing PettingZoo sets environment variables, so a name must look like one of its ids."""
    if not (re.search(r"/|_v\d+$|^[a-z_]+-v\d+$", name) and find_spec("pettingzoo")):
        return {}
    pettingzoo = import_module("pettingzoo")  # older versions have no registries
    return getattr(pettingzoo, "aec_registry", {}) | getattr(pettingzoo, "parallel_registry", {})
