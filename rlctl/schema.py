"""Turns plain data into typed, range-checked settings. Their defaults are in conf/."""

import copy
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec import inspect as kinds

from rlctl.errors import UsageError
from rlctl.other_names import setting_suggestion

LARGEST = 1e30  # an upper bound also refuses NaN and infinity
# The setting that the name of a group of presets stands for.
GROUP_KEYS = {"env": "env.id", "algo": "algo.name", "network": "network.encoder"}

Count = Annotated[int, Meta(ge=1, le=2**62)]
Whole = Annotated[int, Meta(ge=0, le=2**62)]
Finite = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=LARGEST)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class Plain(Struct, frozen=True, forbid_unknown_fields=True):
    """Converts to and from plain data, checking types and ranges on the way in."""


P = TypeVar("P", bound=Plain)


def checked(data: Any, kind: type[P], key: str = "") -> P:
    """`data` as a `kind`, or a message that names the setting under `key` that is wrong."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        message = str(error)
    problem, _, place = message.replace("`key` in ", "").partition(" - at `$")
    steps = re.findall(r"\w+|\.\.\.", place)
    expected = _kind_at(kinds.type_info(kind), steps)
    names, given = _culprit(data, kind, steps, message)
    where = ".".join(filter(None, [key, *names]))
    prefix = f"{where}." if where else ""
    if unknown := re.search(r"unknown field `(.*)`", problem):
        known = (prefix + field.name for field in getattr(expected, "fields", ()))
        wrong = prefix + unknown[1]
        raise UsageError(f"There is no setting {wrong}. {setting_suggestion(wrong, known)}")
    if missing := re.search(r"missing required field `(.*)`", problem):
        raise UsageError(f"{prefix}{missing[1]} has no value. Give it one.")
    if "`key` in" in message:
        raise UsageError(f"The keys of {where or 'the config'} must be text. Put them in quotes.")
    if not problem.startswith(("Expected", "Invalid")):
        raise UsageError(
            f"{problem[0].upper()}{problem[1:].rstrip('.?')}{'?' if problem.endswith('?') else '.'}"
        )
    raise UsageError(f"{where or 'The config'} must be {_wanted(expected)}; it is {given!r}.")


def overridden(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested `data`, with each dotted key set. A mapping merges into a mapping."""
    result = copy.deepcopy(dict(data))
    for key, value in overrides.items():
        *parents, last = key.split(".")
        node = result
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                raise UsageError(f"There is no setting {key}: {parent} has no parts.")
        node[last] = _merged(node.get(last), value)
    return result


def _merged(old: Any, new: Any) -> Any:
    """A mapping's own keys are taken as they are, dots and all."""
    if not (isinstance(new, Mapping) and isinstance(old, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def flattened(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        nested = isinstance(value, Mapping) and value
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _culprit(data: Any, kind: type[P], steps: list[str], message: str) -> tuple[list[str], Any]:
    """The names that lead to the wrong value, and the value. msgspec gives a key as `...`."""
    node = data = copy.deepcopy(data)
    names = []
    for step in steps:
        name: Any = int(step) if isinstance(node, list | tuple) else step
        if step == "...":
            entries = dict(node)
            for name, value in entries.items():  # the entry that alone gives the same error
                node.clear()
                node[name] = value
                if _complaint(data, kind) == message:
                    break
        names.append(str(name))
        node = node[name]
    return names, node


def _complaint(data: Any, kind: type[P]) -> str | None:
    try:
        msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _kind_at(kind: Any, names: list[str]) -> Any:
    for name in names:
        if isinstance(kind, kinds.StructType):
            kind = next(field.type for field in kind.fields if field.name == name)
        else:
            options = getattr(kind, "types", [kind])
            inner = (getattr(k, "item_type", getattr(k, "value_type", None)) for k in options)
            kind = next(filter(None, inner), kind)
    return kind


def _wanted(kind: Any) -> str:
    match kind:
        case kinds.UnionType():
            return " or ".join(map(_wanted, kind.types))
        case kinds.LiteralType():
            return " or ".join(map(str, kind.values))
        case kinds.IntType() | kinds.FloatType():
            bounds = {"above": kind.gt, "from": kind.ge, "up to": kind.le}
            shown = (f" {w} {b:,g}" for w, b in bounds.items() if b is not None and abs(b) < 1e18)
            return ("a whole number" if isinstance(kind, kinds.IntType) else "a number") + "".join(
                shown
            )
        case kinds.ListType():
            return "a list like [a,b]"
    plain: dict[Any, str] = {
        kinds.BoolType: "true or false",
        kinds.StrType: "text",
        kinds.NoneType: "null",
    }
    return plain.get(type(kind), "a mapping like {key: value}")
