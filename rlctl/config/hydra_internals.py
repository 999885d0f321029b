"""All that rlctl takes from Hydra's private API. A new version of Hydra can break only this file.

The public `compose` cannot sweep, misreads a byte-order mark, and needs the process's one Hydra.
"""

import io
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins import file_config_source
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from rlctl.errors import UsageError

# Where rlctl's defaults differ from a plugin's. A search looks for the highest score and goes on
# past a failed trial, and Slurm requeues a job that runs out of time.
PLUGIN_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("sweeper", "optuna.yaml"): {"direction": "maximize", "max_failure_rate": 1.0},
    ("launcher", "submitit_slurm.yaml"): {"max_num_timeout": 100},
}


def config_loader(folders: Sequence[Path]) -> ConfigLoader:
    """Sets Hydra up as `hydra.main` would, and returns a loader for the files in these folders."""
    Plugins.instance()  # registers Hydra's own reader, which ours then replaces
    SourcesRegistry.instance().types["file"] = FileConfigSource
    _set_plugin_defaults()
    setup_globals()
    hydra.version.setbase("1.3")
    JobRuntime().set("name", "rlctl")
    search_path = create_config_search_path(f"file://{folders[0]}")
    for folder in folders[1:]:
        search_path.prepend("command-line", f"file://{folder}", anchor="schema")
    return ConfigLoaderImpl(search_path)


def _set_plugin_defaults() -> None:
    """Replaces the plugins' stored configs by changed copies, so that a user's files still win."""
    store = ConfigStore.instance()
    groups = dict(store.repo["hydra"])
    for (group, name), defaults in PLUGIN_DEFAULTS.items():
        if stored := groups[group].get(name):
            changed = replace(stored, node=OmegaConf.merge(stored.node, defaults))
            groups[group] = groups[group] | {name: changed}
    store.repo = store.repo | {"hydra": groups}


def run_main(task: Callable[[DictConfig], object], folder: Path) -> None:
    """Runs `hydra.main` on `sys.argv`.

    From Python 3.14 on, argparse refuses a help text of Hydra 1.3's, so that check is left out.
    """
    from unittest.mock import patch  # which is slow to import

    with patch.object(ArgumentParser, "_check_help", create=True):
        hydra.main(str(folder), "config", version_base="1.3")(task)()


def plugin_context(loader: ConfigLoader) -> HydraContext:
    """What a launcher or a sweeper is set up with."""
    return HydraContext(loader, Callbacks())


def sweeper_for(config: DictConfig, loader: ConfigLoader, launcher: object) -> Any:
    """The sweeper that the config names, set to hand its proposals to `launcher.launch`."""
    plugin = Plugins.instance().instantiate_sweeper(
        hydra_context=plugin_context(loader), task_function=lambda _: None, config=config
    )
    sweeper: Any = getattr(plugin, "sweeper", plugin)  # plugins wrap the real sweeper
    sweeper.launcher = launcher
    return sweeper


def grid_of(overrides: list[Override]) -> list[list[str]]:
    """The overrides of each job of a grid, in Hydra's order."""
    return BasicSweeper.split_arguments(overrides, None)[0]


@contextmanager
def own_hydra_state() -> Iterator[None]:
    """Lets the block use Hydra, and then puts back the state of a program that uses it too."""
    singletons, resolvers = dict(Singleton._instances), dict(BaseContainer._resolvers)
    sources = SourcesRegistry.instance().types
    readers, store = dict(sources), ConfigStore.instance()
    # Hydra would merge a schema that the program has stored as "config" into our config.yaml.
    stored = store.repo
    store.repo = {name: stored[name] for name in stored if name.startswith(("hydra", "_dummy"))}
    for kind in (HydraConfig, JobRuntime, hydra.version.VersionBase):
        Singleton._instances.pop(kind, None)
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers = singletons, resolvers
        store.repo = stored
        sources.clear()
        sources.update(readers)


class FileConfigSource(file_config_source.FileConfigSource):  # Hydra's registry needs this name
    """Reads a config file. Hydra's own reader misses `# @package` after a byte-order mark."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        if not file.is_file():
            return super().load_config(config_path)  # for the error that Hydra expects
        try:
            text = file.read_text("utf-8-sig")
            config, header = OmegaConf.load(io.StringIO(text)), self._get_header_dict(text)
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.MarkedYAMLError as error:
            raise UsageError(f"{file}, {_explained(error, text)}.") from None
        except (yaml.YAMLError, ValueError, OSError) as error:
            raise UsageError(f"{file}: {str(error).splitlines()[0]}") from None
        if not isinstance(config, DictConfig):
            raise UsageError(f"{file} must hold settings as key: value lines.")
        group = config_path.rpartition("/")[0].partition("/")[0]
        if group == "experiment" or group in config:  # its keys can only be meant from the top
            header["package"] = header["package"] or "_global_"
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    began = error.context_mark if "while scanning" in str(error.context) else None
    mark = began or error.problem_mark  # an open quote is noticed far from where it is
    number = mark.line if mark else 0
    line = text.split("\n")[number]  # as a repr, a tab or a no-break space can be seen
    shown = f", in {line!r}" if line else ""
    return f"line {number + 1}: {error.problem}{shown}"


def optuna_distribution(override: Override) -> Any:
    """The distribution that Hydra's Optuna plugin draws a swept key from."""
    from hydra_plugins.hydra_optuna_sweeper import _impl

    return _impl.create_optuna_distribution_from_override(override)


def study_for(sweeper: Any, trials: int, first_job: int) -> Any:
    """Makes the study to which Optuna's sweeper will add `trials`, numbered from `first_job`."""
    import optuna

    sweeper.n_trials, sweeper.job_idx = trials, first_job
    sweeper.storage = sweeper.storage or optuna.storages.InMemoryStorage()
    study = optuna.create_study(
        storage=sweeper.storage,
        study_name=sweeper.study_name,
        directions=sweeper._get_directions(),
        load_if_exists=True,
    )
    sweeper.study_name = study.study_name
    return study
