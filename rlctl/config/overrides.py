"""Reads overrides as users type them, and spells them as Hydra needs."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rlctl.config import presets
from rlctl.errors import UsageError, suggestion
from rlctl.schema import GROUP_KEYS

OPEN_MAPPINGS = (
    "env.kwargs",
    "env.streams",
    "env.policies",
    "algo.schedule",
    "network.encoders",
    "eval.env",
)
# Paths and ids: as typed, whatever Hydra's grammar would make of them.
TEXT_KEYS = (
    "checkpoint.path",
    "init_from",
    "demos",
    "algo",
    "env",
    "env.id",
    "env.heuristic",
    "eval.env.id",
    "eval.metric",
)


def parsed(override: str, *, sweeping: bool = False) -> Override:
    """Reads one override. What Hydra's grammar cannot read, such as `é` or `=`, is text."""
    key, equals, value = override.partition("=")
    if not re.fullmatch(r"[+~]*\w[\w./@-]*", key) or not (equals or key.startswith("~")):
        raise UsageError(f"Write {override} as key=value, as in env=Pendulum-v1 or steps=1e6.")
    name = key.lstrip("+")
    if value.startswith("glob("):
        raise UsageError(f"List the values of {name}, as in {name}=a,b: glob() is not supported.")
    if value == "None":
        raise UsageError(f"Write {name}=null for nothing, or \"{name}='None'\" for that text.")
    if re.fullmatch(r"\(.*,.*\)", value) and name not in TEXT_KEYS:
        raise UsageError(f"Write a list as '{name}=[{value[1:-1]}]', or put text in quotes.")
    if name in presets.GROUPS:
        key = name
    elif f"{name}.".startswith(tuple(f"{mapping}." for mapping in OPEN_MAPPINGS)):
        key = f"++{name}"
    parts = value.split(",") if sweeping and name != "checkpoint.path" else [value]
    text = ",".join(QuotedString(part, Quote.single).with_quotes() for part in parts)
    is_syntax = re.fullmatch(r"null|['\"].*|choice\(.*\)", value)
    spellings = [text] if name in TEXT_KEYS and not is_syntax else [value]
    if not re.match(r"[\[{'\"]|(range|interval|tag|choice|int)\(", value):
        spellings.append(text)
    for spelling in spellings:
        try:
            return OverridesParser.create().parse_override(f"{key}={spelling}" if equals else key)
        except HydraException:
            continue
    raise UsageError(
        f"Cannot read {override}. Close its brackets, and put text inside them in quotes: "
        "\"key=['a b','c']\"."
    )


def for_hydra(typed: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """One run's overrides, spelt as Hydra needs them."""
    overrides = [_single(each) for each in typed]
    algos = [each.value() for each in overrides if each.key_or_group == "algo"]
    if not (algos and ":" in str(algos[-1])):
        return [_spelt(each, folders) for each in overrides]
    # A user's class has no preset to list its keys, so its own Settings will check them.
    name = QuotedString(str(algos[-1]), Quote.single).with_quotes()
    others = [_spelt(each, folders) for each in overrides if each.key_or_group != "algo"]
    others = [f"++{each}" if each.startswith("algo.") else each for each in others]
    return ["algo=_own", f"algo.name={name}", *others]


def first_job(typed: Sequence[str]) -> list[str]:
    """The overrides with one value for each list or range, and without the intervals."""
    firsts = []
    for each in typed:
        override = parsed(each, sweeping=True)
        if not override.is_sweep_override():
            firsts.append(each)
        elif override.is_discrete_sweep():
            first = next(override.sweep_string_iterator(), None)
            if first is None:
                raise UsageError(f"{each} has no values.")
            firsts.append(f"{override.get_key_element()}={first}")
    return firsts


def as_values(typed: Sequence[str]) -> dict[str, Any]:
    """Overrides for a saved config, which Hydra does not compose again."""
    values = {}
    for override in map(parsed, typed):
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} is a sweep: only rlctl train -m runs one.")
        if override.is_delete():
            raise UsageError(f"A saved setting cannot be removed, as in {override.input_line}.")
        values[GROUP_KEYS.get(override.key_or_group, override.key_or_group)] = override.value()
    return values


def _single(typed: str) -> Override:
    override = parsed(typed)
    is_list_of_ids = re.fullmatch(r"(algo|env|env\.id)=[^:'\"]*,[^:]*", typed)
    if override.is_sweep_override() or is_list_of_ids:
        raise UsageError(f"{typed} has several values. Add -m to sweep, or write a list as [a,b].")
    return override


def _spelt(override: Override, folders: Sequence[Path]) -> str:
    group, choice = override.key_or_group, override.value()
    if group not in presets.GROUPS or choice is None:
        return str(override.input_line)
    known, value = presets.options(group, folders), override.get_value_element_as_str()
    if str(choice) in known:
        return f"{group}={value}"
    is_misspelt = str(choice).isidentifier() and get_close_matches(
        str(choice).lower(), known, 1, 0.8
    )
    if group == "env" and not is_misspelt:
        return f"env.id={value}"
    raise UsageError(f"There is no {group} called {choice}. {suggestion(str(choice), known)}")
