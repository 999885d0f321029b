"""The outer loop: collect, learn, evaluate, log, save."""

import shlex
from contextlib import ExitStack, closing, suppress
from time import perf_counter
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from rlctl.envs.backends.adapters import EVALUATION_CAP
from rlctl.envs.backends.single import SingleEnvs
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import RlctlError
from rlctl.nets.names import named_tensors, to_arrays
from rlctl.reports.display import Display
from rlctl.reports.trackers import TensorBoardLog
from rlctl.schema import NonNegative, Whole
from rlctl.storage import checkpoint, trust
from rlctl.storage.checkpoint import Checkpoint, Progress, Seconds
from rlctl.storage.env_files import source_digests
from rlctl.storage.folder import RunFolder
from rlctl.storage.metrics import MetricsLog, Row
from rlctl.storage.upgrades import VERSION
from rlctl.training.learner import Diverged, Learner
from rlctl.training.periodic_evaluation import PeriodicEvaluation
from rlctl.training.signals import Signals
from rlctl.training.summary import doubts, summarise

# The gap between saves doubles from the first to the longest, so an early kill loses little.
FIRST_SAVE_SECONDS, SECONDS_BETWEEN_SAVES = 5, 60


class Result(NamedTuple):
    folder: RunFolder
    row: Row  # the last line of metrics

    @property
    def score(self) -> float | None:
        """The final evaluation's return or, without one, that of the last training episodes."""
        score: float | None = self.row.get("eval_return", self.row.get("episode_return"))
        return score


