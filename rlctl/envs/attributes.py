"""Saves and restores the state that an env keeps between episodes, such as a curriculum's level."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

from rlctl import imports
from rlctl.envs.making import layers
from rlctl.envs.plain_data import Encoder, NotPlain, TooLarge, decode, fill
from rlctl.errors import UsageError

MOST_ITEMS = 20_000  # in one attribute; that is 1 MB of arrays
DEEPEST_HELPER = 3
OWN_STATE = "state_dict()"  # stands in place of an attribute's name
SEEDED = ("_np_random", "_np_random_seed")  # Gymnasium sets these from each episode's seed

# By holder, then by attribute: [how it changed, its new value as plain data].
Changes = dict[str, dict[str, list[Any]]]


class Original(NamedTuple):
    value: Any
    data: Any
    is_plain: bool


class Attributes:
    """Follows the plain attributes of an env, of its wrappers and of their helper objects.

    Make it just after the env's first reset. What that sets up, such as a connection, then belongs
    to the baseline and is never carried over to another process.
    """

    def __init__(self, env: Any) -> None:
        self.items = 0  # in all that was last looked at, as a measure of what looking costs
        chain = layers(env)
        self.holders = dict(_holders(chain))
        self.baseline = {
            name: {key: self._original(value) for key, value in _attributes(holder).items()}
            for name, holder in self.holders.items()
        }
        self.own_states = {
            name: self._own_state(name, holder)
            for name, holder in self.holders.items()
            if _has_own_state(holder) and any(holder is each for each in chain)
        }

    def changes(self) -> Changes:
        """What differs from the baseline."""
        self.items = 0
        changes: Changes = {}
        for name, holder in self.holders.items():
            found = {
                key: change
                for key, value in _attributes(holder).items()
                if (change := self._change(value, self.baseline[name].get(key)))
            }
            if name in self.own_states:
                found[OWN_STATE] = ["own", self._own_state(name, holder)]
            if found:
                changes[name] = found
        return changes

    def restore(self, changes: Mapping[str, Mapping[str, list[Any]]]) -> None:
        """Goes back to the baseline, and then applies `changes`."""
        present = self.changes()
        for name, holder in self.holders.items():
            attributes, baseline = vars(holder), self.baseline[name]
            for key in present.get(name, {}).keys() - {OWN_STATE}:
                if key not in baseline:
                    del attributes[key]
                    continue
                attributes[key] = original = baseline[key].value
                if baseline[key].is_plain and self._change(original, baseline[key]):
                    fill(original, decode(baseline[key].data))
            own_state = self.own_states.get(name)
            for key, (how, data) in changes.get(name, {}).items():
                if how == "own":
                    own_state = data
                elif how == "set":
                    attributes[key] = decode(data)
                elif how == "filled" and self._original(attributes[key]).data != data:
                    fill(attributes[key], decode(data))
                elif how == "member":
                    attributes[key] = type(attributes[key])[data]
            if name in self.own_states:
                holder.load_state_dict(decode(own_state))

    def _original(self, value: Any) -> Original:
        with suppress(NotPlain):
            return Original(value, self._encoded(value, MOST_ITEMS), is_plain=True)
        return Original(value, None, is_plain=False)

    def _change(self, value: Any, original: Original | None) -> list[Any] | None:
        is_same = original is not None and value is original.value
        if original and is_same and (not original.is_plain or isinstance(value, int | float | str)):
            return None
        if original and isinstance(value, Enum) and type(original.value) is type(value):
            return ["member", value.name]
        try:
            data = self._encoded(value, MOST_ITEMS)
        except TooLarge:
            return ["too large", None] if is_same else None
        except NotPlain:
            return None
        if original and original.is_plain and data == original.data and is_same:
            return None
        return ["filled" if is_same else "set", data]

    def _own_state(self, name: str, holder: Any) -> Any:
        try:
            return self._encoded(holder.state_dict(), math.inf)
        except NotPlain as error:
            raise UsageError(
                f"{name}.state_dict() holds a {error}, which cannot be saved. Return numbers, "
                "text, arrays and random generators, in lists and dicts."
            ) from None

    def _encoded(self, value: Any, most_items: float) -> Any:
        encoder = Encoder(most_items)
        try:
            return encoder.encode(value)
        except (RuntimeError, TypeError) as error:  # it holds itself, or NumPy lacks its dtype
            raise NotPlain(f"value that fails with {type(error).__name__}") from None
        finally:
            self.items += min(encoder.items, MOST_ITEMS)


def too_large(changes: Changes) -> list[str]:
    """The attributes that have grown past what is saved."""
    return [
        f"{name}.{key}"
        for name, found in changes.items()
        for key, (how, _) in found.items()
        if how == "too large"
    ]


def _attributes(holder: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(holder).items() if key not in SEEDED}


def _has_own_state(holder: Any) -> bool:
    """Asks the class, since a wrapper may pass on what its env has."""
    return all(hasattr(type(holder), name) for name in ("state_dict", "load_state_dict"))


def _holders(chain: list[Any]) -> Iterator[tuple[str, Any]]:
    """The env and its wrappers by their classes' names, then their helpers by their paths."""
    # Gymnasium's own envs and wrappers keep nothing that bears on a later episode.
    own = [each for each in chain if _package(each) != "gymnasium" and hasattr(each, "__dict__")]
    packages, seen = {_package(each) for each in own}, {id(each) for each in chain}

    def with_helpers(name: str, holder: Any, depth: int) -> Iterator[tuple[str, Any]]:
        yield name, holder
        for key, value in vars(holder).items() if depth < DEEPEST_HELPER else ():
            if id(value) not in seen and _is_helper(value, packages):
                seen.add(id(value))
                yield from with_helpers(f"{name}.{key}", value, depth + 1)

    names: list[str] = []
    for layer in reversed(own):
        names.append(name := type(layer).__name__)
        count = names.count(name)
        yield from with_helpers(name if count == 1 else f"{name} {count}", layer, 0)


def _is_helper(value: Any, packages: set[str]) -> bool:
    """Whether it is an object of the env's own making, as opposed to a library's."""
    if not isinstance(getattr(value, "__dict__", None), dict) or isinstance(value, Enum):
        return False
    is_own = _package(value) in packages or imports.is_users(type(value).__module__)
    return is_own or isinstance(value, SimpleNamespace)


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]
