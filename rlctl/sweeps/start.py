"""`rlctl train -m`: turns a grid, or a sweeper's proposals, into checked jobs in a new folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

from rlctl import watchdog
from rlctl.config.arguments import Arguments
from rlctl.config.compose import Composer, as_data, plain_errors
from rlctl.config.hydra_internals import grid_of, sweeper_for
from rlctl.config.overrides import first_job, parsed
from rlctl.config.values import literal
from rlctl.errors import RlctlError, UsageError
from rlctl.reports.groups import label
from rlctl.schema import flattened
from rlctl.storage import variables
from rlctl.storage.folder import RunFolder, default_stem, new_folder
from rlctl.storage.status import read_status
from rlctl.sweeps.checks import check_jobs
from rlctl.sweeps.folder import Search, SweepFolder
from rlctl.sweeps.launchers import Launcher
from rlctl.sweeps.running import Runner


def start_sweep(arguments: Arguments) -> None:
    with ExitStack() as stack:
        sweep = Proposals(arguments, stack)
        if sweep.path:
            _refuse_taken(sweep.path)
        if sweep.is_search:
            sweep.ask(sweep.sweeper())
        else:
            sweep.launch(_grid(sweep.overrides))


class Proposals:
    """Makes jobs of what a sweeper proposes, and runs them. The first ones open the folder."""

    def __init__(self, arguments: Arguments, stack: ExitStack) -> None:
        self.arguments, self.composer, self.stack = arguments, Composer(arguments), stack
        # Any one job's config names the launcher, the sweeper and the folder.
        self.config = config = self.composer.compose(first_job(arguments.overrides))
        with plain_errors():
            params = config.hydra.sweeper.get("params") or {}
            stored = [f"{key}={value}" for key, value in params.items()]
        overrides = [parsed(each, sweeping=True) for each in (*stored, *arguments.overrides)]
        latest = {each.key_or_group: each for each in overrides}.values()
        self.overrides = [each for each in latest if not each.is_hydra_override()]
        self.hydra_overrides = [str(each.input_line) for each in latest if each.is_hydra_override()]
        self.swept = [each.key_or_group for each in latest if each.is_sweep_override()]
        if any(key.startswith("hydra") for key in self.swept):
            raise UsageError("A sweep has one value for each of Hydra's own settings.")
        self.is_search = not config.hydra.sweeper._target_.endswith(".BasicSweeper")
        self.launcher = Launcher.of(config)
        self.variables = self.launcher.environment
        path = flattened(as_data(config, "hydra.sweep.dir")).get("checkpoint.path")
        OmegaConf.set_readonly(config.hydra, False)  # which `as_data` has locked
        self.path = Path(str(path)).expanduser() if path else None
        self.runner: Runner | None = None
        self.search: Search | None = None
        self.changes: dict[str, Any] = {}  # from `rlctl resume`

    def launch(self, jobs: Sequence[Sequence[str]], initial_job_idx: int = 0) -> list[JobReturn]:
        """Checks and runs these jobs. Its signature is that of a launcher, for sweepers to call."""
        with variables.applied(self.launcher.variables()), watchdog.protection(False):
            configs = [self.config_of(job) for job in jobs]
            checked = check_jobs(configs, self.launcher)
        labels = [self._swept_values(job) for job in jobs]
        for swept, result in zip(labels, checked, strict=True):
            # Once a search is under way, a proposal that is out of range fails only its own job.
            if isinstance(result, UsageError) and not self.runner:
                which = label({key: value for key, value in swept.items() if key != "seed"})
                is_shared = all(str(other) == str(result) for other in checked)
                raise UsageError(f"With {which}: {result}") if which and not is_shared else result
        runner = self.runner = self.runner or self._open(configs, jobs)
        numbers = range(initial_job_idx, initial_job_idx + len(jobs))
        for number, swept, config, result in zip(numbers, labels, configs, checked, strict=True):
            stored = result if isinstance(result, dict) else config
            runner.folder.write_job(number, swept, stored, self.changes)
        runner.folder.write(self.launcher, self.is_search, self.search)
        runner.run(numbers)
        return [job_return(runner.folder.job(number).path) for number in numbers]

    def config_of(self, job: Sequence[str]) -> dict[str, Any]:
        config = self.composer.compose([*self.hydra_overrides, *job])
        if self.variables and Launcher.of(config).environment != self.variables:
            raise UsageError(
                "hydra.job.env_set must be the same for all jobs of a sweep. Give the env what "
                "differs as an argument, as in 'env.kwargs.port=${seed}'."
            )
        return as_data(config)

    def sweeper(self) -> Any:
        """The plugin's own sweeper, set to launch its proposals here."""
        config, settings = self.config, self.config.hydra.sweeper
        if "params" in settings:
            settings.params = None  # they are among the overrides
        logging.disable(logging.WARNING)  # each job gets its line from us
        self.stack.callback(logging.disable, logging.NOTSET)
        with self._sweeper_errors():
            return sweeper_for(config, self.composer.loader, self)

    def ask(self, sweeper: Any) -> None:
        """Runs the sweeper's proposals until it has no more."""
        with self._sweeper_errors():
            sweeper.sweep([str(each.input_line) for each in self.overrides])

    @contextmanager
    def _sweeper_errors(self) -> Iterator[None]:
        try:
            yield
        except RlctlError:
            raise
        except Exception as error:
            if not self.runner:
                raise UsageError(f"The sweeper cannot start: {error}") from None
            self.runner.sum_up()  # with no score at all there is no best, and this says why
            raise

    def _swept_values(self, job: Sequence[str]) -> dict[str, Any]:
        values = {each.key_or_group: each.value() for each in map(parsed, job)}
        return {key: values[key] for key in self.swept}

    def _open(self, configs: Sequence[dict[str, Any]], jobs: Sequence[Sequence[str]]) -> Runner:
        envs = {config["env"]["id"] for config in configs}
        stem = default_stem(f"{envs.pop()}-sweep" if len(envs) == 1 else "sweep")
        folder = SweepFolder(self.path or new_folder(stem))
        self.stack.enter_context(folder.locked())
        _refuse_taken(folder.path)
        if self.is_search:
            self.config.hydra.sweep.dir = literal(str(folder.path))  # for the sweeper's own files
        runner, settings = Runner(folder, self.launcher), self.config.hydra.sweeper
        count = settings.get("n_trials", len(jobs))
        # Optuna's grid sampler cannot be told which points it has visited.
        if settings._target_.endswith(".OptunaSweeper") and "seed" in settings.sampler:
            self.search = Search(*self.arguments, list(jobs[0]), count)
        self.stack.enter_context(runner.running(count))
        return runner


def _grid(overrides: list[Override]) -> list[list[str]]:
    for each in overrides:
        if each.is_interval_sweep():
            raise UsageError(
                f"{each.input_line} needs a search, as with hydra/sweeper=optuna. A grid takes "
                "values like a,b,c or range(0,5)."
            )
    return grid_of(overrides)


def job_return(path: Path) -> JobReturn:
    run, result = read_status(path), JobReturn()
    has_score = run.state == "finished" and run.score is not None
    result.status = JobStatus.COMPLETED if has_score else JobStatus.FAILED
    result.return_value = run.score if has_score else RlctlError(run.error or "It has no score.")
    return result


def _refuse_taken(path: Path) -> None:
    RunFolder(path).check_free()
    for each in path.glob("[0-9]*"):
        if each.name.isdecimal():
            raise UsageError(f"{each} is where a job would go. Choose another checkpoint.path.")
