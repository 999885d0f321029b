"""Has Hydra compose a config, and puts its errors in plain words."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlctl.config import presets
from rlctl.config.arguments import Arguments, read_arguments
from rlctl.config.hydra_internals import config_loader, run_main
from rlctl.config.overrides import for_hydra
from rlctl.envs.backends.atari.ids import names_atari_game
from rlctl.errors import UsageError, suggestion
from rlctl.other_names import setting_suggestion
from rlctl.schema import flattened, overridden


class Composer:
    """Composes a config as `hydra.main` would, without making its folders."""

    def __init__(self, arguments: Arguments) -> None:
        self.folders, self.name = arguments.folders, arguments.flags.get("--config-name", "config")
        self.loader = config_loader(self.folders)

    def compose(self, typed: Sequence[str]) -> DictConfig:
        with plain_errors():
            overrides = for_hydra(typed, self.folders)
            config = self.loader.load_configuration(self.name, overrides, RunMode.RUN)
            has_preset = config.hydra.runtime.choices.get("env", True)
            env = str(OmegaConf.select(config, "env.id"))
        if not has_preset and names_atari_game(env) and "env=null" not in typed:
            # An id in a config file has to outlast the preset's own.
            return self.compose(["env=atari", *typed, f"env.id={env}"])
        return config


def as_data(config: DictConfig, default_path: str = "hydra.run.dir") -> dict[str, Any]:
    """The run's own settings, with every interpolation resolved."""
    HydraConfig.instance().set_config(config)  # for ${hydra:...}
    with plain_errors():
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        data: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        folder = OmegaConf.select(config, default_path)
    if folder != "." and flattened(data).get("checkpoint.path") is None:
        return overridden(data, {"checkpoint.path": folder})  # Hydra's users name it this way
    return dict(data)


def compose(*typed: str) -> dict[str, Any]:
    """The config that `rlctl train` would make of these arguments, for use from Python."""
    arguments = read_arguments(typed)
    return as_data(Composer(arguments).compose(arguments.overrides))


def answer(arguments: Arguments) -> None:
    """Lets Hydra print what `--cfg`, `--info` and their like ask for."""
    applied = Composer(arguments).compose(arguments.overrides).hydra.overrides
    flags = [word for pair in arguments.flags.items() for word in pair if word]
    overrides: Any = OmegaConf.to_container(applied)
    argv, sys.argv = sys.argv, ["rlctl train", *overrides["hydra"], *overrides["task"], *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and leave the reporting to us
    try:
        with plain_errors():
            run_main(as_data, presets.CONF)
    finally:
        sys.argv = argv


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise UsageError(_reworded(error)) from None


def _reworded(error: Exception) -> str:
    message = str(error) or str(error.__cause__)
    if wrong := re.match(r"Could not override '([^']*)'", message):
        key, known = wrong[1], presets.known_keys()
        if known.get(key):
            return f"{key} is not a setting of this algorithm. algo={known[key]} has it."
        if key.startswith("hydra"):
            return f"There is no setting {key}. --cfg hydra lists Hydra's."
        return f"There is no setting {key}. {setting_suggestion(key, known)}"
    if missing := re.search(r"Could not find '([^']*)/([^/']*)'", message):
        presets.check_plugin(missing[2])
        options = getattr(error, "options", None)
        hint = suggestion(missing[2], options) if options else "Is its --config-dir given?"
        return f"There is no {missing[1]} called {missing[2]}. {hint}"
    if message.startswith("Error merging override"):
        message += f": {error.__cause__}"
    brief = re.split(r"\n\s*(?:Config search path|full_key|See https)", message)[0]
    one_line = " ".join(brief.split())
    setting = getattr(error, "full_key", None)
    return f"{setting}: {one_line}" if setting else one_line
