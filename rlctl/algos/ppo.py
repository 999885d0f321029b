"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from typing import ClassVar, Literal

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.advantages import explained_variance, standardised
from rlctl.algos.base import Algorithm
from rlctl.algos.losses import average, value_errors
from rlctl.algos.minibatches import Minibatch, Minibatches, capture_revaluing
from rlctl.algos.reference import Reference
from rlctl.algos.rollout import Rollout, acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Array, Spaces
from rlctl.nets.model import Model
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.schema import Count, Fraction, NonNegative, Positive

LARGEST_GUIDED_RATIO = 2.0  # a heuristic's action can be so unlikely that its ratio explodes
LARGEST_LOG_RATIO = 20  # so that no other ratio overflows
LIFTED_GRADIENT_NORM = 100  # which only guards against an explosion
KL_MARGIN = 1.5  # over `target_kl`, as in Spinning Up and Stable-Baselines3


class PpoSettings(AlgoSettings, frozen=True):
    scheduled: ClassVar = (
        *AlgoSettings.scheduled,
        "clip",
        "value_clip",
        "value_weight",
        "entropy",
        "reference_pull",
        "uniform_pull",
        "min_sd",
        "max_sd",
    )
    fixed: ClassVar = (*AlgoSettings.fixed, "variance", "start_sd", "reference_pull")

    minibatch: Count | Literal["auto"]
    epochs: Count | Literal["auto"]
    estimates: Count
    sequence: Count
    clip: Positive
    target_kl: Positive | None
    ratio: Literal["joint", "per_component"]
    value_clip: Positive | None
    value_weight: NonNegative
    entropy: NonNegative | Literal["auto"]
    actor_rate: Positive | Literal["auto"]
    weight_decay: NonNegative | Literal["auto"]
    reference_pull: NonNegative | Literal["auto"]
    reference_rate: Fraction
    uniform_pull: NonNegative | Literal["auto"]
    variance: Literal["global", "network"]
    start_sd: Positive | Literal["auto"]
    min_sd: NonNegative
    max_sd: Positive | None


