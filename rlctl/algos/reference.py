"""A slow average of the policy, which self-play is pulled toward.

Two players that each chase the other's latest policy go in circles. A penalty on the KL from a
reference damps that, and moving the reference after the policy leads toward a Nash equilibrium
(Sokota et al., 2023; Perolat et al., 2021).
"""

from copy import deepcopy

import torch
from torch import Tensor

from rlctl.algos.minibatches import Minibatch
from rlctl.nets.distributions import Distribution
from rlctl.nets.model import Model
from rlctl.nets.names import acting_tensors


class Reference:
    """A copy of the actor that reads through the model's own normalisers."""

    def __init__(self, model: Model) -> None:
        shared = {id(part): part for part in (*model.inputs.modules(), model.critic)}
        self.model = deepcopy(model, shared).eval()
        self.latest = acting_tensors(model)
        copies = acting_tensors(self.model).items()
        self.averages = {
            name: each.detach() for name, each in copies if each is not self.latest[name]
        }

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Moves each weight this share of the way to the model's."""
        for name, average in self.averages.items():
            latest = self.latest[name]
            average.copy_(average.lerp(latest, rate) if average.is_floating_point() else latest)

    def divergence(self, policy: Distribution, batch: Minibatch) -> Tensor:
        """KL(policy ‖ reference), [rows]. With memory, both start from the one that acting had."""
        with torch.no_grad():
            reference = batch.policy(self.model)
        return policy.kl(reference)

    def tensors(self) -> dict[str, Tensor]:
        return {f"reference/{name}": average for name, average in self.averages.items()}
