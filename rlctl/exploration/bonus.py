"""Adds the exploration bonuses to a rollout's rewards. docs/algorithms.md has the equations."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.advantages import standardised
from rlctl.algos.losses import average
from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.exploration.goals import Goals
from rlctl.exploration.landmarks import Landmarks
from rlctl.exploration.rarity import Rarity
from rlctl.nets.model import Model

ENTROPY_WEIGHT = 0.5  # what a nat is worth, in standard deviations of the distance


class Places(NamedTuple):
    landmarks: Landmarks
    goals: Goals


class Bonus:
    """Pays for being far from the episode's earlier observations, and near those in a goal.

    Each part is standardised, so it gives no reason to put off an episode's end, and is sized by
    the env's largest reward. Reported returns come from the envs, and never hold it.
    """

    def __init__(self, model: Model, rollout: Rollout, engine: Engine) -> None:
        self.rollout = rollout
        self.stream_weights = torch.tensor(model.design.stream_weights, device=engine.device)
        self.rarity = Rarity(rollout.slots)
        self.inputs, self.engine = model.inputs, engine
        self.places: Places | None = None  # most envs show in one rollout that they need none
        self.weights = {"novelty": 0.0, "goal_pull": 0.0}  # the latest, after fading

    @property
    def is_over(self) -> bool:
        """Whether reward has become common, with no goal found before that."""
        return not (self.rarity.in_episodes or (self.places and len(self.places.goals)))

    def make_places(self) -> Places:
        landmarks = Landmarks(self.inputs, self.rollout, self.engine)
        return Places(landmarks, Goals(landmarks.dimensions, self.rollout.device))

    def add(self, novelty: float, goal_pull: float, generator: np.random.Generator) -> None:
        """Adds the two parts to the rollout's rewards, with these weights before fading."""
        rollout, stream_weights, rarity = self.rollout, self.stream_weights, self.rarity
        self.weights = {"novelty": 0, "goal_pull": 0}
        if self.is_over or not (novelty or goal_pull) or not stream_weights.any():
            return
        in_goal = rarity.update(rollout, rollout.reward[1:] @ stream_weights)
        if self.is_over:
            self.places = None
            return

        landmarks, goals = self.places = self.places or self.make_places()
        points, distances = landmarks.measure()
        goals.update(points, in_goal, generator)
        novelty *= rarity.in_episodes
        goal_pull *= rarity.in_steps if len(goals) else 0
        bonus = novelty * (self._standardised(distances) + ENTROPY_WEIGHT * self._entropy_bonus())
        if goal_pull:
            bonus -= goal_pull * self._standardised(goals.distances(points))
        stream = stream_weights.abs().argmax()
        rollout.reward[1:, :, stream] += rarity.tally.size / stream_weights[stream] * bonus
        self.weights = {"novelty": novelty, "goal_pull": goal_pull}

    def _standardised(self, distances: Tensor) -> Tensor:
        """0 for padding, and for an episode's first observation, which no action led to."""
        counts = self.rollout.continues()
        return standardised(distances.flatten(), counts.flatten(), centre=True).view_as(distances)

    def _entropy_bonus(self) -> Tensor:
        """-ln π of each discrete action, less its mean.

        Without it, the policy settles on the most novel path that it knows, and looks no further.
        """
        rollout = self.rollout
        counts = (rollout.valid & ~rollout.guided)[:-1]
        surprise = -rollout.log_probs[:-1, :, rollout.action.continuous.shape[-1] :].sum(-1)
        return (surprise - average(surprise, counts)) * counts

    def state_dict(self) -> dict[str, Any]:
        state = self.rarity.state_dict()
        if self.places:
            state["landmarks"] = self.places.landmarks.state_dict()
            state["goals"] = self.places.goals.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rarity.load_state_dict(state)
        if "landmarks" in state:
            self.places = self.make_places()
            self.places.landmarks.load_state_dict(state["landmarks"])
            self.places.goals.load_state_dict(state["goals"])
