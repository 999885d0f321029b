"""Evaluation during training. It follows step counts, never the clock, so runs repeat."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlctl.acting.evaluator import Evaluation, Evaluator
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import is_resizable
from rlctl.envs.surroundings import running_env_code
from rlctl.reports.intervals import mean_interval
from rlctl.storage.checkpoint import Mode
from rlctl.training.learner import Learner

TRAINING_STEPS_PER_EVALUATED = 20
MOST_EVALUATIONS = 10
CLEAR_GAIN = 0.01  # as a share of the return


def is_clearly_better(result: Evaluation, other: Evaluation) -> bool:
    """Whether the whole 95% interval of its gain on the same seeds lies above a small margin."""
    gains = [ours - theirs for ours, theirs in zip(result.returns, other.returns, strict=True)]
    return len(gains) > 1 and mean_interval(gains)[0] > CLEAR_GAIN * abs(other.mean_return)


class PeriodicEvaluation:
    def __init__(self, learner: Learner, cores: int, mode: Mode) -> None:
        """Under `eval.mode=auto`, `mode` stands until the first evaluation."""
        self.learner, self.settings, self.cores = learner, learner.settings.eval, cores
        self.mode = mode if self.settings.mode == "auto" else self.settings.mode
        self.evaluator: Evaluator | None = None
        self.last_step = self.steps_spent = self.last_cost = 0

    def is_due(self) -> bool:
        every, step, total = self.settings.every, self.learner.step, self.learner.settings.budget
        if every == 0 or step >= total:
            return every != 0
        if every != "auto":
            return step // every > self.last_step // every
        length = self.learner.episodes.means["episode_length"]
        if length is None or step - self.last_step < total / MOST_EVALUATIONS:
            return False
        cost = max(self.last_cost, length * self.settings.episodes)
        spent = (self.steps_spent + cost) * self.slowness
        return bool(spent * TRAINING_STEPS_PER_EVALUATED <= step)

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

    def evaluate(self) -> list[Evaluation]:
        """Plays in each mode that may be the better one. It changes nothing that is saved."""
        learner = self.learner
        learner.model.use_bfloat16(False)
        try:
            with learner.lending_env():
                return self._play()
        finally:
            learner.model.use_bfloat16(learner.bfloat16)

    def _play(self) -> list[Evaluation]:
        learner = self.learner
        plan = EpisodePlan(self.settings.seed, self.settings.episodes)
        findings = learner.findings
        if findings.is_simulator and findings.arrangement != "alone":
            findings = replace(findings, instance=None)  # that one is training's
        self.evaluator = self.evaluator or Evaluator(
            learner.model, learner.settings.env, findings, plan, learner.engine, self.cores
        )
        if self.settings.mode != "auto":
            return [self.evaluator.run(self.settings.mode)]
        greedy = self.evaluator.run("greedy")
        # Training episodes are sampled, so they tell for free whether sampling is worth a try.
        in_training = learner.episodes.means["episode_return"]
        if self.mode == "sample" or (in_training is not None and in_training > greedy.mean_return):
            return [greedy, self.evaluator.run("sample")]
        return [greedy]

    def count(self, results: list[Evaluation]) -> dict[str, Any]:
        """Chooses the mode, books the cost, and returns the figures for the metrics."""
        first, last = results[0], results[-1]
        result = last if is_clearly_better(last, first) else first
        self.mode, self.last_step = result.mode, self.learner.step
        self.last_cost = sum(sum(each.lengths) for each in results) * self.learner.spaces.agents
        self.steps_spent += self.last_cost
        return {
            "eval_return": result.mean_return,
            "eval_episodes": len(result.returns),
            "eval_seed": result.seed,
            "eval_sampled": int(result.mode == "sample"),
        }

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("last_step", "steps_spent", "last_cost")}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name])

    def close(self) -> None:
        if self.evaluator:
            self.evaluator.close()
