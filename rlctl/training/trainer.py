"""The outer loop: collect, learn, evaluate, log, save."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from rlctl.envs.episode_plan import EVALUATION_CAP
from rlctl.envs.factory import is_importable
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import RlctlError
from rlctl.reports.display import Display
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint, Progress, Seconds
from rlctl.storage.env_files import source_digests
from rlctl.storage.folder import RunFolder
from rlctl.storage.metrics import Row, score_of
from rlctl.storage.upgrades import VERSION
from rlctl.training.learner import Learner
from rlctl.training.periodic_evaluation import PeriodicEvaluation
from rlctl.training.periodic_rating import PeriodicRating
from rlctl.training.policy_learner import Diverged
from rlctl.training.run_files import RunFiles
from rlctl.training.signals import Signals
from rlctl.training.summary import doubts, summarise

# Gets each line of metrics. If it returns True, the run saves and ends as finished.
Callback = Callable[[Row], object]


class Result(NamedTuple):
    folder: RunFolder
    row: Row  # the last iteration's metrics
    checkpoint: Path  # the last one

    @property
    def score(self) -> float | None:
        return score_of(self.row)


class Trainer:
    def __init__(
        self, learner: Learner, display: Display, cores: int, weights: Checkpoint | None
    ) -> None:
        self.learner, self.display = learner, display
        self.settings = learner.settings
        self.config = self.settings.as_data()
        self.signature = trust.sign(self.config)
        self.sources = source_digests(self.settings.env)
        kind = PeriodicRating if learner.competitive else PeriodicEvaluation
        self.evaluation = kind(learner, cores, weights.mode if weights else "greedy")
        self.signals = Signals()
        self.finished_steps: list[int] = []
        self.ended_early = False
        self.resumed_at: int | None = None
        self.row: Row = {}
        self.logged = True  # the last iteration's row is evaluated and written
        self.whole = True  # no update is half done
        self.seconds = self.save_seconds = self.eval_seconds = 0.0
        self.started = 0.0  # by the clock, as if the run had never been stopped
        self.said: set[str] = set()

    def restore(self, saved: Checkpoint, same_task: bool) -> None:
        learner, state = self.learner, saved.training
        inexact = learner.load_state_dict(saved.step, state.learner, same_task)
        self.evaluation.restore(state)
        self.row, self.logged = state.row, state.logged
        self.seconds, self.save_seconds, self.eval_seconds = astuple(state.seconds)
        self.resumed_at, self.finished_steps = saved.step, list(state.finished_steps)
        if saved.config["steps"] <= saved.step < self.settings.budget:
            self.finished_steps.append(saved.step)
        if inexact:
            self.display.notice(f"This resume is not exact: {inexact}.")

    def run(self, folder: RunFolder, callback: Callback | None = None) -> Result:
        learner, steps = self.learner, self.settings.budget
        with ExitStack() as stack:
            stack.enter_context(closing(self.evaluation))  # last, since an env's close can hang
            stack.enter_context(self.signals.caught())
            rows = learner.iteration if self.logged else learner.iteration - 1
            files = RunFiles(folder, self.settings, self._checkpoint(), rows)
            stack.enter_context(closing(files))
            self.display.start(summarise(learner, folder.path, self.resumed_at), steps)
            stack.enter_context(closing(self.display))
            self.started = perf_counter() - self.seconds
            try:
                while learner.step < steps or not self.logged:
                    if self.logged:
                        self._iterate()
                    self._conclude(files)
                    if callback and _is_true(callback(dict(self.row))) and learner.step < steps:
                        self._finish_early(files)
                        break
            except BaseException as error:
                self._save_what_is_whole(files, diverged=isinstance(error, Diverged))
                raise
        return Result(folder, self.row, folder.step_file(learner.step))

    def _iterate(self) -> None:
        learner = self.learner
        with running_env_code(self.settings.env), self.signals.interruptible():
            learner.collect()
        self.whole = False
        figures = learner.learn() | self.evaluation.standing
        self.row = {"step": learner.step, "iteration": learner.iteration, "seconds": 0} | figures
        self.logged, self.whole = False, True

    def _conclude(self, files: RunFiles) -> None:
        """Evaluates, logs and saves the iteration, as far as each is due."""
        learner = self.learner
        if self.evaluation.is_due():
            self._evaluate()
        self.seconds = perf_counter() - self.started
        self.row |= {
            "seconds": self.seconds,
            "env_seconds": learner.env_seconds,
            "update_seconds": learner.update_seconds,
            "eval_seconds": self.eval_seconds,
            "save_seconds": self.save_seconds,
        }
        files.log(self.row)
        self.logged = True
        self.display.update(self.row)
        for notice in (*learner.envs.notices, *doubts(learner)):
            self._say_once(notice)
        if files.is_best(self._evaluated_score):
            self._save(files.save_best)
        if learner.step >= self.settings.budget or files.save_is_due(learner.step, self.seconds):
            self._save(files.save)

    def _finish_early(self, files: RunFiles) -> None:
        """Ends the run here. Its final evaluation counts for the best, but is not logged."""
        if self.settings.eval.every and "eval_return" not in self.row:
            self._evaluate()
        self.seconds = perf_counter() - self.started
        self.finished_steps.append(self.learner.step)
        self.ended_early = True
        if files.is_best(self._evaluated_score):
            self._save(files.save_best)
        self._save(files.save)
        files.folder.mark_finished(self.learner.step)

    def _evaluate(self) -> None:
        started = perf_counter()
        mode = self.evaluation.mode
        try:
            with running_env_code(self.settings.env), self.signals.interruptible():
                results = self.evaluation.evaluate()
        finally:
            self.eval_seconds += perf_counter() - started
        self.row |= self.evaluation.count(results)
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
        """The score of an evaluation at this very step, if there was one."""
        return score_of(self.row) if "eval_return" in self.row else None

    def _save(self, write: Callable[[Checkpoint], None]) -> None:
        started = perf_counter()
        write(self._checkpoint())
        self.save_seconds += perf_counter() - started

    def _save_what_is_whole(self, files: RunFiles, *, diverged: bool) -> None:
        self.seconds = perf_counter() - self.started  # as its parts do, it counts the dropped work
        if self.whole and not diverged:
            with suppress(RlctlError):  # the first error is the one to report
                self._save(files.save)
        hint = resume_hint(files.folder.path, self.settings.env)
        # Ctrl-C also ends the tee behind a pipe, and rich exits when it finds that broken.
        with suppress(SystemExit, OSError):
            self.display.close()
        with suppress(SystemExit, OSError):
            self.display.notice(f"Saved up to step {files.saved_step:,}. To go on: {hint}")

    def _checkpoint(self) -> Checkpoint:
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
            ),
        )

    def _say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            self.display.notice(message)


def resume_hint(path: Path, env: EnvSettings, steps: int | None = None) -> str:
    """How to go on with a run: in Python if its env has no name, and else from the shell."""
    if not is_importable(env.id):
        overrides = f', overrides={{"steps": {steps}}}' if steps else ""
        return f"rlctl.resume({str(path)!r}, env=...{overrides})"
    return shlex.join(["rlctl", "resume", str(path), *([f"steps={steps}"] if steps else [])])


def _is_true(value: object) -> bool:
    """Whether a callback asked to stop. One that happens to return a count or a list did not."""
    return isinstance(value, bool | np.bool_) and bool(value)
