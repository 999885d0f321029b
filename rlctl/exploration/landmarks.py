"""Measures how far each observation lies from the earlier ones of its episode."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.envs.spaces import Array
from rlctl.nets.inputs import Inputs, join

DIMENSIONS = 16  # that a wider observation is projected to
LANDMARKS = 128  # the observations that are kept of each running episode
IRREPLACEABLE = 1e30


class Landmarks:
    """Keeps some observations of each slot's episode, as points in a space of few dimensions.

    Every observation becomes a landmark, in place of the one that was least novel in its time. So
    a few landmarks cover a long episode, and going round in a wide circle finds nothing new.
    """

    def __init__(self, inputs: Inputs, rollout: Rollout, engine: Engine) -> None:
        self.inputs, self.rollout = inputs, rollout
        slots, device = rollout.slots, rollout.device
        width = self._features([entry[0] for entry in rollout.observations]).shape[1]
        self.projection = _projection(width).to(device)
        self.dimensions = dimensions = self.projection.shape[1]
        self.kept = torch.zeros(slots, dimensions, LANDMARKS, device=device)
        self.novelties = torch.zeros(slots, LANDMARKS, device=device)  # when each was seen
        self.points, self.distances = rollout.zeros(dimensions), rollout.zeros()
        self.time = torch.zeros(1, dtype=torch.int64, device=device)
        self.measure_row = engine.capture(self._measure_row)

    def measure(self) -> tuple[Tensor, Tensor]:
        """The points that the rollout's actions led to, and each one's distance from a landmark.

        They are [horizon, slots, dimensions] and [horizon, slots].
        """
        self.time.fill_(1)
        for _ in range(self.rollout.horizon):
            self.measure_row()
        return self.points[1:], self.distances[1:]

    def state_dict(self) -> dict[str, Array]:
        return {"kept": self.kept.cpu().numpy(), "novelties": self.novelties.cpu().numpy()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self.kept.copy_(torch.as_tensor(state["kept"]))
        self.novelties.copy_(torch.as_tensor(state["novelties"]))

    def _features(self, observations: list[Tensor]) -> Tensor:
        return join([each.flatten(1) for each in self.inputs(observations)])

    @torch.no_grad()
    def _measure_row(self) -> None:
        rollout = self.rollout
        first, valid, *observations = (
            table.index_select(0, self.time)[0]
            for table in (rollout.first, rollout.valid, *rollout.observations)
        )
        point = self._features(observations) @ self.projection
        distance = (self.kept - point[..., None]).square().sum(1).amin(1).sqrt()
        self.points.index_copy_(0, self.time, point[None])
        self.distances.index_copy_(0, self.time, distance[None])

        # An episode's first observation replaces all landmarks, and stays in the first place.
        places, first = torch.arange(LANDMARKS, device=point.device), first[:, None]
        replaced = (places == (-self.novelties).argmax(1, keepdim=True)) & valid[:, None]
        novelties = torch.where(replaced, distance[:, None], self.novelties)
        self.novelties.copy_(torch.where(first, (places == 0) * IRREPLACEABLE, novelties))
        self.kept.copy_(torch.where((first | replaced)[:, None], point[..., None], self.kept))
        self.time.add_(1)


def _projection(width: int) -> Tensor:
    """A matrix that keeps distances: exactly if it can, and else roughly, by being random."""
    if width <= DIMENSIONS:
        return torch.eye(width)
    generator = np.random.default_rng(0)
    return torch.from_numpy(generator.standard_normal((width, DIMENSIONS), np.float32))
