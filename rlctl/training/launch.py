"""Starts a new run, or goes on with a saved one."""

import shlex
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from rlctl.errors import UsageError
from rlctl.runs import checkpoint, trust
from rlctl.runs.checkpoint import Checkpoint, Damaged
from rlctl.runs.display import Display
from rlctl.runs.folder import RunFolder, default_stem, find_checkpoint, new_folder
from rlctl.runs.metrics import lines_up_to
from rlctl.schema import checked, flattened, overridden
from rlctl.training.learner import Learner
from rlctl.training.settings import Settings, resolve
from rlctl.training.trainer import Result, Trainer

# What the saved state is built around, and so cannot change on resuming.
FIXED = (
    "seed",
    "init_from",
    "network",
    "checkpoint.path",
    "env.num_envs",
    "env.backend",
    "env.streams",
    "env.atari_threads",
)


def train(settings: Settings, display: Display, cores: int) -> Result:
    """Every check comes before the folder is made."""
    path = Path(settings.checkpoint.path).expanduser() if settings.checkpoint.path else None
    if path:
        _refuse_taken(path)
    source = settings.init_from and Path(settings.init_from).expanduser()
    weights = find_checkpoint(source, False, display.notice)[1] if source else None
    with threadpool_limits(1, "blas"), closing(Learner(settings, cores, weights)) as learner:
        learner.begin()
        folder = RunFolder(path or new_folder(default_stem(settings.env.id)))
        with folder.locked():
            _refuse_taken(folder.path)
            return Trainer(learner, folder, display, cores).run()


def resume(
    path: Path, overrides: Mapping[str, Any], display: Display, cores: int, trusted: bool = False
) -> Result:
    with ExitStack() as stack:
        home = RunFolder(path) if path.is_dir() else RunFolder.around(path)
        if home and home.holds_run():
            stack.enter_context(home.locked())
        file, saved = find_checkpoint(path, False, display.notice)
        settings = _resumed_settings(saved, overrides, trusted)
        if saved.step >= settings.steps and saved.training["logged"]:
            more = shlex.join(["rlctl", "resume", str(path), f"steps={2 * saved.step}"])
            display.notice(f"This run is finished, at step {saved.step:,}. To extend it: {more}")
            return Result(home or RunFolder(path.parent), saved.training["row"])
        if settings.steps != saved.config["steps"]:
            display.notice(_schedule_change(saved, settings))

        stack.enter_context(threadpool_limits(1, "blas"))
        learner = stack.enter_context(closing(Learner(settings, cores, saved)))
        if learner.spaces.agents != saved.spaces.agents:
            raise UsageError("The number of agents cannot change on resuming. Use init_from.")
        folder = home
        newest = home and home.newest_sound(lambda _: None)
        if folder is None or (newest and newest[1].step > saved.step):
            folder = _fork(home, saved, settings)
            stack.enter_context(folder.locked())
            display.notice(f"Going on from {file} in a new folder, {folder.path}.")
        trainer = Trainer(learner, folder, display, cores)
        trainer.restore(saved)
        return trainer.run()


def _refuse_taken(path: Path) -> None:
    if RunFolder(path).holds_run():
        command = shlex.join(["rlctl", "resume", str(path)])
        raise UsageError(
            f"{path} already holds a run. Choose another checkpoint.path, or: {command}"
        )
    if any(each.is_file() for each in (path, *path.parents)):
        raise UsageError(f"checkpoint.path={path} must be a folder, but a file is in the way.")


def _resumed_settings(saved: Checkpoint, overrides: Mapping[str, Any], trusted: bool) -> Settings:
    config = overridden(saved.config, overrides)
    stored, wanted = checked(saved.config, Settings), checked(config, Settings)
    trust.check(saved, [name for name in wanted.code if name in stored.code], trusted)
    _refuse_changes(stored, wanted, (*FIXED, "algo.name"))
    settings = resolve(config)
    _refuse_changes(
        stored, settings, tuple(f"algo.{key}" for key in settings.algo_settings().fixed)
    )
    if "steps" in overrides and settings.steps < saved.step and settings.steps != stored.steps:
        raise UsageError(f"steps={settings.steps} is the run's total, and {saved.step:,} are done.")
    if settings.device != "cpu" and "device" not in overrides and not torch.cuda.is_available():
        return replace(settings, device="auto")  # a GPU's run goes on where there is none
    return settings


def _refuse_changes(stored: Settings, wanted: Settings, fixed: tuple[str, ...]) -> None:
    old, new = flattened(stored.as_data()), flattened(wanted.as_data())
    for key in new | old:
        if old.get(key) != new.get(key) and f"{key}.".startswith(tuple(f"{f}." for f in fixed)):
            raise UsageError(
                f"{key} cannot change on resuming: the run has {key}={old.get(key)}. Start a new "
                "run with rlctl train; init_from=PATH keeps the weights where they fit."
            )


def _schedule_change(saved: Checkpoint, settings: Settings) -> str:
    algo, before = settings.algo_settings(), saved.config["steps"]
    changes = [
        f"algo.{name} goes from {start * schedule.factor(saved.step, before):.3g} to "
        f"{start * schedule.factor(saved.step, settings.steps):.3g}"
        for name, schedule in algo.schedule.items()
        if (start := getattr(algo, name))
        and schedule.steps is None
        and schedule.shape != "constant"
    ]
    now = f": {', '.join(changes)}" if changes else ""
    return f"Schedules now span {settings.steps:,} steps in place of {before:,}{now}."


def _fork(home: RunFolder | None, saved: Checkpoint, settings: Settings) -> RunFolder:
    """A new folder with the history up to `saved`, which leaves the later history alone."""
    if home is None:
        return RunFolder(new_folder(default_stem(settings.env.id)))
    origin = home.path.resolve()
    fork = RunFolder(new_folder(origin.with_name(f"{origin.name}-from-{saved.step}")))
    with suppress(FileNotFoundError):
        iterations = saved.training["learner"]["iteration"]
        fork.metrics.write_bytes(b"".join(lines_up_to(home.metrics, iterations)))
    with suppress(FileNotFoundError, Damaged):
        if checkpoint.read(home.best).step <= saved.step:
            fork.checkpoints.mkdir()
            shutil.copy(home.best, fork.best)
    return fork
