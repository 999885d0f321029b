"""Updates the observation normalisers from a rollout."""

from collections.abc import Iterator

from torch import Tensor

from rlctl.algos.rollout import Rollout, acted
from rlctl.engine import Engine
from rlctl.nets.inputs import Inputs
from rlctl.nets.normalisers import ObservationScale


class ObservationStatistics:
    """Takes a rollout's observations into the normalisers, with their outliers clipped."""

    def __init__(self, inputs: Inputs, rollout: Rollout, engine: Engine) -> None:
        self.inputs, self.rollout = inputs, rollout
        self.find_suspects = engine.capture(self._find_suspects)
        self.merge = engine.capture(self._merge)

    def update(self) -> None:
        self.find_suspects()
        if any(scale.suspect.any() for scale in self.inputs.scales):
            for scale, rows, valid in self._samples():
                if scale.suspect.any():
                    scale.bound_outliers(rows, valid)
        self.merge()

    def _find_suspects(self) -> None:
        for scale, rows, valid in self._samples():
            scale.find_suspects(rows, valid)

    def _merge(self) -> None:
        for scale, rows, valid in self._samples():
            scale.update(rows, valid)

    def _samples(self) -> Iterator[tuple[ObservationScale, Tensor, Tensor]]:
        observations = [acted(entry) for entry in self.rollout.observations]
        return self.inputs.samples(observations, acted(self.rollout.valid))
