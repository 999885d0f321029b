"""Reads overrides as users type them, and spells them as Hydra needs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rlctl.config import presets
from rlctl.errors import UsageError, suggestion

FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
FLAGS_WITH_VALUES = (*FOLDER_FLAGS, "--config-name", "-cn", "--cfg", "-c", "--package", "-p")
OPEN_MAPPINGS = ("env.kwargs", "env.streams", "algo.schedule", "network.encoders")
# Paths and ids: as typed, whatever Hydra's grammar would make of them.
TEXT_KEYS = ("checkpoint.path", "init_from", "env.id", "env.heuristic")


class Arguments(NamedTuple):
    flags: list[str]
    overrides: list[str]

    @property
    def multirun(self) -> bool:
        return "-m" in self.flags or "--multirun" in self.flags


def for_hydra(typed: Sequence[str]) -> Arguments:
    """Hydra's parser fails on a flag between two overrides, so they come apart."""
    flags, overrides, folders = [], [], [presets.CONF]
    words = iter(typed)
    for word in words:
        flag, equals, value = word.partition("=")
        if not word.startswith("-"):
            overrides.append(word)
        elif flag in FLAGS_WITH_VALUES:
            value = value if equals else next(words, "")
            if flag in FOLDER_FLAGS:
                folders.append(Path(value).expanduser().resolve())
                presets.check_user_folder(folders[-1])
                value = str(folders[-1])
            flags += [flag, value]
        else:
            flags.append(word)
    if flags[-1:] in (["--info"], ["-i"]) and overrides and "=" not in overrides[-1]:
        flags.append(overrides.pop())
    arguments = Arguments(flags, [])
    for override in overrides:
        arguments.overrides.append(_spelt(override, folders, arguments.multirun))
    ids = [each for each in arguments.overrides if each.startswith("env.id=")]
    atari = ids and all(map(_is_atari, ids[-1].removeprefix("env.id=").split(",")))
    if atari and not any(re.match(r"\+?(env|experiment)=", each) for each in arguments.overrides):
        arguments.overrides.insert(0, "env=atari")
    return arguments


def as_values(typed: Sequence[str]) -> dict[str, Any]:
    """Overrides for a saved config, which Hydra does not compose again."""
    values = {}
    for override in typed:
        key, value = _halves(override)
        key = {"env": "env.id", "algo": "algo.name", "network": "network.encoder"}.get(key, key)
        try:
            parsed = OverridesParser.create().parse_override(f"{key}={_text(key, value, False)}")
        except HydraException:
            raise unreadable(override) from None
        if parsed.is_sweep_override():
            raise UsageError(f"{override} is a sweep, which only rlctl train -m can run.")
        values[parsed.key_or_group] = parsed.value()
    return values


def unreadable(override: str) -> UsageError:
    return UsageError(
        f"Cannot read {override}. Put a value with spaces or symbols in quotes: \"key='a b'\"."
    )


def _halves(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UsageError(f"Write {override} as key=value, as in env=Pendulum-v1 or steps=1e6.")
    return key, value


def _spelt(override: str, folders: Sequence[Path], multirun: bool) -> str:
    key, value = _halves(override)
    if key.lstrip("+") in presets.GROUPS:
        return _group_choice(key.lstrip("+"), value, folders, multirun)
    if f"{key.lstrip('+')}.".startswith(tuple(f"{name}." for name in OPEN_MAPPINGS)):
        override = f"++{override.lstrip('+')}"
    elif key in TEXT_KEYS:
        override = f"{key}={_text(key, value, multirun)}"
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        raise unreadable(override) from None
    return override


def _group_choice(group: str, value: str, folders: Sequence[Path], multirun: bool) -> str:
    known = presets.options(group, folders)
    choices = value.split(",") if multirun else [value]
    others = [choice for choice in choices if choice not in known]
    if not others or value == "null" or re.fullmatch(r"(glob|choice)\(.*\)", value):
        return f"{group}={value}"
    if group != "env" or ("," in value and not multirun and ":" not in value):
        hint = "Add -m to sweep." if "," in others[0] else suggestion(others[0], known)
        raise UsageError(f"There is no {group} called {others[0]}. {hint}")
    if others == choices and len({_is_atari(choice) for choice in choices}) == 1:
        return f"env.id={_text('env.id', value, multirun)}"
    # One sweep cannot set two keys, so ids among presets become presets too.
    for choice in others:
        name = choices[choices.index(choice)] = re.sub(r"[^\w-]", "_", choice)
        node = {"defaults": ["atari"] * _is_atari(choice) + ["_self_"], "env": {"id": choice}}
        ConfigStore.instance().store(name, node, group="env", package="_global_")
    return f"env={','.join(choices)}"


def _is_atari(env: str) -> bool:
    return "ALE/" in env or "NoFrameskip-v" in env


def _text(key: str, value: str, multirun: bool) -> str:
    if key not in TEXT_KEYS or value == "null" or value.startswith(("'", '"')):
        return value
    parts = value.split(",") if multirun and key != "checkpoint.path" else [value]
    return ",".join(QuotedString(part, Quote.single).with_quotes() for part in parts)
