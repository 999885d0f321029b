"""A synchronous actor-critic: one RMSProp step on each short, fresh rollout."""

from typing import ClassVar

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.base import Algorithm
from rlctl.algos.batches import Batch
from rlctl.algos.losses import average, value_errors
from rlctl.algos.optimisers import RmsProp, minimise
from rlctl.algos.rollout import acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.nets.distributions import chosen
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
    reports = ("loss", "policy_loss", "value_loss", "entropy")

    @classmethod
    def heads(
        cls, settings: ActorCriticSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        one_branch = len(spaces.branches) == 1 and not spaces.continuous_size
        return replace(plain, shared=network.shared is True, action_values=one_branch)

    def start_policy(self) -> None:
        self.model.start_at(torch.zeros(()), torch.tensor(self.settings.start_sd))

    def prepare(self, engine: Engine) -> None:
        everything = 2 * self.rollout.horizon * self.rollout.slots  # sequences may overlap
        self.batch = Batch(self.rollout, everything, self.settings.sequence)
        self.batch.run(lambda: None, self.batch.starts)  # its rows never change
        self.run_step = engine.capture(self.gradient_step)

    def update(self, generator: np.random.Generator) -> None:
        self.run_step()

    def level_error(self, errors: Tensor, valid: Tensor) -> Tensor:
        """The whole mean error. Learning it by gradient would make unusual states look bad."""
        return moments(errors, valid)[0].float()

    def gradient_step(self) -> None:
        take, now = self.batch.take, self.now
        advantages = self.set_targets(self.settings.gae_lambda)
        # In the critic's units, so that the entropy bonus means the same at any scale of reward.
        unit = (self.model.popart.sd * self.stream_weights.abs()).sum().clamp(min=1e-30)
        acted(self.advantages).copy_(advantages / unit)

        valid, action = take(self.rollout.valid).float(), self.batch.actions()
        policy, values, action_values, _ = self.batch.through(self.model)
        if action_values is not None:
            values = chosen(action_values, action.discrete)
        policy_loss = actor_loss(policy.log_prob(action), take(self.advantages), valid)
        value_loss = average(value_errors(values, values, take(self.targets), None), valid)
        entropy = average(policy.entropy(), valid)
        loss = policy_loss + now["value_weight"] * value_loss - now["entropy"] * entropy
        minimise(loss, list(self.optimisers.values()), now["lr"])
        self.meter.add(loss=loss, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
