"""Evaluation during training. It follows step counts, never the clock, so runs repeat."""

from collections.abc import Mapping
from typing import Any

from rlctl.deploy.evaluation import Evaluation, Evaluator
from rlctl.envs.games import Plan
from rlctl.envs.vector import GymnasiumEnvs
from rlctl.training.learner import Learner

TRAINING_STEPS_PER_EVALUATED = 20
MOST_EVALUATIONS = 10


class Monitor:
    def __init__(self, learner: Learner, cores: int) -> None:
        self.learner, self.settings, self.cores = learner, learner.settings.eval, cores
        self.evaluator: Evaluator | None = None
        self.last_step = self.steps_spent = self.last_cost = 0

    def is_due(self) -> bool:
        every, step, total = self.settings.every, self.learner.step, self.learner.settings.steps
        if every == 0 or step >= total:
            return every != 0
        if every != "auto":
            return step // every > self.last_step // every
        length = self.learner.episodes.means["episode_length"]
        if length is None or step - self.last_step < total / MOST_EVALUATIONS:
            return False
        cost = max(self.last_cost, length * self.settings.episodes)
        # Threaded back ends train many times faster than Gymnasium evaluates.
        slowness = 1 if isinstance(self.learner.envs, GymnasiumEnvs) else 8
        return bool((self.steps_spent + cost) * TRAINING_STEPS_PER_EVALUATED * slowness <= step)

    def evaluate(self) -> Evaluation:
        learner = self.learner
        learner.model.use_bfloat16(False)
        try:
            self.evaluator = self.evaluator or Evaluator(
                learner.model,
                learner.settings.env,
                learner.spaces,
                Plan(self.settings.seed, self.settings.episodes),
                learner.engine,
                cores=self.cores,
            )
            return self.evaluator.run()
        finally:
            learner.model.use_bfloat16(learner.bfloat16)

    def count(self, result: Evaluation) -> dict[str, Any]:
        """Books an evaluation's cost, and returns its figures for the metrics."""
        self.last_step = self.learner.step
        self.last_cost = sum(result.lengths) * self.learner.spaces.agents
        self.steps_spent += self.last_cost
        return {
            "eval_return": result.mean_return,
            "eval_episodes": len(result.returns),
            "eval_seed": result.seed,
        }

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("last_step", "steps_spent", "last_cost")}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name])

    def close(self) -> None:
        if self.evaluator:
            self.evaluator.close()
