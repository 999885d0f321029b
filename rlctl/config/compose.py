"""Hands the command line to Hydra, and puts its errors in plain words."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlctl.config import presets
from rlctl.config.arguments import Arguments, for_hydra
from rlctl.errors import UsageError, suggestion


def run_hydra(arguments: Arguments, job: Callable[[DictConfig], Any]) -> None:
    """Calls `job` with each composed config. Only `hydra.main` can sweep, and it reads argv."""
    argv, sys.argv = sys.argv, ["rlctl train", *arguments.flags, *arguments.overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and leave the reporting to us
    try:
        with plain_errors():
            hydra.main(str(presets.CONF), "config", version_base="1.3")(job)()
    finally:
        sys.argv = argv


def as_data(config: DictConfig) -> dict[str, Any]:
    data: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return {key: value for key, value in data.items() if key != "hydra"}


def compose(*overrides: str) -> dict[str, Any]:
    """The config that `rlctl train` would make of these overrides, for use from Python."""
    with plain_errors(), hydra.initialize_config_dir(str(presets.CONF), version_base="1.3"):
        return as_data(hydra.compose("config", for_hydra(overrides).overrides))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{mark.name}, line {mark.line + 1}" if mark else "A config file"
        raise UsageError(f"{place}: {error.problem}.") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(_reworded(str(error) or str(error.__cause__))) from None


def _reworded(message: str) -> str:
    if wrong := re.match(r"Could not override '([^']*)'", message):
        key, known = wrong[1], presets.known_keys()
        if known.get(key):
            return f"{key} is not a setting of this algorithm. algo={known[key]} has it."
        return f"There is no setting {key}. {suggestion(key, known)}"
    if ambiguous := re.match(r"Ambiguous value for argument '(.*)'", message):
        return f"{ambiguous[1]} has several values. Add -m to sweep, or write a list as [a,b]."
    return re.split(r"\n\s*(?:Config search path|full_key|See https)", message)[0].strip()
