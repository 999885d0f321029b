"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from typing import ClassVar, Literal

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.base import Algorithm
from rlctl.algos.batches import Batch
from rlctl.algos.losses import average, value_errors
from rlctl.algos.optimisers import minimise
from rlctl.algos.returns import damping, standardised
from rlctl.algos.rollout import acted
from rlctl.algos.settings import AlgoSettings, action_breadth
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.schema import Count, NonNegative, Positive

LARGEST_GUIDED_RATIO = 2.0


class PpoSettings(AlgoSettings, frozen=True):
    scheduled: ClassVar = (
        *AlgoSettings.scheduled,
        "clip",
        "value_clip",
        "value_weight",
        "entropy",
        "min_sd",
        "max_sd",
    )
    fixed: ClassVar = (*AlgoSettings.fixed, "variance", "start_sd")

    minibatch: Count | Literal["auto"]
    epochs: Count
    estimates: Count
    sequence: Count
    clip: Positive
    ratio: Literal["joint", "per_component"]
    value_clip: Positive | None
    value_weight: NonNegative
    entropy: NonNegative
    variance: Literal["global", "network"]
    start_sd: Positive | Literal["auto"]
    min_sd: NonNegative
    max_sd: Positive


def clipped_objective(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """min(ρA, clip(ρ, 1 - ε, 1 + ε)A), averaged over ratios. [rows, ratios], [rows] to [rows]."""
    weight = advantages[:, None]
    # The same as that minimum, with a cheaper gradient.
    outside = torch.where(weight > 0, ratio > 1 + clip, ratio < 1 - clip)
    return (torch.where(outside, ratio.detach().clamp(1 - clip, 1 + clip), ratio) * weight).mean(1)


class Ppo(Algorithm[PpoSettings]):
    Settings = PpoSettings
    reports = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction")

    @classmethod
    def heads(
        cls, settings: PpoSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        return replace(plain, variance=settings.variance)

    def start_policy(self) -> None:
        self.model.start_at(torch.zeros(()), torch.tensor(self.start_sd))

    def prepare(self, engine: Engine) -> None:
        size, start_sd = self.settings.minibatch, self.settings.start_sd
        assert size != "auto" and start_sd != "auto", "training/auto.py resolves these"
        self.batch, self.start_sd = Batch(self.rollout, size, self.settings.sequence), start_sd
        self.usual_variance, self.advantage_size = torch.zeros(2, device=engine.device).unbind()
        self.run_advantages = engine.capture(self.set_advantages)
        self.run_step = engine.capture(self.gradient_step)
        # Valuing the rollout again costs little, unless it takes convolutions or memory.
        cheap = not (self.model.inputs.images or self.model.memory_size)
        self.estimates = max(1, min(self.settings.estimates, self.settings.epochs // 2) * cheap)
        if self.estimates > 1:
            self.revalue = self.revaluer(self.batch, engine)
            self.run_fresh_advantages = engine.capture(
                lambda: self.set_advantages(self.fresh_values)
            )

    def update(self, generator: np.random.Generator) -> None:
        batch, starts = self.batch, self.batch.valid_starts()
        order = batch.shuffled(starts, self.settings.epochs * batch.count(starts), generator)
        first, *later = np.array_split(order.reshape(-1, batch.width), self.estimates)
        self.run_advantages()
        batch.run(self.run_step, first.ravel())
        for part in later:
            self.revalue()
            self.run_fresh_advantages()
            batch.run(self.run_step, part.ravel())

    def set_advantages(self, fresh_values: Tensor | None = None) -> None:
        advantages = self.set_targets(self.settings.gae_lambda, fresh_values)
        valid = acted(self.rollout.valid)
        if fresh_values is None:
            self.advantage_size.copy_(damping(advantages, valid, self.usual_variance))
        acted(self.advantages).copy_(
            standardised(advantages, valid, centre=True) * self.advantage_size
        )

    def gradient_step(self) -> None:
        rollout, take, now = self.rollout, self.batch.take, self.now
        valid, guided = take(rollout.valid).float(), take(rollout.guided)
        policy, values, _, _ = self.batch.through(self.model)

        log_ratio = policy.log_prob_parts(self.batch.actions()) - take(rollout.log_probs)
        if self.settings.ratio == "joint":
            log_ratio = log_ratio.sum(1, keepdim=True)
        # A heuristic's action can be so unlikely that its ratio explodes.
        log_ratio = log_ratio.clamp(
            max=torch.where(guided, math.log(LARGEST_GUIDED_RATIO), 20)[:, None]
        )
        ratio = log_ratio.exp()
        policy_loss = -average(clipped_objective(ratio, take(self.advantages), now["clip"]), valid)

        value_clip = now["value_clip"] if self.settings.value_clip else None
        errors = value_errors(values, take(self.old_values), take(self.targets), value_clip)
        value_loss, entropy = average(errors, valid), average(policy.entropy(), valid)
        bonus = now["entropy"] * entropy / action_breadth(self.model.spaces.continuous_size)
        loss = policy_loss + now["value_weight"] * value_loss - bonus
        minimise(loss, list(self.optimisers.values()), now["lr"])
        self.steer_noise()

        own, ratio, log_ratio = valid * ~guided, ratio.detach(), log_ratio.detach()
        kl = average((ratio - 1 - log_ratio).sum(1), own)
        clipped = average(((ratio - 1).abs() > now["clip"]).float().mean(1), own)
        self.meter.add(loss=loss, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        self.meter.add(kl=kl, clip_fraction=clipped)

    def steer_noise(self) -> None:
        """Shifts `log_sd` in place so its mean lies between the scheduled floor and ceiling."""
        log_sd, now = self.model.log_sd.detach(), self.now
        if not log_sd.numel():
            return
        level = wanted = log_sd.mean()
        if self.model.design.scaled_actions:
            ceiling = now["max_sd"] * max(1, self.start_sd / self.settings.max_sd)
            wanted = wanted.minimum(ceiling.clamp(min=1e-3).log())
        wanted = wanted.maximum(now["min_sd"].clamp(max=self.start_sd).log())
        log_sd.add_(wanted - level)

    def tensors(self) -> dict[str, Tensor]:
        return {"usual_variance": self.usual_variance}
