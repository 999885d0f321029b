"""Hydra's launchers, used to carry a task to its processes or nodes."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self, cast

from hydra.core.plugins import Plugins
from msgspec.structs import replace
from omegaconf import DictConfig, OmegaConf, open_dict

from rlctl import machine
from rlctl.config import presets
from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer, plain_errors
from rlctl.config.hydra_internals import plugin_context
from rlctl.config.values import literal
from rlctl.errors import UsageError
from rlctl.schema import Plain

Kind = Literal["basic", "joblib", "submitit_local", "cluster"]
KINDS: dict[str, Kind] = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
}
SWEEP_FOLDER = "<sweep folder>"  # stands for hydra.sweep.dir, so that a sweep can be moved


class Launcher(Plain, frozen=True):
    settings: dict[str, Any]  # hydra.launcher
    environment: dict[str, str]  # hydra.job.env_set

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        config = copy.deepcopy(config)
        config.hydra.sweep.dir = SWEEP_FOLDER
        with plain_errors():
            nodes = config.hydra.launcher, config.hydra.job.env_set
            settings, environment = (
                cast(Any, OmegaConf.to_container(n, resolve=True)) for n in nodes
            )
        if settings.get("n_jobs") == 0:
            raise UsageError("hydra.launcher.n_jobs must be a count, or -1 for one on each core.")
        return cls(settings, {name: str(value) for name, value in environment.items()})

    @property
    def kind(self) -> Kind:
        return KINDS.get(str(self.settings.get("_target_")).rpartition(".")[2], "cluster")

    def check_installed(self) -> None:
        presets.check_plugin(str(self.settings.get("_target_")).partition(".hydra_")[2])

    def parallel(self, jobs: int) -> int:
        """How many of these jobs run at once."""
        count = self.settings.get("n_jobs", -1)  # joblib counts back from the cores
        each = self.settings.get("cpus_per_task") or 1
        limits = {"basic": 1, "submitit_local": machine.cores() // each, "cluster": jobs}
        limit = limits.get(self.kind, count if count > 0 else machine.cores() + 1 + count)
        return max(1, min(jobs, limit))

    def cores(self, jobs: int) -> int:
        """How many cores each job may use."""
        shared = 1 if self.kind == "cluster" else max(1, machine.cores() // self.parallel(jobs))
        return int(self.settings.get("cpus_per_task") or shared)

    def variables(self, folder: Path | None = None) -> dict[str, str]:
        """The jobs' environment variables. With no folder yet, those that name it are left out."""
        return {
            name: value.replace(SWEEP_FOLDER, str(folder))
            for name, value in self.environment.items()
            if folder or SWEEP_FOLDER not in value
        }

    def with_workers(self, count: int) -> Self:
        # A job is long, so none should queue behind another in one worker.
        pool = {"n_jobs": count, "batch_size": "1", "pre_dispatch": "n_jobs"}
        return replace(self, settings=self.settings | pool) if self.kind == "joblib" else self

    def bound(self, folder: Path, task: Callable[[int], None]) -> Callable[[Sequence[int]], None]:
        """A function that has `task` called with each of the job numbers, and waits for them."""
        config = Composer(read_arguments([])).compose([])
        with open_dict(config):
            config.hydra.launcher = _literal(self.settings, folder)
            config.hydra.sweep.dir, config.hydra.sweep.subdir = literal(str(folder)), "."
        context = plugin_context(cast(Any, _NumberLoader()))

        def launch(numbers: Sequence[int]) -> None:
            launcher = Plugins.instance().instantiate_launcher(context, _Numbered(task), config)
            for result in launcher.launch([[str(number)] for number in numbers], 0):
                _ = result.return_value  # raises what the task could not record

        return launch


class _NumberLoader:
    """Takes the place of Hydra's composing: a job's config is in its folder, already checked."""

    def load_sweep_config(self, config: DictConfig, overrides: list[str]) -> DictConfig:
        job = OmegaConf.masked_copy(config, "hydra")
        with open_dict(job):
            job.number = int(overrides[0])
        return job


class _Numbered:
    def __init__(self, task: Callable[[int], None]) -> None:
        self.task = task

    def __call__(self, config: DictConfig) -> None:
        self.task(config.number)


def _literal(data: Any, folder: Path) -> Any:
    if isinstance(data, dict):
        return {key: _literal(value, folder) for key, value in data.items()}
    if isinstance(data, list):
        return [_literal(value, folder) for value in data]
    return literal(data.replace(SWEEP_FOLDER, str(folder))) if isinstance(data, str) else data
