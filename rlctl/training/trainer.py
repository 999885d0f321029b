"""The outer loop: collect, learn, evaluate, log, save."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from rlctl.console import command
from rlctl.envs.episode_plan import EVALUATION_CAP
from rlctl.envs.factory import is_importable
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import RlctlError, UsageError
from rlctl.reports.display import Display
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint, Progress, Seconds
from rlctl.storage.env_files import source_digests
from rlctl.storage.folder import RunFolder
from rlctl.storage.measure import Measure
from rlctl.storage.metrics import Row
from rlctl.storage.upgrades import VERSION
from rlctl.training.deadline import steps_within
from rlctl.training.learner import Learner
from rlctl.training.periodic_evaluation import PeriodicEvaluation
from rlctl.training.periodic_rating import PeriodicRating
from rlctl.training.policy_learner import Diverged
from rlctl.training.replay_files import ReplayFiles
from rlctl.training.run_files import RunFiles
from rlctl.training.signals import Signals
from rlctl.training.summary import env_warnings, summarise

# Gets each line of metrics. If it returns True, the run saves and ends as finished.
Callback = Callable[[Row], object]
EPISODES_BEFORE_DOUBT = 30


class Result(NamedTuple):
    folder: RunFolder
    row: Row  # the last iteration's metrics
    checkpoint: Path  # the last one
    measure: Measure

    @property
    def score(self) -> float | None:
        return self.measure.score(self.row)


class Trainer:
    def __init__(
        self,
        learner: Learner,
        display: Display,
        cores: int,
        weights: Checkpoint | None,
        launched: float,
    ) -> None:
        """`launched` is when the work began, by `perf_counter`."""
        self.learner, self.display = learner, display
        self.settings, self.measure = learner.settings, learner.settings.measure
        self.config = self.settings.as_data()
        self.signature = trust.sign(self.config)
        self.sources = source_digests(self.settings.env) | source_digests(
            self.settings.evaluation_env
        )
        kind = PeriodicRating if learner.competitive else PeriodicEvaluation
        self.evaluation = kind(
            learner, cores, weights.mode if weights else "greedy", display.progress
        )
        self.replay_files = ReplayFiles(learner)
        self.signals = Signals()
        self.finished_steps: list[int] = []
        self.ended_early = False
        self.resumed_at: int | None = None
        self.row: Row = {}
        self.logged = True  # the last iteration's row is evaluated and written
        self.between_updates = True  # no update is half done
        self.seconds = self.save_seconds = self.eval_seconds = 0.0
        self.started = 0.0  # by the clock, as if the run had never been stopped
        self.start_up_seconds, self.iteration_seconds = perf_counter() - launched, 0.0
        self.has_seen_metric = False
        self.said: set[str] = set()

    def restore(self, saved: Checkpoint, same_task: bool, home: RunFolder | None) -> None:
        """`home` is the run folder that the checkpoint lies in, if any."""
        learner, state = self.learner, saved.training
        reasons = [
            learner.load_state_dict(saved.step, state.learner, same_task),
            self.replay_files.restore(state.replay, home.replay if home else None),
        ]
        self.evaluation.restore(state)
        self.row, self.logged = state.row, state.logged
        self.seconds, self.save_seconds, self.eval_seconds = astuple(state.seconds)
        self.resumed_at, self.finished_steps = saved.step, list(state.finished_steps)
        if saved.config["steps"] <= saved.step < self.settings.budget:
            self.finished_steps.append(saved.step)
        if inexact := "; ".join(filter(None, reasons)):
            self.display.notice(f"This resume is not exact: {inexact}.")

    def run(self, folder: RunFolder, callback: Callback | None = None) -> Result:
        learner, steps = self.learner, self.settings.budget
        with ExitStack() as stack:
            stack.enter_context(closing(self.evaluation))  # last, since an env's close can hang
            stack.enter_context(self.signals.caught())
            rows = learner.iteration if self.logged else learner.iteration - 1
            first = self._checkpoint(folder)
            files = RunFiles(folder, self.settings, first, rows, self.display.notice)
            stack.enter_context(closing(files))
            self.display.start(
                summarise(learner, folder.path, self.resumed_at), steps, self.measure
            )
            stack.enter_context(closing(self.display))
            self.started = perf_counter() - self.seconds
            self._follow_clock()
            try:
                while learner.step < steps or not self.logged:
                    if self.logged:
                        self._iterate()
                    self._conclude(files)
                    must_end = self._is_called_off(callback) or self._has_met_stop()
                    if must_end and learner.step < steps:
                        self._finish_early(files)
                        break
            except BaseException as error:
                self._save_what_is_whole(files, diverged=isinstance(error, Diverged))
                raise
        return Result(folder, self.row, folder.step_file(learner.step), self.measure)

    def _iterate(self) -> None:
        learner, started = self.learner, perf_counter()
        with running_env_code(self.settings.env), self.signals.interruptible():
            learner.collect(self.display.progress)
        self.between_updates = False
        figures = learner.learn() | self.evaluation.carried_metrics
        self.row = {"step": learner.step, "iteration": learner.iteration, "seconds": 0} | figures
        self.logged, self.between_updates = False, True
        self.iteration_seconds = perf_counter() - started

    def _conclude(self, files: RunFiles) -> None:
        """Evaluates, logs and saves the iteration, as far as each is due."""
        learner = self.learner
        self._follow_clock()
        if self.evaluation.is_due():
            self._evaluate()
            self._follow_clock()
        self.seconds = perf_counter() - self.started
        self.row |= {
            "seconds": self.seconds,
            "env_seconds": learner.env_seconds,
            "update_seconds": learner.update_seconds,
            "eval_seconds": self.eval_seconds,
            "save_seconds": self.save_seconds,
        }
        self._check_metric()
        files.log(self.row)
        self.logged = True
        self.display.update(self.row)
        for notice in (*learner.envs.notices, *env_warnings(learner)):
            self._say_once(notice)
        if files.is_best(self._evaluated_score):
            self._save(files, as_best=True)
        if learner.step >= self.settings.budget or files.save_is_due(learner.step, self.seconds):
            self._save(files)

    def _follow_clock(self) -> None:
        learner, minutes = self.learner, self.settings.stop.minutes
        if minutes and learner.step:
            aside = self.start_up_seconds + self.iteration_seconds + self.evaluation.time_needed()
            steps = steps_within(minutes, learner.step, perf_counter() - self.started, aside)
            learner.expected_steps = min(self.settings.budget, steps)
            self.display.expect(max(learner.step, learner.expected_steps))

    def _has_met_stop(self) -> bool:
        score, wanted = self._evaluated_score, self.settings.stop.score
        has_score = score is not None and wanted is not None and score >= wanted
        return has_score or self.learner.step >= self.learner.expected_steps

    def _check_metric(self) -> None:
        """Refuses an `eval.metric` that has never been seen, as soon as it should have been."""
        row, measure = self.row, self.measure
        self.has_seen_metric |= measure.score(row) is not None or measure.metric == "return"
        is_like_evaluation = not self.settings.eval.env and len(self.learner.policies) == 1
        has_episodes = is_like_evaluation and row["episodes"] >= EPISODES_BEFORE_DOUBT
        is_overdue = "eval_return" in row or (has_episodes and "eval_" not in measure.metric)
        if is_overdue and not self.has_seen_metric:
            raise UsageError(f"eval.metric={measure.metric} is not logged. {measure.advice(row)}")

    def _is_called_off(self, callback: Callback | None) -> bool:
        """Shows the callback the latest row, and returns whether it asks to end the run."""
        is_called_off = callback is not None and _is_true(callback(dict(self.row)))
        if is_called_off and self.learner.iteration == 1:
            self.display.notice(
                "The callback returned True, which ends the run. Unlike in Stable-Baselines3, "
                "return False or nothing to go on."
            )
        return is_called_off

    def _finish_early(self, files: RunFiles) -> None:
        """Ends the run here. The last row is logged already, so `finished` gets the evaluation."""
        if self.settings.eval.every and "eval_return" not in self.row:
            self._evaluate()
        self.seconds = perf_counter() - self.started
        self.finished_steps.append(self.learner.step)
        self.ended_early = True
        if files.is_best(self._evaluated_score):
            self._save(files, as_best=True)
        self._save(files)
        files.folder.mark_finished(self.row)

    def _evaluate(self) -> None:
        started = perf_counter()
        mode = self.evaluation.mode
        try:
            with running_env_code(self.settings.env), self.signals.interruptible():
                results = self.evaluation.evaluate()
        finally:
            self.eval_seconds += perf_counter() - started
        self.row |= self.evaluation.record(results)
        if self.evaluation.mode != mode and self.evaluation.mode == "sample":
            self._say_once(
                "Sampled actions play clearly better than greedy ones. While that holds, "
                "evaluations, checkpoints and exports sample. eval.mode=greedy turns that off."
            )
        if any(result.cut for result in results):
            self._say_once(
                f"Evaluation cuts episodes at {EVALUATION_CAP:,} steps. "
                "env.max_steps sets another limit."
            )

    @property
    def _evaluated_score(self) -> float | None:
        return self.measure.evaluated(self.row)

    def _save(self, files: RunFiles, *, as_best: bool = False) -> None:
        started, write = perf_counter(), files.save_best if as_best else files.save
        write(self._checkpoint(files.folder))
        self.save_seconds += perf_counter() - started

    def _save_what_is_whole(self, files: RunFiles, *, diverged: bool) -> None:
        self.seconds = perf_counter() - self.started  # as its parts do, it counts the dropped work
        if self.between_updates and not diverged:
            with suppress(RlctlError):  # the first error is the one to report
                self._save(files)
        hint = resume_hint(files.folder.path, self.settings.env)
        # Ctrl-C also ends the tee behind a pipe, and rich exits when it finds that broken.
        with suppress(SystemExit, OSError):
            self.display.close()
        with suppress(SystemExit, OSError):
            self.display.notice(f"Saved up to step {files.saved_step:,}. To go on: {hint}")

    def _checkpoint(self, folder: RunFolder) -> Checkpoint:
        """The present state. The replay stores that it names are written into `folder`."""
        learner = self.learner
        return Checkpoint(
            version=VERSION,
            step=learner.step,
            config=self.config,
            signature=self.signature,
            policies={name: policy.as_saved() for name, policy in learner.policies.items()},
            resolved=learner.resolved,
            sources=self.sources,
            mode=self.evaluation.mode,
            score=self._evaluated_score,
            training=Progress(
                learner=learner.state_dict(),
                evaluation=self.evaluation.state_dict(),
                row=self.row,
                logged=self.logged,
                seconds=Seconds(self.seconds, self.save_seconds, self.eval_seconds),
                finished_steps=self.finished_steps,
                ended_early=self.ended_early,
                pool=tuple(self.evaluation.pool),
                replay=self.replay_files.save(folder.replay),
            ),
        )

    def _say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            self.display.notice(message)


def resume_hint(path: Path, env: EnvSettings, changes: Mapping[str, float] = {}) -> str:
    """How to go on with a run: in Python if its env has no name, and else from the shell."""
    if not is_importable(env.id):
        overrides = f", overrides={json.dumps(changes)}" if changes else ""
        return f"rlctl.resume({str(path)!r}, env=...{overrides})"
    return command("resume", path, *(f"{key}={value}" for key, value in changes.items()))


def _is_true(value: object) -> bool:
    """Whether a callback asked to stop. One that happens to return a count or a list did not."""
    return isinstance(value, bool | np.bool_) and bool(value)
