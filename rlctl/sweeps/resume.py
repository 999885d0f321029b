"""`rlctl resume SWEEP`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer
from rlctl.config.overrides import as_values
from rlctl.console import command, notify
from rlctl.errors import UsageError, suggestion
from rlctl.schema import checked, flattened, overridden
from rlctl.storage.job import Job
from rlctl.storage.status import read_status
from rlctl.sweeps.folder import Search, Sweep, SweepFolder, is_own
from rlctl.sweeps.launchers import Launcher
from rlctl.sweeps.running import Runner
from rlctl.training.settings import Settings

# Anything else would leave the finished jobs unlike the rest.
CHANGEABLE = (
    *("steps", "device", "threads", "engine", "env.workers", "stop.minutes"),
    *("tensorboard", "wandb", "mlflow", "checkpoint.every", "checkpoint.keep"),
)
TRIALS = "hydra.sweeper.n_trials"


def resume_sweep(path: Path, typed: Sequence[str], trusted: bool) -> None:
    folder = SweepFolder(path)
    for_hydra = [each for each in typed if each.lstrip("+").startswith("hydra")]
    for_hydra = [each for each in for_hydra if not each.startswith(f"{TRIALS}=")]
    changes = as_values([each for each in typed if each not in for_hydra])
    trials = changes.pop(TRIALS, None)
    if refused := sorted(changes.keys() - CHANGEABLE):
        key = refused[0]
        raise UsageError(
            f"{key} cannot change for a whole sweep. {suggestion(key, CHANGEABLE)} "
            "A job's own folder can be resumed with other settings."
        )
    with folder.locked():
        sweep = folder.read()
        jobs = {number: folder.job(number).job() for number in folder.numbers()}
        changes = _checked(changes, jobs, trusted)
        left = [number for number in jobs if _is_left(folder, number, changes)]
        runner = Runner(folder, _launcher(sweep, for_hydra, trusted), trusted)
        search = _search(sweep, trials, trusted)
        new_trials = max(0, search.trials - len(jobs)) if search else 0
        if not (left or new_trials):
            steps = max((read_status(folder.job(n).path).row["step"] for n in jobs), default=0)
            more = f"{TRIALS}={2 * len(jobs)}" if search else f"steps={2 * steps}"
            notify(f"This sweep is finished. To extend it: {command('resume', path, more)}")
            runner.sum_up()
            return
        if trusted or is_own(sweep):  # otherwise its own launcher stays, for a resume with --trust
            folder.write(runner.launcher, sweep.is_search, search)
        for number, job in jobs.items():
            if number in left or new_trials:  # new trials take the first job's changes
                folder.write_job(number, job.swept, job.config, job.changes | changes)
        with runner.running(len(left) + new_trials):
            if left:
                runner.run(left)
            if search and new_trials:
                from rlctl.sweeps.search import continue_search  # Optuna is an extra

                continue_search(search, runner)


def _search(sweep: Sweep, trials: object, trusted: bool) -> Search | None:
    """The search that may add trials, if there is one. `trials` is a new total, or None."""
    if sweep.search and not (trusted or is_own(sweep)):  # its config can name classes
        raise UsageError("This search was set up elsewhere. If you trust its config, add --trust.")
    if trials is None:
        if sweep.is_search and not sweep.search:
            notify("This search cannot add trials, but those that it has begun go on.")
        return sweep.search
    if not sweep.search:
        raise UsageError(f"This sweep cannot add trials. Leave {TRIALS} out.")
    if not isinstance(trials, int) or trials < 1:
        raise UsageError(f"{TRIALS} must be a count of trials, and not {trials}.")
    return replace(sweep.search, trials=trials)


def _checked(changes: dict[str, Any], jobs: dict[int, Job], trusted: bool) -> dict[str, Any]:
    """The changes with their proper types, once it is sure that every job may run."""
    for job in jobs.values():
        if is_own(job) and not changes:
            continue
        settings = checked(overridden(job.changed_config, changes), Settings)
        if settings.code and not (trusted or is_own(job)):
            names = ", ".join(map(repr, settings.code))
            raise UsageError(
                f"This sweep was made elsewhere, and would run {names}. If you trust that code, "
                "add --trust."
            )
        changes = {key: flattened(settings.as_data())[key] for key in changes}
    return changes


def _is_left(folder: SweepFolder, number: int, changes: dict[str, Any]) -> bool:
    run = read_status(folder.job(number).path)
    if run.state == "finished" and not changes.keys() & {"steps", "stop.minutes"}:
        return False
    done, steps = run.row.get("step", 0), changes.get("steps", run.config["steps"])
    if "stop.minutes" in changes and changes["stop.minutes"] != run.config["stop.minutes"]:
        return True
    if "auto" in (steps, run.config["steps"]):
        return run.state != "finished"
    if steps < min(done, run.config["steps"]):
        raise UsageError(f"steps={steps} is a job's total, and job {number} has done {done:,}.")
    return run.state != "finished" or steps > done


def _launcher(sweep: Sweep, typed: Sequence[str], trusted: bool) -> Launcher:
    composer = Composer(read_arguments([]))
    if sweep.launcher.environment and not (trusted or is_own(sweep)):
        names = ", ".join(map(repr, sweep.launcher.environment))
        raise UsageError(
            f"This sweep was made elsewhere, and would set {names}. Variables can make code run. "
            "If you trust them, add --trust."
        )
    if any(each.startswith("hydra/launcher=") for each in typed):
        chosen = Launcher.of(composer.compose(typed))
        return Launcher(chosen.settings, sweep.launcher.environment | chosen.environment)
    if not (trusted or is_own(sweep)):  # its settings can name classes and shell commands
        if sweep.launcher.kind != "basic":
            notify("This sweep's launcher was set up elsewhere, and is used only with --trust.")
        return Launcher.of(composer.compose(typed))
    sweep.launcher.check_installed()
    settings = {key.removeprefix("hydra.launcher."): v for key, v in as_values(typed).items()}
    known = sweep.launcher.settings
    for key in settings:
        if key.partition(".")[0] not in known:
            raise UsageError(f"The sweep's launcher has no {key}. hydra/launcher= picks another.")
    return Launcher(overridden(known, settings), sweep.launcher.environment)
