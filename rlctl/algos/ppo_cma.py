"""PPO-CMA (Hämäläinen et al., arXiv 1810.02541): fits the variance, then the mean."""

from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from msgspec import Meta
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.advantages import explained_variance, standardised
from rlctl.algos.base import Algorithm
from rlctl.algos.losses import value_errors
from rlctl.algos.minibatches import Minibatch, Minibatches, capture_revaluing
from rlctl.algos.rollout import Rollout, acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.actions import is_bounded
from rlctl.nets.inputs import Features
from rlctl.nets.model import Model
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
    reports = ("mean_loss", "variance_loss", "value_loss", "sd", "explained_variance")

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

    def __init__(
        self, settings: PpoCmaSettings, model: Model, rollout: Rollout, engine: Engine
    ) -> None:
        super().__init__(settings, model, rollout, engine)
        depth, actions = settings.history, rollout.action.continuous
        rollout.check_fits("The history", (depth + 1) * rollout.observation_bytes, ["algo.history"])

        def history_of(tensor: Tensor) -> Tensor:
            return tensor.new_zeros(depth, *acted(tensor).shape)

        self.past_observations = [history_of(entry) for entry in rollout.observations]
        self.past_actions, self.deviations = history_of(actions), history_of(actions)
        self.past_weights = history_of(self.advantages)
        self.oldest = torch.zeros(1, dtype=torch.int64, device=engine.device)
        self.values = torch.zeros_like(rollout.values)  # by the fitted critic, in raw reward
        self.mean_goals, self.pull = torch.zeros_like(actions), torch.zeros_like(actions)
        self.start_mean, self.start_sd = (x.to(engine.device) for x in self._start_in_model_units())

        self.minibatches = minibatches = Minibatches(rollout, settings.minibatch)
        self.compute_returns = engine.capture(self._compute_returns)
        self.fit_critic = minibatches.capture(engine, self._critic_step)
        self.revalue = capture_revaluing(model, minibatches, self.values, engine)
        self.add_to_history = engine.capture(self._add_to_history)
        self.compute_deviations = minibatches.capture(engine, self._compute_deviations)
        self.fit_variance = minibatches.capture(engine, self._variance_step)
        self.compute_mean_goals = minibatches.capture(engine, self._compute_mean_goals)
        self.fit_mean = minibatches.capture(engine, self._mean_step)
        self.needs_pretraining = False  # only a new model does
        if settings.pretrain_steps:
            self.pretrain = minibatches.capture(engine, self._pretraining_step)

    def start_policy(self) -> None:
        self.needs_pretraining = self.settings.pretrain_steps > 0
        if not self.needs_pretraining:
            self.model.start_at(self.start_mean, self.start_sd)

    def first_update(self, generator: np.random.Generator) -> None:
        if self.needs_pretraining:
            rows, steps = self.minibatches.valid_starts(), self.settings.pretrain_steps
            self.pretrain(self.minibatches.shuffled(rows, steps, generator))
        else:
            self.update(generator)

    def update(self, generator: np.random.Generator) -> None:
        minibatches, new = self.minibatches, self.minibatches.valid_starts()
        steps = self.settings.updates or self.settings.epochs * minibatches.count(new)
        self.compute_returns()
        self.fit_critic(minibatches.shuffled(new, steps, generator))
        self.revalue()
        self.add_to_history()

        # Fitted first, around the old mean, the variance widens in the direction of improvement.
        past = np.flatnonzero(self.past_weights.cpu().numpy())
        self.compute_deviations(past)
        self.fit_variance(minibatches.shuffled(past, steps, generator))

        self.compute_mean_goals(new)
        self.fit_mean(minibatches.shuffled(new, steps, generator))

    def _compute_returns(self) -> None:
        """Fills `returns` with the critic's targets."""
        rollout, valid = self.rollout, acted(self.rollout.valid)
        errors = rollout.advantages(rollout.values, self.model.gammas, self.settings.critic_lambda)
        returns = errors + acted(rollout.values)
        acted(self.returns).copy_(returns)
        self.meter.add(explained_variance=explained_variance(errors, returns, valid))
        self.model.rescale_critic(returns, valid)

    def _critic_step(self, batch: Minibatch) -> None:
        model, is_l1 = self.model, self.settings.critic_loss == "l1"
        values = model.values(model.inputs.forward(batch.observations))
        old_values = model.popart.to_standard(batch.take(self.rollout.values))
        targets = model.popart.to_standard(batch.take(self.returns))
        clip = self.scheduled["value_clip"] if self.settings.value_clip else None
        loss = value_errors(values, old_values, targets, clip, l1=is_l1).mean()
        self.minimise(loss, "critic")
        self.meter.add(value_loss=loss)

    def _add_to_history(self) -> None:
        """Computes the advantages, and writes this rollout over the history's oldest."""
        rollout, signed = self.rollout, self.settings.negatives == "signed"
        by_stream = rollout.advantages(self.values, self.model.gammas, self.settings.lam)
        summed = (by_stream * self.stream_weights).sum(1)
        acted(self.advantages).copy_(standardised(summed, acted(rollout.valid), centre=False))
        weights = self.advantages if signed else self.advantages.clamp(min=0)
        latest = [*rollout.observations, rollout.action.continuous.clamp_(-1, 1), weights]
        for past, new in zip(self._history(), latest, strict=True):
            past.index_copy_(0, self.oldest, acted(new)[None])
        self.oldest.add_(1).masked_fill_(self.oldest == self.settings.history, 0)

    def _past_features(self, batch: Minibatch) -> Features:
        return self.model.inputs.forward([batch.take(entry) for entry in self.past_observations])

    @torch.no_grad()
    def _compute_deviations(self, batch: Minibatch) -> None:
        mean = self.model.mean(self._past_features(batch))
        batch.put(self.deviations, batch.take(self.past_actions) - mean)

    def _variance_step(self, batch: Minibatch) -> None:
        log_sd = self.model.separate_log_sd(self._past_features(batch))
        loss = variance_loss(log_sd, batch.take(self.deviations), batch.take(self.past_weights))
        self.minimise(loss, "variance")
        self.meter.add(variance_loss=loss)

    @torch.no_grad()
    def _compute_mean_goals(self, batch: Minibatch) -> None:
        features = self.model.inputs.forward(batch.observations)
        mean, log_sd = self.model.mean(features), self.model.separate_log_sd(features)
        actions, advantages = batch.actions.continuous, batch.take(self.advantages)
        goals, pull = mean_targets(actions, mean, log_sd, advantages, self.settings.negatives)
        batch.put(self.mean_goals, goals)
        batch.put(self.pull, pull)
        self.meter.add(sd=log_sd.exp().mean())

    def _mean_step(self, batch: Minibatch) -> None:
        mean = self.model.mean(self.model.inputs.forward(batch.observations))
        loss = mean_loss(mean, batch.take(self.mean_goals), batch.take(self.pull))
        self.minimise(loss, "actor")
        self.meter.add(mean_loss=loss)

    def _pretraining_step(self, batch: Minibatch) -> None:
        features = self.model.inputs.forward(batch.observations)
        mean, sd = self.model.mean(features), self.model.separate_log_sd(features).exp()
        loss = ((mean - self.start_mean).square() + (sd - self.start_sd).square()).mean()
        self.minimise(loss, "actor", "variance")

    def _start_in_model_units(self) -> tuple[Tensor, Tensor]:
        codecs = self.model.codec.codecs
        centre = torch.cat([codec.centre for codec in codecs]).cpu()
        radius = torch.cat([codec.radius for codec in codecs]).cpu().clamp(min=1e-30)
        values = []
        for key, default in (("start_mean", centre), ("start_sd", radius)):
            given = getattr(self.settings, key)
            if isinstance(given, list) and len(given) != len(centre):
                raise UsageError(
                    f"algo.{key} needs one number, or a list of {len(centre)}: one for each "
                    "component of the action."
                )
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
