"""A slow average of the policy, which self-play is pulled toward.

Two players that each chase the other's latest policy go in circles. A penalty on the KL from a
reference damps that, and moving the reference after the policy leads toward a Nash equilibrium
(Sokota et al., 2023; Perolat et al., 2021).
"""

import torch
from torch import Tensor

from rlctl.algos.minibatches import Minibatch
from rlctl.algos.slow_copy import SlowCopy
from rlctl.nets.distributions import Distribution
from rlctl.nets.model import Model


class Reference(SlowCopy):
    def __init__(self, model: Model) -> None:
        super().__init__(model, "reference", shared=[model.critic, model.value_head])

    def divergence(self, policy: Distribution, batch: Minibatch) -> Tensor:
        """KL(policy ‖ reference), [rows]. With memory, both start from the one that acting had."""
        with torch.no_grad():
            reference = batch.policy(self.model)
        return policy.kl(reference)