def clipped_objective(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """min(ρA, clip(ρ, 1 - ε, 1 + ε)A), averaged over ratios. [rows, ratios], [rows] to [rows]."""
    weight = advantages[:, None]
    # The same as that minimum, with a cheaper gradient.
    outside = torch.where(weight > 0, ratio > 1 + clip, ratio < 1 - clip)
    return (torch.where(outside, ratio.detach().clamp(1 - clip, 1 + clip), ratio) * weight).mean(1)


class Ppo(Algorithm[PpoSettings]):
    Settings = PpoSettings
    reports = (
        *("loss", "policy_loss", "value_loss", "entropy"),
        *("kl", "clip_fraction", "explained_variance"),
    )

    @classmethod
    def heads(
        cls, settings: PpoSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        return replace(plain, variance=settings.variance)

    def __init__(
        self, settings: PpoSettings, model: Model, rollout: Rollout, engine: Engine
    ) -> None:
        super().__init__(settings, model, rollout, engine)
        self.start_sd = float(settings.start_sd)  # training/auto.py has made these numbers
        self.epochs = int(settings.epochs)
        self.temper(float(settings.actor_rate), float(settings.weight_decay))
        self.minibatches = Minibatches(rollout, int(settings.minibatch), settings.sequence)
        self.values = torch.zeros_like(rollout.values)  # the latest estimates, in raw reward
        self.latest_kl = torch.zeros((), device=engine.device)  # of one minibatch
        # Valuing the rollout again costs little, unless it takes convolutions or memory.
        is_costly = model.inputs.images or model.memory_size
        self.estimates = 1 if is_costly else max(1, min(settings.estimates, self.epochs // 2))
        self.reference = Reference(model) if settings.reference_pull else None
        is_auto = settings.max_gradient_norm == "auto"
        self.lifts_clipping = is_auto and model.spaces.continuous_size > 0

        self.use_acting_values = engine.capture(self._use_acting_values)
        self.compute_advantages = engine.capture(self._compute_advantages)
        self.bound_sd = engine.capture(self._bound_sd)
        self.take_gradient_steps = self.minibatches.capture(engine, self._gradient_step)
        if self.estimates > 1:
            self.revalue = capture_revaluing(model, self.minibatches, self.values, engine)

    def start_policy(self) -> None:
        self.model.start_at(torch.zeros(()), torch.tensor(self.start_sd))
        if self.reference:
            self.reference.follow(1)

    def after_imitation(self, demonstrations: Rollout) -> None:
        if self.reference:
            self.reference.follow(1)

    def tensors(self) -> dict[str, Tensor]:
        tensors = self.reference.tensors() if self.reference else {}
        if self.max_norm is not None and self.lifts_clipping:
            tensors["max_gradient_norm"] = self.max_norm
        return tensors

    def update(self, generator: np.random.Generator) -> None:
        """Takes a gradient step on each minibatch of all epochs.

        Published PPO computes the advantages once, which is `estimates=1`. With more, the critic
        values the rollout again between equal shares of the steps.
        """
        if self.reference:
            self.reference.follow(self.settings.reference_rate)
        self._lift_clipping()
        minibatches = self.minibatches.epochs(self.epochs, generator)
        for estimate, share in enumerate(np.array_split(minibatches, self.estimates)):
            if estimate == 0:
                self.use_acting_values()
            else:
                self.revalue()
            self.compute_advantages()
            if self.settings.target_kl is None:
                self.take_gradient_steps(share)
            elif self._exceeds_target_kl(share, self.settings.target_kl):
                break
        self.bound_sd()  # not between the steps, whose ratios would jump with it

    def _lift_clipping(self) -> None:
        """Under `auto`, stops clipping a continuous policy's gradients once an episode terminates.

        They are nearly always clipped, which would discount the minibatches that hold a rare crash.
        """
        if self.max_norm is not None and self.lifts_clipping and self.rollout.terminated.any():
            self.max_norm.fill_(LIFTED_GRADIENT_NORM)

    def _exceeds_target_kl(self, minibatches: Array, target_kl: float) -> bool:
        """Takes gradient steps until one finds that the policy has moved too far."""
        for starts in minibatches:
            self.take_gradient_steps(starts)
            if self.latest_kl > KL_MARGIN * target_kl:
                return True
        return False

    def _use_acting_values(self) -> None:
        """Starts from the values that were taken in acting, and measures how far off they were."""
        rollout, valid = self.rollout, acted(self.rollout.valid)
        self.values.copy_(rollout.values)
        errors = rollout.advantages(rollout.values, self.model.gammas, self.settings.lam)
        returns = errors + acted(rollout.values)
        self.meter.add(explained_variance=explained_variance(errors, returns, valid))

    def _compute_advantages(self) -> None:
        """Fills `returns` and `advantages` by GAE on `values`."""
        valid = acted(self.rollout.valid)
        by_stream = self.rollout.advantages(self.values, self.model.gammas, self.settings.lam)
        returns = by_stream + acted(self.values)
        acted(self.returns).copy_(returns)
        self.model.rescale_critic(returns, valid)

        summed = (by_stream * self.stream_weights).sum(1)
        acted(self.advantages).copy_(standardised(summed, valid, centre=True))

    def _gradient_step(self, batch: Minibatch) -> None:
        rollout, scheduled, valid = self.rollout, self.scheduled, batch.valid
        output = batch.forward(self.model)

        # The policy's loss.
        log_ratio = output.policy.log_prob_parts(batch.actions) - batch.take(rollout.log_probs)
        if self.settings.ratio == "joint":
            log_ratio = log_ratio.sum(1, keepdim=True)
        guided = batch.take(rollout.guided)
        largest = torch.where(guided, math.log(LARGEST_GUIDED_RATIO), LARGEST_LOG_RATIO)
        log_ratio = log_ratio.clamp(max=largest[:, None])
        ratio = log_ratio.exp()
        objective = clipped_objective(ratio, batch.take(self.advantages), scheduled["clip"])
        policy_loss = -average(objective, valid)

        # The critic's loss, in standard units.
        old_values = self.model.popart.to_standard(batch.take(rollout.values))
        targets = self.model.popart.to_standard(batch.take(self.returns))
        value_clip = scheduled["value_clip"] if self.settings.value_clip else None
        value_loss = average(value_errors(output.values, old_values, targets, value_clip), valid)

        # The entropy bonus, the two pulls of self-play, and the step.
        entropy = average(output.policy.entropy(), valid)
        loss = policy_loss + scheduled["value_weight"] * value_loss - scheduled["entropy"] * entropy
        if self.reference:
            divergence = average(self.reference.divergence(output.policy, batch), valid)
            loss = loss + scheduled["reference_pull"] * divergence
        if self.settings.uniform_pull and self.model.spaces.branches:
            loss = loss + scheduled["uniform_pull"] * average(output.policy.barrier(), valid)
        self.minimise(loss)

        # The figures to report. A heuristic's actions say nothing of how far the policy has moved.
        own, ratio, log_ratio = valid * ~guided, ratio.detach(), log_ratio.detach()
        kl = average((ratio - 1 - log_ratio).sum(1), own)
        clipped = average(((ratio - 1).abs() > scheduled["clip"]).float().mean(1), own)
        self.meter.add(loss=loss, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        self.meter.add(kl=kl, clip_fraction=clipped)
        self.latest_kl.copy_(kl)

    def _bound_sd(self) -> None:
        """Shifts `log_sd` in place so its mean lies between the scheduled floor and ceiling."""
        log_sd, scheduled = self.model.log_sd.detach(), self.scheduled
        if not log_sd.numel():
            return
        level = wanted = log_sd.mean()
        if self.settings.max_sd and self.model.design.scaled_actions:
            ceiling = scheduled["max_sd"] * max(1, self.start_sd / self.settings.max_sd)
            wanted = wanted.minimum(ceiling.clamp(min=1e-3).log())
        wanted = wanted.maximum(scheduled["min_sd"].clamp(max=self.start_sd).log())
        log_sd.add_(wanted - level)
