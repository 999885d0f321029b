"""Keeps a stray reward, far larger than all others, from wrecking the critic and the policy."""

from collections.abc import Mapping
from typing import Any

import msgspec
from torch import Tensor

from rlctl.nets.normalisers import moving_rate
from rlctl.nets.outliers import most_outliers
from rlctl.schema import NonNegative

GAP = 10_000  # a reward this many times the next largest is an outlier
HELD_TO = 100  # times that next largest
REAL_AFTER = 3  # recent rollouts with outliers, from which on they count in full


class RewardLimiter:
    """Clips outliers for learning, until they have come often enough to be part of the task."""

    def __init__(self, streams: int) -> None:
        self.largest = [0.0] * streams  # of the sizes that have counted in full
        self.recent = [0.0] * streams  # a fading count of the rollouts with outliers

    def limit(self, rewards: Tensor) -> tuple[float, float] | None:
        """Clips `rewards`, [rows, streams], in place. Returns an outlier and what it became."""
        clipped, fading = None, 1 - min(0.1, moving_rate(len(rewards)))
        for stream, size in enumerate(rewards.abs().amax(0).tolist()):
            self.recent[stream] *= fading
            if size > GAP * self.largest[stream]:
                column = rewards[:, stream]
                ordinary = self._largest_ordinary(column, self.largest[stream])
                if size > ordinary:
                    self.recent[stream] += 1
                if size > ordinary and self.recent[stream] < REAL_AFTER:
                    row = column.abs().argmax()
                    given = float(column[row])
                    column.clamp_(-HELD_TO * ordinary, HELD_TO * ordinary)
                    clipped, size = (given, float(column[row])), ordinary
            self.largest[stream] = max(self.largest[stream], size)
        return clipped

    @staticmethod
    def _largest_ordinary(rewards: Tensor, known: float) -> float:
        """The largest size below the first wide gap among the few largest."""
        count = most_outliers(len(rewards)) + 1
        ascending = rewards.abs().topk(count).values.flip(0).tolist()
        # The least of these is too common to be an outlier. 0 says nothing of the scale.
        ordinary = max(known, ascending[0]) or min(size for size in ascending if size)
        for size in ascending:
            if size <= GAP * ordinary:
                ordinary = max(ordinary, size)
        return float(ordinary)

    def state_dict(self) -> dict[str, list[float]]:
        return {"largest": self.largest.copy(), "recent": self.recent.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for stream in range(len(self.largest)):
            saved = [state["largest"][stream], state["recent"][stream]]
            self.largest[stream], self.recent[stream] = msgspec.convert(saved, list[NonNegative])
