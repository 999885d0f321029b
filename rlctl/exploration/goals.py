"""Remembers where a rare reward was paid, so that the policy can be drawn back there."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from rlctl.schema import NonNegative

MOST_GOALS, NEW_GOALS = 128, 8  # the points that are kept, and how many a rollout may add


class Goals:
    """Recent points from which the policy stayed in a goal for long.

    Only stays of at least half the longest one count. Otherwise a policy that rushes through the
    goal, such as a pole that spins, would be paid for going on that way.
    """

    def __init__(self, dimensions: int, device: torch.device) -> None:
        self.points = torch.zeros(0, dimensions, device=device)
        self.stays = torch.zeros(0, device=device)  # the steps that followed each in the goal
        self.longest = 0.0

    def __len__(self) -> int:
        return len(self.points)

    def update(self, points: Tensor, in_goal: Tensor, generator: np.random.Generator) -> None:
        """Takes in a rollout's `points`, [horizon, slots, dimensions], and which were in a goal."""
        stays = in_goal.float()
        for time in reversed(range(len(stays) - 1)):
            stays[time] *= 1 + stays[time + 1]
        self.longest = max(self.longest, float(stays.max()))
        is_new = in_goal & (stays >= self.longest / 2)
        if is_new.any():
            picked = generator.permutation(int(is_new.sum()))[:NEW_GOALS].tolist()
            kept = self.stays >= self.longest / 2
            self.points = torch.cat([points[is_new][picked], self.points[kept]])[:MOST_GOALS]
            self.stays = torch.cat([stays[is_new][picked], self.stays[kept]])[:MOST_GOALS]

    def distances(self, points: Tensor) -> Tensor:
        """Each point's distance from the nearest goal."""
        return torch.cdist(points, self.points).amin(-1)

    def state_dict(self) -> dict[str, Any]:
        points, stays = self.points.cpu().numpy(), self.stays.cpu().numpy()
        return {"points": points, "stays": stays, "longest": self.longest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stays = torch.as_tensor(state["stays"]).to(self.stays).flatten()
        points = torch.as_tensor(state["points"]).to(self.points)
        self.points = points.view(len(self.stays), self.points.shape[1])
        self.longest = msgspec.convert(state["longest"], NonNegative)
