"""Evaluation of a competitive game: a rating against chance and earlier versions of the run.

All of them sample their actions. Greedy players would repeat one game, and a version must play the
same way when it is rated as when it is an opponent.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rlctl.acting.players import ModelPlayer, Player, RandomPlayer
from rlctl.acting.results import Evaluation, Match
from rlctl.acting.sides import count_sides
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.nets.model import Model
from rlctl.nets.names import acting_tensors, to_arrays
from rlctl.reports.display import OnProgress, ignore_progress
from rlctl.storage.checkpoint import Mode, Progress, Snapshot
from rlctl.training.learner import Learner
from rlctl.training.periodic_evaluation import (
    MOST_EVALUATIONS,
    TRAINING_STEPS_PER_EVALUATED,
    PeriodicEvaluation,
    is_clearly_better,
)
from rlctl.training.ratings import MOST_SNAPSHOTS, fit_rating, with_snapshot

MOST_GAMES = 1000  # against each opponent
MATCHES = MOST_SNAPSHOTS + 2  # in a rating: with chance, the pool, and one more played greedily


class PeriodicRating(PeriodicEvaluation):
    counters = (*PeriodicEvaluation.counters, "games")

    def __init__(
        self, learner: Learner, cores: int, mode: Mode, progress: OnProgress = ignore_progress
    ) -> None:
        super().__init__(learner, cores, mode, progress)
        # A greedy player gives away what it holds, which no fixed opponent would exploit.
        must_sample = self.settings.mode == "auto" and learner.findings.hides_information
        self.mode = "sample" if must_sample else self.mode
        self.tries_greedy = self.settings.mode == "auto" and not must_sample
        self.games = 0  # against each opponent, from the first rating on
        self.opponent_models: dict[str, Model] = {}  # which take each snapshot's weights in turn
        self.opponent: Player | None = None

    @property
    def carried_metrics(self) -> dict[str, Any]:
        if self.settings.every == 0:
            return {}
        return {"rating": self.pool[-1].rating if self.pool else None}

    def _plan(self) -> EpisodePlan:
        """Each seed is played from every side, so that the luck of the deal cancels out."""
        sides = count_sides(self.learner.findings.policies)
        self.games = self.games or min(MOST_GAMES, self._affordable_games())
        seeds = math.ceil(max(self.games, self.settings.episodes) / sides)
        return EpisodePlan(self.settings.seed, seeds * sides, plays_of_seed=sides)

    def _affordable_games(self) -> int:
        learner, every = self.learner, self.settings.every
        apart = min(
            learner.expected_steps / MOST_EVALUATIONS, math.inf if every == "auto" else every
        )
        length = (learner.episode_means["episode_length"] or math.inf) * learner.findings.agents
        return max(1, int(apart / TRAINING_STEPS_PER_EVALUATED / self.slowness / MATCHES / length))

    def _play(self) -> list[Evaluation]:
        """The matches against chance and each snapshot, and then the last one played greedily."""
        evaluator, noise_seed = self._evaluator(), self.settings.seed + self.learner.step
        opponent: Player = RandomPlayer(evaluator.envs)
        results: list[Evaluation] = [evaluator.match("sample", opponent, noise_seed)]
        for number, snapshot in enumerate(self.pool, 1):
            opponent = self._as_opponent(snapshot)
            results.append(evaluator.match("sample", opponent, noise_seed + number, as_new=False))
        if self.tries_greedy:
            last_seed = noise_seed + len(self.pool)
            results.append(evaluator.match("greedy", opponent, last_seed, as_new=False))
        return results

    @torch.no_grad()
    def _as_opponent(self, snapshot: Snapshot) -> Player:
        learner = self.learner
        if self.opponent is None:
            with torch.random.fork_rng([]):  # building draws numbers
                for name, own in learner.models.items():
                    model = Model(own.spaces, learner.settings.network, own.design)
                    self.opponent_models[name] = model.to(learner.engine.device)
            self._load(snapshot)  # so that it is captured with sound weights
            envs = self._evaluator().envs
            self.opponent = ModelPlayer(self.opponent_models, envs, learner.engine, "sample")
        self._load(snapshot)
        return self.opponent

    def _load(self, snapshot: Snapshot) -> None:
        for name, model in self.opponent_models.items():
            for key, tensor in acting_tensors(model).items():
                tensor.copy_(torch.as_tensor(snapshot.models[name][key]))

    def _conclude(self, results: Sequence[Evaluation]) -> Evaluation:
        """Rates the present version, and adds it to the pool. Returns its match with chance."""
        rated = [each for each in results if isinstance(each, Match) and each.mode == "sample"]
        if self.tries_greedy:
            self.mode = "sample" if is_clearly_better(rated[-1], results[-1]) else "greedy"
        opponents = [0.0, *(each.rating for each in self.pool)]
        rating = fit_rating(opponents, [each.margins for each in rated])
        models = {
            name: {key: array.copy() for key, array in to_arrays(acting_tensors(model)).items()}
            for name, model in self.learner.models.items()
        }
        self.pool = with_snapshot(self.pool, Snapshot(self.learner.step, rating, models))
        return rated[0]

    def restore(self, saved: Progress) -> None:
        super().restore(saved)
        wanted = {name: _shapes(acting_tensors(each)) for name, each in self.learner.models.items()}
        for snapshot in saved.pool:
            if {name: _shapes(arrays) for name, arrays in snapshot.models.items()} != wanted:
                raise ValueError("an earlier version does not fit the network")
        self.pool = list(saved.pool)


def _shapes(tensors: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
