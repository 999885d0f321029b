"""Starts a new run, or goes on with a saved one."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from rlctl.envs.factory import Factory
from rlctl.errors import UsageError
from rlctl.reports.display import Display
from rlctl.storage import variables
from rlctl.storage.checkpoint import Checkpoint, restoring
from rlctl.storage.env_files import describe_edits
from rlctl.storage.folder import RunFolder, default_stem, find_checkpoint, new_folder
from rlctl.training import changes
from rlctl.training.learner import Learner
from rlctl.training.settings import Settings
from rlctl.training.trainer import Callback, Result, Trainer, resume_hint


def train(
    settings: Settings,
    display: Display,
    cores: int,
    callback: Callback | None = None,
    launched: float | None = None,
) -> Result:
    """Trains a new run. Every check comes before its folder is made."""
    launched = launched or perf_counter()
    path = Path(settings.checkpoint.path).expanduser() if settings.checkpoint.path else None
    if path:
        RunFolder(path).check_free()
    weights = None
    if settings.init_from:
        _, weights = find_checkpoint(Path(settings.init_from).expanduser(), False, display.notice)
        changes.check_same_network(weights, settings)
    with (
        threadpool_limits(1, "blas"),
        closing(Learner(settings, cores, weights, notify=display.notice)) as learner,
    ):
        if settings.demos:
            with closing(display):
                learner.imitate(display.progress)
        learner.begin()
        folder = RunFolder(path or new_folder(default_stem(settings.env.id)))
        with folder.locked():
            folder.check_free()
            variables.save(folder.path)
            return Trainer(learner, display, cores, weights, launched).run(folder, callback)


def resume(
    path: Path,
    overrides: Mapping[str, Any],
    display: Display,
    cores: int,
    trusted: bool = False,
    factory: Factory | None = None,
    callback: Callback | None = None,
) -> Result:
    """Goes on with a saved run. Every check comes before anything is written."""
    launched = perf_counter()
    with ExitStack() as lock, ExitStack() as stack:
        stack.enter_context(variables.restored(path, trusted))
        home = RunFolder(path) if path.is_dir() else RunFolder.around(path)
        if home and home.holds_run():
            lock.enter_context(home.locked())
        file, saved = find_checkpoint(path, False, display.notice)
        settings = changes.resumed_settings(saved, overrides, trusted).with_factory(factory)
        if changes.is_finished(saved, settings, overrides):
            more = resume_hint(path, settings.env, changes.extension(saved, settings))
            display.notice(f"This run is finished, at step {saved.step:,}. To extend it: {more}")
            return Result(home or RunFolder(path), saved.training.row, file, settings.measure)

        new_task = ", ".join(changes.of_task(saved, settings))
        stack.enter_context(threadpool_limits(1, "blas"))
        learner = stack.enter_context(closing(_rebuilt(saved, settings, cores, new_task, display)))
        trainer = Trainer(learner, display, cores, saved, launched)
        edits = describe_edits(saved, settings.env) or describe_edits(
            saved, settings.evaluation_env
        )
        if new_task or edits:  # the earlier versions were rated at another game
            saved = replace(saved, training=replace(saved.training, pool=()))
        if saved.training.replay and (edits or changes.of_task(saved, settings, changes.DYNAMICS)):
            saved = replace(saved, training=replace(saved.training, replay={}))
            display.notice("With another env, the replay store starts empty.")
        with restoring(file):
            same_task = not changes.differing(saved, settings, changes.ENV_ARGUMENTS)
            trainer.restore(saved, same_task, home)
        if changes.differing(saved, settings, changes.EPISODE_LENGTHS):
            for policy in learner.policies.values():
                policy.episodes.forget_task()
        if settings.budget != saved.config["steps"] and not saved.config["stop"]["minutes"]:
            algo = next(iter(learner.policies.values())).algorithm.settings
            display.notice(changes.describe_schedules(saved, algo, settings.budget))

        if home and home.holds_run() and not home.has_sound_after(saved.step):
            folder = home
            folder.set_aside_damaged(after=saved.step)
        else:
            stem = default_stem(settings.env.id)
            folder = home.fork(saved.step) if home else RunFolder(new_folder(stem))
            lock.close()  # the original is free to go on, or to be forked again
            lock.enter_context(folder.locked())
            display.notice(f"Going on from {file} in a new folder, {folder.path}.")
        if edits:
            display.notice(edits)
        if (new_task or edits) and folder.best.exists():
            kept = folder.best.replace(folder.best.with_stem(f"best-until-{saved.step}"))
            display.notice(
                f"With another {new_task or 'env'}, earlier scores are not comparable. "
                f"The best checkpoint so far is kept as {kept}."
            )
        variables.save(folder.path)
        return trainer.run(folder, callback)


def _rebuilt(
    saved: Checkpoint, settings: Settings, cores: int, new_task: str, display: Display
) -> Learner:
    try:
        learner = Learner(settings, cores, saved, resumes=True, notify=display.notice)
        agents = [policy.spaces.agents for policy in saved.policies.values()]
        if [spaces.agents for spaces in learner.findings.policies] != agents:
            learner.close()
            raise UsageError("The number of agents cannot change. init_from can keep the weights.")
    except UsageError as error:
        cause = f" with this {new_task}" if new_task else ""
        raise UsageError(f"Cannot resume{cause}. {error}") from None
    return learner
