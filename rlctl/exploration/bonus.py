"""Adds the exploration bonuses to a rollout's rewards. docs/algorithms.md has the equations."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.advantages import standardised
from rlctl.algos.losses import average
from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.exploration.landmarks import Landmarks
from rlctl.exploration.rarity import Rarity
from rlctl.nets.model import Model

GOALS, NEW_GOALS = 128, 8  # the points that are kept, and how many of them a rollout may replace
ENTROPY_WEIGHT = 0.5  # what a nat is worth, in standard deviations of the distance


class Bonus:
    """Pays for being far from the episode's earlier observations, and near those in a goal.

    Each part is standardised, so it gives no reason to put off an episode's end, and is sized by
    the env's largest reward. Reported returns come from the envs, and never hold it.
    """

    def __init__(self, model: Model, rollout: Rollout, engine: Engine) -> None:
        self.rollout = rollout
        self.stream_weights = torch.tensor(model.design.stream_weights, device=engine.device)
        self.rarity = Rarity(rollout.slots)
        # Most envs show in their first rollout that they need no landmarks.
        self.make_landmarks = partial(Landmarks, model.inputs, rollout, engine)
        self.landmarks: Landmarks | None = None
        self.goals: Tensor | None = None  # the latest points in a goal, [goals, dimensions]
        self.weights = {"novelty": 0.0, "goal_pull": 0.0}  # the latest, after fading

    @property
    def is_over(self) -> bool:
        """Whether reward has become common. Where it always was, no goal is ever kept."""
        tally = self.rarity.tally
        return not (tally.in_episodes or (tally.in_steps and self.goals is not None))

    def add(self, novelty: float, goal_pull: float, generator: np.random.Generator) -> None:
        """Adds the two parts to the rollout's rewards, with these weights before fading."""
        rollout, stream_weights = self.rollout, self.stream_weights
        self.weights = {"novelty": 0, "goal_pull": 0}
        if self.is_over or not (novelty or goal_pull) or not stream_weights.any():
            return
        in_goal = self.rarity.update(rollout, rollout.reward[1:] @ stream_weights)
        if self.is_over:
            self.landmarks = self.goals = None
            return

        self.landmarks = self.landmarks or self.make_landmarks()
        points, distances = self.landmarks.measure()
        self._keep_goals(points[in_goal], generator)
        tally = self.rarity.tally
        novelty *= tally.in_episodes
        goal_pull *= 0 if self.goals is None else tally.in_steps
        bonus = novelty * (self._standardised(distances) + ENTROPY_WEIGHT * self._entropy_bonus())
        if self.goals is not None:
            bonus -= goal_pull * self._standardised(torch.cdist(points, self.goals).amin(-1))
        stream = stream_weights.abs().argmax()
        rollout.reward[1:, :, stream] += tally.size / stream_weights[stream] * bonus
        self.weights = {"novelty": novelty, "goal_pull": goal_pull}

    def _keep_goals(self, found: Tensor, generator: np.random.Generator) -> None:
        if len(found):
            new = found[generator.permutation(len(found))[:NEW_GOALS].tolist()]
            self.goals = new if self.goals is None else torch.cat([new, self.goals])[:GOALS]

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
        landmarks = self.landmarks
        tensors = {
            "landmarks": landmarks.kept if landmarks else None,
            "novelties": landmarks.novelties if landmarks else None,
            "goals": self.goals,
        }
        arrays = {name: each.cpu().numpy() for name, each in tensors.items() if each is not None}
        return self.rarity.state_dict() | arrays

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rarity.load_state_dict(state)
        if "landmarks" in state:
            self.landmarks = landmarks = self.make_landmarks()
            landmarks.kept.copy_(torch.as_tensor(state["landmarks"]))
            landmarks.novelties.copy_(torch.as_tensor(state["novelties"]))
            if "goals" in state:
                goals = torch.as_tensor(state["goals"]).to(landmarks.kept)
                self.goals = goals.view(len(goals), landmarks.kept.shape[1])
