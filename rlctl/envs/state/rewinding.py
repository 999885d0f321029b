"""Puts an env back as its constructor left it, where that is the same as making it anew."""

from typing import Any

from rlctl.envs.making import layers
from rlctl.envs.state.reach import Reach, TooMuch
from rlctl.envs.state.snapshot import Snapshot, Unreadable

# The names of the objects that an env shares with other instances, which a rewind leaves alone.
Shared = frozenset[str]


def may_rewind(env: Any) -> bool:
    """Whether it has code of its own, and nothing outside its attributes for `close` to free.

    Gymnasium's own envs are quick to make, and close only their windows.
    """
    kinds = [type(layer) for layer in layers(env)]
    closes: list[Any] = [getattr(kind, "close", None) for kind in kinds]
    has_own_code = any(not kind.__module__.startswith("gymnasium.") for kind in kinds)
    return has_own_code and all(map(_frees_nothing, closes))


def shared_between(env: Any, other: Any) -> Shared | None:
    """The names of the mutable objects that both envs hold; None if there are too many to tell."""
    try:
        ours, theirs = (Reach({"env": each}).mutable for each in (env, other))
    except TooMuch:
        return None
    their_ids = {id(value) for value in theirs.values()}
    return frozenset(name for name, value in ours.items() if id(value) in their_ids)


def snapshot_of(env: Any, shared: Shared) -> Snapshot | None:
    """None if the env holds something whose state cannot be read, such as a connection."""
    try:
        objects = Reach({"env": env}).mutable
        return Snapshot({name: value for name, value in objects.items() if name not in shared})
    except (TooMuch, Unreadable):
        return None


def _frees_nothing(close: Any) -> bool:
    if not hasattr(close, "__code__"):
        return False
    is_gymnasiums = str(close.__module__).startswith(("gymnasium.core", "gymnasium.envs."))
    return is_gymnasiums or not close.__code__.co_names
