"""Takes overrides as Python values, as the API is given them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlctl.config import presets
from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer, as_data, plain_errors
from rlctl.config.hydra_internals import own_hydra_state
from rlctl.errors import UsageError
from rlctl.schema import GROUP_KEYS


def compose_values(overrides: Mapping[str, Any], config_dir: str | Path | None) -> dict[str, Any]:
    """The config that `rlctl train` would compose from the same overrides."""
    values = _plain_overrides(overrides)
    # These choose presets, which only Hydra can apply. Any Atari id chooses one too.
    choices = [key for key in (*presets.GROUPS, "env.id") if isinstance(values.get(key), str)]
    typed = [f"{key}={values.pop(key)}" for key in choices]
    arguments = read_arguments(["--config-dir", str(config_dir)] if config_dir else [])
    with own_hydra_state():
        config = Composer(arguments).compose(typed)
        with plain_errors():
            for key, value in values.items():
                OmegaConf.update(config, key, literal(value), force_add=True)
        return as_data(config)


def saved_run_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides for a saved config, where a group's name stands for the setting that it chose."""
    return {
        GROUP_KEYS.get(key, key) if isinstance(value, str) else key: value
        for key, value in _plain_overrides(overrides).items()
    }


def literal(data: Any) -> Any:
    """What OmegaConf reads back as `data`, with no text interpolated."""
    if isinstance(data, dict):
        return {key: literal(value) for key, value in data.items()}
    if isinstance(data, list):
        return [literal(value) for value in data]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", data) if isinstance(data, str) else data


def _plain_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    if own := [key for key in overrides if key.startswith("hydra")]:
        raise UsageError(f"{own[0]} is a setting of Hydra's, which only the command takes.")
    return {key.lstrip("+"): _plain(value, key) for key, value in overrides.items()}


def _plain(value: Any, key: str) -> Any:
    """`value` as the data that a config holds."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {name: _plain(each, f"{key}.{name}") for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, key) for each in value]
    if type(value).__module__ == "numpy":
        return _plain(value.tolist(), key)
    raise UsageError(
        f"{key} is a {type(value).__name__}, and settings hold numbers, text, lists and dicts. "
        "Name code as 'file.py:Name'. To give an env any other object, pass a function that makes "
        "it, as in rlctl.train(lambda: MyEnv(table))."
    )
