"""Saves and restores the state that an env keeps between episodes, such as a curriculum's level."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rlctl.envs.state.inventory import MOST_ITEMS, Inventory, attributes_of
from rlctl.envs.state.plain_data import Encoder, NotPlain, TooLarge, decode, fill, with_factory_of
from rlctl.errors import UsageError

# These stand in place of an attribute's name.
OWN_STATE, CONTENTS = "state_dict()", "[...]"
ABSENT = object()

# By object, then by attribute: [how it changed, its new value as plain data].
Changes = dict[str, dict[str, list[Any]]]


class Attributes:
    """Follows the plain attributes of an env, of its wrappers and of their helper objects.

    Make it just after the env's first reset. What that sets up, such as a connection, then belongs
    to the baseline and is never carried over to another process. The baseline's arrays and
    containers are filled in place, so all the names that an env has for one still agree.
    """

    def __init__(self, env: Any) -> None:
        self.items = 0  # in all that was last looked at, as a measure of what looking costs
        self.inventory = inventory = Inventory(env)
        self.baseline = {name: attributes_of(each) for name, each in inventory.holders.items()}
        self.contents = {name: self._filling(each) for name, each in inventory.containers.items()}
        self.own_states = {name: self._own_state(name) for name in inventory.with_own_state}

    def changes(self) -> Changes:
        """What differs from the baseline."""
        self.items = 0
        changes: Changes = {}
        for name, holder in self.inventory.holders.items():
            found = {
                key: change
                for key, value in attributes_of(holder).items()
                if (change := self._change(value, self.baseline[name].get(key, ABSENT)))
            }
            if name in self.own_states:
                found[OWN_STATE] = ["own", self._own_state(name)]
            if found:
                changes[name] = found
        for name, container in self.inventory.containers.items():
            if (change := self._filling(container)) and change != self.contents[name]:
                changes[name] = {CONTENTS: change}
        return changes

    def restore(self, changes: Mapping[str, Mapping[str, list[Any]]]) -> None:
        """Goes back to the baseline, and then applies `changes`."""
        for name, found in self.changes().items():
            for key in found:
                self._undo(name, key)
        own_states = dict(self.own_states)
        for name, saved in changes.items():
            for key, change in saved.items():
                if key == OWN_STATE:
                    own_states[name] = change[1]
                    continue
                with suppress(KeyError):  # an unseeded first reset may have made other objects
                    self._apply(name, key, change)
        for name in self.own_states:
            self.inventory.holders[name].load_state_dict(decode(own_states[name]))

    def _undo(self, name: str, key: str) -> None:
        if key == CONTENTS:
            self._apply(name, key, self.contents[name])
        elif key in self.baseline[name]:
            vars(self.inventory.holders[name])[key] = self.baseline[name][key]
        elif key != OWN_STATE:
            del vars(self.inventory.holders[name])[key]

    def _apply(self, name: str, key: str, change: list[Any] | None) -> None:
        objects = self.inventory.objects
        match change:
            case ["filled", data]:
                fill(self.inventory.containers[name], decode(data, objects))
            case ["set", data]:
                attributes = vars(self.inventory.holders[name])
                attributes[key] = with_factory_of(attributes.get(key), decode(data, objects))

    def _change(self, value: Any, original: Any) -> list[Any] | None:
        if value is original:
            return None
        if id(value) in self.inventory.names:
            return ["set", ["object", self.inventory.names[id(value)]]]
        with suppress(NotPlain):
            return ["set", self._encoded(value, MOST_ITEMS, self.inventory.names)]
        return None

    def _filling(self, container: Any) -> list[Any] | None:
        try:
            return ["filled", self._encoded(container, MOST_ITEMS, self.inventory.names)]
        except TooLarge:
            return ["too large", None]
        except NotPlain:
            return None

    def _own_state(self, name: str) -> Any:
        try:
            return self._encoded(self.inventory.holders[name].state_dict(), math.inf, {})
        except NotPlain as error:
            raise UsageError(
                f"{name}.state_dict() holds a {error}, which cannot be saved. Return numbers, "
                "text, arrays and random generators, in lists and dicts."
            ) from None

    def _encoded(self, value: Any, most_items: float, names: Mapping[int, str]) -> Any:
        encoder = Encoder(most_items, names)
        try:
            return encoder.contents(value)
        except (RuntimeError, TypeError) as error:  # it holds itself, or NumPy lacks its dtype
            raise NotPlain(f"value that fails with {type(error).__name__}") from None
        finally:
            self.items += min(encoder.items, MOST_ITEMS)


def too_large(changes: Changes) -> list[str]:
    """The containers that have grown past what is saved."""
    return [name for name, found in changes.items() if found.get(CONTENTS) == ["too large", None]]
