"""A synchronous actor-critic: one RMSProp step on each short, fresh rollout."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.advantages import explained_variance
from rlctl.algos.base import Algorithm
from rlctl.algos.losses import average, value_errors
from rlctl.algos.minibatches import Minibatch, Minibatches
from rlctl.algos.optimisers import RmsProp
from rlctl.algos.rollout import Rollout, acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.nets.distributions import chosen
from rlctl.nets.model import Model
from rlctl.nets.normalisers import moments
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.schema import Count, NonNegative, Positive


class ActorCriticSettings(AlgoSettings, frozen=True):
    scheduled: ClassVar = (*AlgoSettings.scheduled, "value_weight", "entropy")
    fixed: ClassVar = (*AlgoSettings.fixed, "start_sd")
    largest_gammas: ClassVar = (0.995, 0.995)

    sequence: Count
    value_weight: NonNegative
    entropy: NonNegative
    start_sd: Positive


def actor_loss(log_probs: Tensor, advantages: Tensor, valid: Tensor) -> Tensor:
    """-mean sg(G - V(s)) log π(a|s), all [rows].

    G - Q(s, a) would not do as the weight: it averages zero once the critic is right.
    """
    return -average(advantages.detach() * log_probs, valid)


class ActorCritic(Algorithm[ActorCriticSettings]):
    Settings = ActorCriticSettings
    optimiser = RmsProp
    reports = ("loss", "policy_loss", "value_loss", "entropy", "explained_variance")

    @classmethod
    def heads(
        cls, settings: ActorCriticSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        one_branch = len(spaces.branches) == 1 and not spaces.continuous_size
        return replace(plain, shared=network.shared is True, action_values=one_branch)

    def __init__(
        self, settings: ActorCriticSettings, model: Model, rollout: Rollout, engine: Engine
    ) -> None:
        super().__init__(settings, model, rollout, engine)
        whole_rollout = Minibatches.whole(rollout, settings.sequence)
        self.compute_advantages = engine.capture(self._compute_advantages)
        self.take_gradient_step = engine.capture(partial(self._gradient_step, whole_rollout))

    def start_policy(self) -> None:
        self.model.start_at(torch.zeros(()), torch.tensor(self.settings.start_sd))

    def update(self, generator: np.random.Generator) -> None:
        self.compute_advantages()
        self.take_gradient_step()

    def _compute_advantages(self) -> None:
        """Fills `returns` and `advantages` by GAE."""
        model, rollout, valid = self.model, self.rollout, acted(self.rollout.valid)
        by_stream = rollout.advantages(rollout.values, model.gammas, self.settings.lam)
        returns = by_stream + acted(rollout.values)
        acted(self.returns).copy_(returns)
        self.meter.add(explained_variance=explained_variance(by_stream, returns, valid))
        # The mean error goes straight into the critic's bias. Learnt by gradient, it would reach
        # rare states late, and bias their advantages.
        model.rescale_critic(returns, valid, shift=moments(by_stream, valid)[0].float())

        # In the critic's units, so that the entropy bonus means the same at any scale of reward.
        unit = (model.popart.sd * self.stream_weights.abs()).sum().clamp(min=1e-30)
        acted(self.advantages).copy_((by_stream * self.stream_weights).sum(1) / unit)

    def _gradient_step(self, batch: Minibatch) -> None:
        scheduled, valid, actions = self.scheduled, batch.valid, batch.actions
        output = batch.forward(self.model)
        policy_loss = actor_loss(
            output.policy.log_prob(actions), batch.take(self.advantages), valid
        )

        values = output.values
        if output.action_values is not None:
            values = chosen(output.action_values, actions.discrete)
        targets = self.model.popart.to_standard(batch.take(self.returns))
        value_loss = average(value_errors(values, values, targets, None), valid)

        entropy = average(output.policy.entropy(), valid)
        loss = policy_loss + scheduled["value_weight"] * value_loss - scheduled["entropy"] * entropy
        self.minimise(loss)
        self.meter.add(loss=loss, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
