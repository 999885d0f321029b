"""One policy's part of a run: its model, rollout and algorithm, and what it has seen."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch

from rlctl.acting.collector import Collector
from rlctl.algos.registry import find_algorithm
from rlctl.algos.rollout import Rollout, acted
from rlctl.engine import Engine
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.errors import RlctlError
from rlctl.exploration.bonus import Bonus
from rlctl.nets.names import named_tensors, to_arrays
from rlctl.reports.display import OnProgress
from rlctl.schema import Whole
from rlctl.storage.checkpoint import SavedPolicy
from rlctl.training import rules
from rlctl.training.building import Built
from rlctl.training.demonstrations import Demonstration
from rlctl.training.diagnosis import Diagnosis
from rlctl.training.episodes import EpisodeWindow
from rlctl.training.imitation import Imitation
from rlctl.training.normalising import ObservationStatistics
from rlctl.training.rewards import GAP, RewardLimiter
from rlctl.training.settings import Settings


class PolicyLearner:
    def __init__(
        self,
        settings: Settings,
        built: Built,
        rollout: Rollout,
        envs: EnvBatch,
        engine: Engine,
        notify: Callable[[str], None],
    ) -> None:
        self.settings, self.engine, self.notify = settings, engine, notify
        self.model, self.rollout, self.resolved = built.model, rollout, built.resolved
        self.spaces = self.model.spaces
        self.updates = 0  # the iterations in which it has acted
        self.episodes = EpisodeWindow()
        self.diagnosis = Diagnosis(self.model, rollout, self.episodes, len(envs.policies))
        self.prefix = f"The policy {self.spaces.policy}: " if len(envs.policies) > 1 else ""
        self.reward_limiter = RewardLimiter(len(settings.env.all_streams))
        self.has_limited_rewards = False
        self.gamma: float | None = None
        self.scheduled: dict[str, float] = {}

        is_unproven = ":" in settings.algo_name and engine.check == "off"
        for_algorithm = replace(engine, check="start") if is_unproven else engine
        with self._updating():
            kind = find_algorithm(settings.algo_name)
            self.algorithm = kind(built.algo, self.model, rollout, for_algorithm)
        if built.is_new:
            self.algorithm.start_policy()
        self.statistics = ObservationStatistics(self.model.inputs, rollout, engine)
        self.bonus = Bonus(self.model, rollout, engine)
        self.totals = torch.zeros(2, dtype=torch.float64, device=engine.device)
        self.take_totals = engine.capture(self._take_totals)
        self._follow_time_limit()
        correlation = self.algorithm.scheduled["noise_correlation"]
        self.collector = Collector(self.model, envs, rollout, correlation, engine)
        self.carried = self.collector.state_dict()  # as it was after the last whole iteration

    def imitate(self, demonstrations: Sequence[Demonstration], progress: OnProgress) -> None:
        generator = np.random.default_rng([self.settings.seed, 0, 2])
        imitation = Imitation(self.model, demonstrations, self.engine)
        with self._updating():
            imitation.fit(list(self.algorithm.optimisers.values()), generator, progress)
        self.algorithm.after_imitation(imitation.rollout)

    def begin_rollout(self, step: int, total: int, generator: np.random.Generator) -> None:
        self.scheduled = self.algorithm.follow_schedules(step, total)
        if self.settings.demos:
            self.algorithm.slow_actor(rules.after_imitation(step * self.algorithm.settings.pace))
        self.collector.draw_noise(generator)

    def learn(
        self,
        step: int,
        total: int,
        finished: Sequence[Collection[Episode]],
        generator: np.random.Generator,
    ) -> tuple[int, dict[str, Any]]:
        """Learns from the rollout. Returns its transitions, and the iteration's figures."""
        self.episodes.add(finished)
        self._follow_time_limit()
        if self.algorithm.settings.clip_outliers:
            self._limit_rewards(step)
        if self.rollout.valid[:-1].any():  # its agents may all have been absent, or waiting
            self._diagnose(self.diagnosis.of_rollout(step, total))
            self._update(generator)
        self.take_totals()
        (transitions, weights), figures = self.totals.tolist(), self.algorithm.meter.read()
        if not math.isfinite(weights + sum(figures.values())):
            raise Diverged(step)
        self._diagnose(self.diagnosis.of_update(figures, step, total))
        self.carried = self.collector.state_dict()
        rates = {"lr": self.scheduled["lr"], "gamma": self.gamma}
        return int(transitions), self.episodes.means | figures | rates | self.bonus.weights

    def _update(self, generator: np.random.Generator) -> None:
        # The normaliser must stay as it was in acting, except for a new model, which ignores it.
        new_model = not self.updates and self.model.inputs.needs_statistics
        if new_model:
            self.statistics.update()
        if not self.rollout.competitive:  # there the opponent brings novelty, and every game pays
            self.bonus.add(self.scheduled["novelty"], self.scheduled["goal_pull"], generator)
        with self._updating():
            if self.updates:
                self.algorithm.update(generator)
            else:
                self.algorithm.first_update(generator)
        if not new_model:
            self.statistics.update()
        self.updates += 1

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Gives a user's modules their training mode, and random numbers that a resume repeats."""
        if not self.settings.has_own_learning_code:
            yield
            return
        device = self.engine.device
        (seed,) = np.random.SeedSequence([self.settings.seed, self.updates, 1]).generate_state(1)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            self.model.train()
            try:
                yield
            finally:
                self.model.eval()

    def _diagnose(self, findings: Iterable[str]) -> None:
        for finding in findings:
            self.notify(self.prefix + finding)

    def _limit_rewards(self, step: int) -> None:
        outlier = self.reward_limiter.limit(self.rollout.reward[1:].flatten(0, 1))
        if outlier and not self.has_limited_rewards:
            self.has_limited_rewards = True
            self.notify(
                f"After step {step:,} the env gave a reward of {outlier[0]:g}, over {GAP:,} "
                f"times the size of the others. Learning took it as {outlier[1]:g}. If such "
                "rewards keep coming, they will count in full."
            )

    def _follow_time_limit(self) -> None:
        gamma = float(self.algorithm.settings.gamma)
        if "algo.gamma" in self.resolved:
            gamma = rules.gamma_within(self.episodes.time_limit, gamma)
        if gamma != self.gamma:
            self.gamma = gamma
            self.model.gammas.copy_(torch.tensor(self.settings.env.gammas(gamma)))

    def _take_totals(self) -> None:
        """The real transitions, and a sum that is finite only if all weights are."""
        self.totals[0].copy_(acted(self.rollout.valid).sum())
        optimisers = self.algorithm.optimisers.values()
        self.totals[1].copy_(torch.stack([each.weights.sum() for each in optimisers]).sum())

    def as_saved(self) -> SavedPolicy:
        model = self.model
        return SavedPolicy(
            self.spaces, model.design, self.resolved, to_arrays(named_tensors(model))
        )

    def state_dict(self) -> dict[str, Any]:
        """The state after the last whole iteration, apart from the model."""
        return {
            "updates": self.updates,
            "algorithm": self.algorithm.state_dict(),
            "collector": self.carried,
            "episodes": self.episodes.state_dict(),
            "rewards": self.reward_limiter.state_dict(),
            "bonus": self.bonus.state_dict(),
            "diagnosis": self.diagnosis.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.algorithm.load_state_dict(state["algorithm"])
        self.episodes.load_state_dict(state["episodes"])
        self.updates, _ = msgspec.convert([state["updates"], self.episodes.count], list[Whole])
        self.reward_limiter.load_state_dict(state["rewards"])
        self.bonus.load_state_dict(state["bonus"])
        self.diagnosis.load_state_dict(state["diagnosis"])
        self._follow_time_limit()
        self.collector.load_state_dict(state["collector"])
        self.carried = self.collector.state_dict()


class Diverged(RlctlError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The update diverged after step {step:,}: a loss, a weight or an action is not "
            "finite. The checkpoints from before are sound. Try a lower algo.lr."
        )
