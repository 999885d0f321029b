"""PPO-CMA (Hämäläinen et al., arXiv 1810.02541): fits the variance, then the mean."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from msgspec import Meta
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.base import Algorithm
from rlctl.algos.batches import Batch
from rlctl.algos.losses import value_errors
from rlctl.algos.optimisers import minimise
from rlctl.algos.returns import standardised
from rlctl.algos.rollout import acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Array, Spaces
from rlctl.errors import UsageError
from rlctl.nets.actions import is_bounded
from rlctl.nets.inputs import Features
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.schema import Count, Finite, Fraction, Positive, Whole

Negatives = Literal["mirror", "positive", "signed"]


class PpoCmaSettings(AlgoSettings, frozen=True):
    scheduled: ClassVar = (*AlgoSettings.scheduled, "value_clip")
    fixed: ClassVar = ("name", "horizon", "history", "start_mean", "start_sd", "pretrain_steps")

    minibatch: Count
    epochs: Count
    updates: Count | None
    history: Annotated[int, Meta(ge=1, le=1000)]
    negatives: Negatives
    critic_lambda: Fraction
    critic_loss: Literal["l1", "l2"]
    value_clip: Positive | None
    start_mean: Finite | list[Finite] | None
    start_sd: Positive | list[Positive] | None
    pretrain_steps: Whole


def variance_loss(log_sd: Tensor, deviation: Tensor, weights: Tensor) -> Tensor:
    """mean A Σ [(a - μ)² / 2σ² + ln σ]. weights is [rows], and the others [rows, components]."""
    return (weights * (deviation.square() / 2 * (-2 * log_sd).exp() + log_sd).sum(1)).mean()


def mean_targets(
    action: Tensor, old_mean: Tensor, log_sd: Tensor, advantages: Tensor, negatives: Negatives
) -> tuple[Tensor, Tensor]:
    """Where each row pulls the mean, and how hard: A / 2σ², or mirrored, -A ψ / 2σ²."""
    weights, precision = advantages[:, None], (-2 * log_sd).exp() / 2
    if negatives == "mirror":
        # ψ fades the mirror image of a far action, about which little is known.
        psi = (-(action - old_mean).square() * precision).exp().mean(1, keepdim=True)
        action = torch.where(weights < 0, 2 * old_mean - action, action)
        weights = torch.where(weights < 0, -weights * psi, weights)
    return action, (weights.clamp(min=0) if negatives == "positive" else weights) * precision


def mean_loss(mean: Tensor, targets: Tensor, pull: Tensor) -> Tensor:
    """mean Σ pull · (target - μ)². All three are [rows, components]."""
    return (pull * (targets - mean).square()).sum(1).mean()


class PpoCma(Algorithm[PpoCmaSettings]):
    Settings = PpoCmaSettings
    reports = ("mean_loss", "variance_loss", "value_loss", "sd")

    @classmethod
    def heads(
        cls, settings: PpoCmaSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        for leaf in spaces.actions:
            if leaf.discrete or not is_bounded(leaf):
                raise UsageError(
                    f"PPO-CMA needs continuous, bounded actions, and {leaf.name('action')} is "
                    f"{'discrete' if leaf.discrete else 'unbounded'}. Use algo=ppo."
                )
        if network.memory or network.shared is True:
            key = "network.memory" if network.memory else "network.shared"
            raise UsageError(
                f"PPO-CMA fits three networks to single steps. For {key}, use algo=ppo."
            )
        return replace(plain, shared=False, variance="separate", bounded=True)

    def prepare(self, engine: Engine) -> None:
        rollout, depth = self.rollout, self.settings.history
        rollout.check_fits("The history", (depth + 1) * rollout.observation_bytes, ["algo.history"])

        def history_of(tensor: Tensor) -> Tensor:
            return tensor.new_zeros(depth, *acted(tensor).shape)

        self.past_observations = [history_of(entry) for entry in rollout.observations]
        self.past_actions, self.deviations = (
            history_of(rollout.action.continuous) for _ in range(2)
        )
        self.past_weights = history_of(self.advantages)
        self.oldest = torch.zeros(1, dtype=torch.int64, device=engine.device)
        self.mean_goals, self.pull = (torch.zeros_like(rollout.action.continuous) for _ in range(2))
        self.start_mean, self.start_sd = (x.to(engine.device) for x in self._start_in_model_units())

        self.batch = Batch(rollout, self.settings.minibatch)
        self.revalue = self.revaluer(self.batch, engine)
        self.pretrains = self.settings.pretrain_steps > 0
        stages = [self.aim_critic, self.critic_step, self.remember, self.deviate]
        stages += [self.variance_step, self.aim_mean, self.mean_step]
        stages += [self.pretraining_step] * self.pretrains
        self.fast = {stage: engine.capture(stage) for stage in stages}

    def update(self, generator: np.random.Generator) -> None:
        batch, fast, new = self.batch, self.fast, self.batch.valid_starts()
        updates = self.settings.updates or self.settings.epochs * batch.count(new)
        fast[self.aim_critic]()
        self._fit(self.critic_step, new, updates, generator)
        self.revalue()
        fast[self.remember]()
        # The variance goes first, around the old mean: that stretches it along the way ahead.
        past = np.flatnonzero(self.past_weights.cpu().numpy())
        batch.run(fast[self.deviate], past)
        self._fit(self.variance_step, past, updates, generator)
        batch.run(fast[self.aim_mean], new)
        self._fit(self.mean_step, new, updates, generator)

    def _fit(
        self, step: Callable[[], None], rows: Array, updates: int, generator: np.random.Generator
    ) -> None:
        self.batch.run(self.fast[step], self.batch.shuffled(rows, updates, generator))

    def _features(self, observations: list[Tensor]) -> Features:
        return self.model.inputs.forward([self.batch.take(entry) for entry in observations])

    def aim_critic(self) -> None:
        self.set_targets(self.settings.critic_lambda)

    def critic_step(self) -> None:
        take, settings = self.batch.take, self.settings
        values = self.model.values(self._features(self.rollout.observations))
        clip = self.now["value_clip"] if settings.value_clip else None
        old, targets = take(self.old_values), take(self.targets)
        loss = value_errors(values, old, targets, clip, l1=settings.critic_loss == "l1").mean()
        minimise(loss, [self.optimisers["critic"]], self.now["lr"])
        self.meter.add(value_loss=loss)

    def remember(self) -> None:
        """Computes the advantages, and writes this rollout over the history's oldest."""
        rollout, signed = self.rollout, self.settings.negatives == "signed"
        by_stream = self.estimate(self.settings.gae_lambda, self.fresh_values)
        summed = (by_stream * self.stream_weights).sum(1)
        acted(self.advantages).copy_(standardised(summed, acted(rollout.valid), centre=False))
        weights = self.advantages if signed else self.advantages.clamp(min=0)
        latest = [*rollout.observations, rollout.action.continuous.clamp_(-1, 1), weights]
        for past, new in zip(self._history(), latest, strict=True):
            past.index_copy_(0, self.oldest, acted(new)[None])
        self.oldest.add_(1).masked_fill_(self.oldest == self.settings.history, 0)

    @torch.no_grad()
    def deviate(self) -> None:
        mean = self.model.mean(self._features(self.past_observations))
        self.batch.put(self.deviations, self.batch.take(self.past_actions) - mean)

    def variance_step(self) -> None:
        take = self.batch.take
        log_sd = self.model.separate_log_sd(self._features(self.past_observations))
        loss = variance_loss(log_sd, take(self.deviations), take(self.past_weights))
        minimise(loss, [self.optimisers["variance"]], self.now["lr"])
        self.meter.add(variance_loss=loss)

    @torch.no_grad()
    def aim_mean(self) -> None:
        take, features = self.batch.take, self._features(self.rollout.observations)
        mean, log_sd = self.model.mean(features), self.model.separate_log_sd(features)
        action, advantages = take(self.rollout.action.continuous), take(self.advantages)
        goals, pull = mean_targets(action, mean, log_sd, advantages, self.settings.negatives)
        self.batch.put(self.mean_goals, goals)
        self.batch.put(self.pull, pull)
        self.meter.add(sd=log_sd.exp().mean())

    def mean_step(self) -> None:
        mean = self.model.mean(self._features(self.rollout.observations))
        loss = mean_loss(mean, self.batch.take(self.mean_goals), self.batch.take(self.pull))
        minimise(loss, [self.optimisers["actor"]], self.now["lr"])
        self.meter.add(mean_loss=loss)

    def start_policy(self) -> None:
        if not self.pretrains:
            self.model.start_at(self.start_mean, self.start_sd)

    def pretrain(self, generator: np.random.Generator) -> None:
        rows, steps = self.batch.valid_starts(), self.settings.pretrain_steps
        self._fit(self.pretraining_step, rows, steps, generator)

    def pretraining_step(self) -> None:
        features = self._features(self.rollout.observations)
        mean, sd = self.model.mean(features), self.model.separate_log_sd(features).exp()
        loss = ((mean - self.start_mean).square() + (sd - self.start_sd).square()).mean()
        minimise(loss, [self.optimisers["actor"], self.optimisers["variance"]], self.now["lr"])

    def _start_in_model_units(self) -> tuple[Tensor, Tensor]:
        codecs = self.model.codec.codecs
        centre = torch.cat([codec.centre for codec in codecs]).cpu()
        radius = torch.cat([codec.radius for codec in codecs]).cpu().clamp(min=1e-30)
        values = []
        for key, default in (("start_mean", centre), ("start_sd", radius)):
            given = getattr(self.settings, key)
            if isinstance(given, list) and len(given) != len(centre):
                raise UsageError(f"algo.{key} needs one number, or one for each of {len(centre)}.")
            values.append(default if given is None else torch.tensor(given))
        mean, sd = ((values[0] - centre) / radius).float(), (values[1] / radius).float()
        if mean.abs().max() > 1:
            raise UsageError("algo.start_mean lies outside the action's bounds.")
        if sd.min() < 0.01 or sd.max() > 2:
            raise UsageError("algo.start_sd must be from 0.005 to 1 times the action's range.")
        return mean, sd

    def _history(self) -> list[Tensor]:
        return [*self.past_observations, self.past_actions, self.past_weights]

    def tensors(self) -> dict[str, Tensor]:
        names = [*(leaf.name("obs") for leaf in self.model.spaces.observations), "action", "weight"]
        history = zip([*names, "oldest"], [*self._history(), self.oldest], strict=True)
        return {f"history/{name}": tensor for name, tensor in history}