class Trainer:
    def __init__(
        self, learner: Learner, display: Display, cores: int, weights: Checkpoint | None
    ) -> None:
        self.learner, self.display, self.cores = learner, display, cores
        self.settings = learner.settings
        self.config = self.settings.as_data()
        self.signature = trust.sign(self.config)
        self.sources = source_digests(self.settings.env)
        self.evaluation = PeriodicEvaluation(learner, cores, weights.mode if weights else "greedy")
        self.signals = Signals()
        self.finished_steps: list[int] = []
        self.resumed_at: int | None = None
        self.row: Row = {}
        self.logged = True  # the last iteration's row is evaluated and written
        self.whole = True  # no update is half done
        self.seconds = self.save_seconds = self.eval_seconds = 0.0
        self.said: set[str] = set()

    def restore(self, saved: Checkpoint, same_task: bool) -> None:
        learner, state = self.learner, saved.training
        inexact = learner.load_state_dict(saved.step, state.learner, same_task)
        # The learner takes these as they come, and a crafted one would fail only later.
        msgspec.convert([learner.iteration, learner.episodes.count], list[Whole])
        msgspec.convert([learner.collector.env_seconds, learner.update_seconds], list[NonNegative])
        self.evaluation.load_state_dict(state.evaluation)
        self.row, self.logged = state.row, state.logged
        self.seconds, self.save_seconds, self.eval_seconds = astuple(state.seconds)
        self.resumed_at, self.finished_steps = saved.step, list(state.finished_steps)
        if saved.config["steps"] <= saved.step < self.settings.steps:
            self.finished_steps.append(saved.step)
        if inexact:
            self.display.notice(f"This resume is not exact: {inexact}.")

    def run(self, folder: RunFolder) -> Result:
        learner, best = self.learner, folder.read_best()
        self.folder, self.best_score = folder, best.score if best else None
        with ExitStack() as stack:
            stack.enter_context(closing(self.evaluation))  # last, since an env's close can hang
            stack.enter_context(self.signals.caught())
            self.log = self._open_log(stack)
            self.tensorboard = None
            if self.settings.tensorboard:
                self.tensorboard = TensorBoardLog(self.folder.path, learner.step)
                stack.enter_context(closing(self.tensorboard))
            self.display.start(
                summarise(learner, self.folder.path, self.resumed_at), self.settings.steps
            )
            stack.enter_context(closing(self.display))
            self.started = perf_counter() - self.seconds
            try:
                while learner.step < self.settings.steps or not self.logged:
                    if self.logged:
                        self._iterate()
                    self._conclude()
            except BaseException as error:
                self._save_what_is_whole(diverged=isinstance(error, Diverged))
                raise
        return Result(self.folder, self.row)

    def _open_log(self, stack: ExitStack) -> MetricsLog:
        # A checkpoint comes first, so that any folder which holds a run can be resumed.
        self.saved_at, self.saved_step = self.seconds, self.learner.step
        self.folder.save(self._checkpoint(), self.settings.checkpoint.keep)
        self.folder.write_config(self.config)
        log = MetricsLog(self.folder.metrics, self.learner.iteration - (not self.logged))
        return stack.enter_context(closing(log))

    def _iterate(self) -> None:
        learner = self.learner
        with running_env_code(self.settings.env), self.signals.interruptible():
            learner.collect()
        self.whole = False
        figures = learner.learn()
        self.row = {"step": learner.step, "iteration": learner.iteration, "seconds": 0} | figures
        self.logged, self.whole = False, True

    def _conclude(self) -> None:
        evaluated = self.evaluation.is_due()
        if evaluated:
            self._evaluate()
        self.seconds = perf_counter() - self.started
        self.row |= {
            "seconds": self.seconds,
            "env_seconds": self.learner.collector.env_seconds,
            "update_seconds": self.learner.update_seconds,
            "eval_seconds": self.eval_seconds,
            "save_seconds": self.save_seconds,
        }
        self.log.write(self.row)
        if self.tensorboard:
            self.tensorboard.write(self.row)
        self.logged = True
        self.display.update(self.row)
        self._suggest_workers()
        for doubt in doubts(self.learner):
            self._say_once(doubt)
        score = self.row.get("eval_return")
        if score is not None and (self.best_score is None or score >= self.best_score):
            self.best_score = score
            self._save(best=True)
        if self._save_is_due():
            self._save()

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

    def _save_is_due(self) -> bool:
        every, step = self.settings.checkpoint.every, self.learner.step
        if step >= self.settings.steps:
            return True
        if every:
            return step // every > self.saved_step // every
        gap = min(SECONDS_BETWEEN_SAVES, max(FIRST_SAVE_SECONDS, self.saved_at))
        return self.seconds - self.saved_at >= gap

    def _save(self, *, best: bool = False) -> None:
        started = perf_counter()
        self.log.sync()  # no checkpoint may be ahead of the metrics
        if best:
            checkpoint.write(self.folder.best, self._checkpoint())
        else:
            self.folder.save(self._checkpoint(), self.settings.checkpoint.keep)
            self.saved_at, self.saved_step = self.seconds, self.learner.step
        self.save_seconds += perf_counter() - started

    def _save_what_is_whole(self, *, diverged: bool) -> None:
        self.seconds = perf_counter() - self.started  # as its parts do, it counts the dropped work
        if self.whole and not diverged:
            with suppress(RlctlError):  # the first error is the one to report
                self._save()
        command = shlex.join(["rlctl", "resume", str(self.folder.path)])
        # Ctrl-C also ends the tee behind a pipe, and rich exits when it finds that broken.
        with suppress(SystemExit, OSError):
            self.display.close()
        with suppress(SystemExit, OSError):
            self.display.notice(f"Saved up to step {self.saved_step:,}. To go on: {command}")

    def _checkpoint(self) -> Checkpoint:
        learner = self.learner
        return Checkpoint(
            version=VERSION,
            step=learner.step,
            config=self.config,
            signature=self.signature,
            spaces=learner.spaces,
            heads=learner.model.design,
            resolved=learner.resolved,
            sources=self.sources,
            model=to_arrays(named_tensors(learner.model)),
            mode=self.evaluation.mode,
            score=self.row.get("eval_return"),
            training=Progress(
                learner=learner.state_dict(),
                evaluation=self.evaluation.state_dict(),
                row=self.row,
                logged=self.logged,
                seconds=Seconds(self.seconds, self.save_seconds, self.eval_seconds),
                finished_steps=self.finished_steps,
            ),
        )

    def _suggest_workers(self) -> None:
        env, slow = self.settings.env, self.row["env_seconds"] > 0.6 * max(self.seconds, 10)
        idle_cores = env.workers == 0 and min(self.cores, env.num_envs) > 1
        in_one_process = self.learner.findings.arrangement == "together"
        if slow and idle_cores and in_one_process and isinstance(self.learner.envs, SingleEnvs):
            self._say_once(
                "The env takes most of the time. env.workers=auto would step it on all cores."
            )

    def _say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            self.display.notice(message)
