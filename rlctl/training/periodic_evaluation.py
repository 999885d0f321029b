"""Evaluation during training. It follows step counts, never the clock, so runs repeat."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from time import perf_counter
from typing import Any, ClassVar

from rlctl.acting.evaluator import Evaluator
from rlctl.acting.results import Evaluation
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import is_resizable
from rlctl.envs.surroundings import running_env_code
from rlctl.reports.display import OnProgress, ignore_progress
from rlctl.reports.intervals import mean_interval
from rlctl.storage.checkpoint import Mode, Progress, Snapshot
from rlctl.storage.metrics import by_policy
from rlctl.training.evaluation_env import evaluation_env
from rlctl.training.learner import Learner

TRAINING_STEPS_PER_EVALUATED = 20
MOST_EVALUATIONS = 10
WHILE_AWAITING_A_SCORE = 4, 100  # the same two under `stop.score`, so that the run ends soon after
CLEAR_GAIN = 0.01  # as a share of the return


def is_clearly_better(result: Evaluation, other: Evaluation) -> bool:
    """Whether the whole 95% interval of its gain on the same seeds lies above a small margin."""
    gains = [ours - theirs for ours, theirs in zip(result.returns, other.returns, strict=True)]
    return len(gains) > 1 and mean_interval(gains)[0] > CLEAR_GAIN * abs(other.mean_return)


class PeriodicEvaluation:
    counters: ClassVar[tuple[str, ...]] = ("last_step", "steps_spent", "last_cost")

    def __init__(
        self, learner: Learner, cores: int, mode: Mode, progress: OnProgress = ignore_progress
    ) -> None:
        """Under `eval.mode=auto`, `mode` stands until the first evaluation."""
        self.learner, self.settings, self.cores = learner, learner.settings.eval, cores
        self.mode = mode if self.settings.mode == "auto" else self.settings.mode
        self.evaluator: Evaluator | None = None
        self.last_step = self.steps_spent = self.last_cost = 0
        self.last_seconds = 0.0
        self.progress = progress
        self.pool: list[Snapshot] = []  # of earlier versions, where the game is competitive

    def is_due(self) -> bool:
        every, step, total = self.settings.every, self.learner.step, self.learner.expected_steps
        if every == 0 or step >= total:
            return every != 0
        if every != "auto":
            return step // every > self.last_step // every
        steps_per_evaluated, most = TRAINING_STEPS_PER_EVALUATED, MOST_EVALUATIONS
        if self.learner.settings.stop.score is not None:
            steps_per_evaluated, most = WHILE_AWAITING_A_SCORE
        length = self.learner.episode_means["episode_length"]
        if length is None or step - self.last_step < total / most:
            return False
        spent = (self.steps_spent + self._cost(length)) * self.slowness
        return spent * steps_per_evaluated <= step

    def _cost(self, episode_length: float) -> float:
        """The steps that the next evaluation is likely to take."""
        return max(self.last_cost, episode_length * self.settings.episodes)

    def time_needed(self) -> float:
        """The seconds to keep for the final evaluation. It may have to play in both modes."""
        learner = self.learner
        if self.settings.every == 0:
            return 0.0
        length = learner.episode_means["episode_length"] or learner.iteration * learner.horizon
        steps = self._cost(length * learner.findings.agents) * self.slowness
        return 2 * steps * learner.env_seconds / learner.step + self.last_seconds

    @cached_property
    def slowness(self) -> float:
        """How many of training's steps cost as much as one step of an episode that counts."""
        learner = self.learner
        if not learner.findings.is_simulator:
            return learner.envs.evaluation_slowness
        ratio = max(1, learner.envs.buffers.num_envs / self.settings.episodes)
        with running_env_code(learner.settings.env):
            is_small = learner.findings.arrangement != "alone" and is_resizable(
                learner.settings.env
            )
        return min(ratio, learner.envs.evaluation_slowness) if is_small else ratio

    @property
    def carried_metrics(self) -> dict[str, Any]:
        """The figures that every line of metrics carries over from the last evaluation."""
        return {}

    def evaluate(self) -> list[Evaluation]:
        """Plays in each mode that may be the better one. `record` takes in the results."""
        learner, started = self.learner, perf_counter()
        for model in learner.models.values():
            model.use_bfloat16(False)
        try:
            with learner.lending_env():
                return self._play()
        finally:
            self.last_seconds = perf_counter() - started
            for model in learner.models.values():
                model.use_bfloat16(learner.bfloat16)

    def _evaluator(self) -> Evaluator:
        if self.evaluator is None:
            learner, findings = self.learner, self.learner.findings
            if findings.is_simulator and findings.arrangement != "alone":
                findings = replace(findings, instance=None)  # that one is training's
            findings = learner.evaluation_findings or findings
            env, plan = evaluation_env(learner.settings), self._plan()
            self.evaluator = Evaluator(
                learner.models, env, findings, plan, learner.engine, self.cores, self.progress
            )
        return self.evaluator

    def _plan(self) -> EpisodePlan:
        return EpisodePlan(self.settings.seed, self.settings.episodes)

    def _play(self) -> list[Evaluation]:
        evaluator = self._evaluator()
        if self.settings.mode != "auto":
            return [evaluator.run(self.settings.mode)]
        greedy = evaluator.run("greedy")
        # Training episodes are sampled, so they tell for free whether sampling is worth a try.
        in_training = self.learner.episode_means["episode_return"]
        if self.mode == "sample" or (in_training is not None and in_training > greedy.mean_return):
            return [greedy, evaluator.run("sample")]
        return [greedy]

    def _conclude(self, results: Sequence[Evaluation]) -> Evaluation:
        """Chooses the mode, and returns the result to report."""
        first, last = results[0], results[-1]
        result = last if is_clearly_better(last, first) else first
        self.mode = result.mode
        return result

    def record(self, results: Sequence[Evaluation]) -> dict[str, Any]:
        """Draws the conclusions, books the cost, and returns the figures for the metrics."""
        learner, result = self.learner, self._conclude(results)
        ticks = sum(sum(each.lengths) for each in results)
        self.last_step, self.last_cost = learner.step, ticks * learner.findings.actions_per_tick
        self.steps_spent += self.last_cost
        figures = self.carried_metrics | {
            "eval_return": result.mean_return,
            "eval_length": fmean(result.lengths),
            "eval_episodes": len(result.returns),
            "eval_seed": result.seed,
            "eval_sampled": int(self.mode == "sample"),
        }
        figures |= {f"eval_info/{key}": mean for key, mean in result.info.items()}
        if len(learner.policies) == 1:
            return figures
        return figures | by_policy({k: {"eval_return": v} for k, v in result.policies.items()})

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.counters}

    def restore(self, saved: Progress) -> None:
        for name in self.counters:
            setattr(self, name, saved.evaluation[name])

    def close(self) -> None:
        if self.evaluator:
            self.evaluator.close()
