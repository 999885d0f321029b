"""The soft actor-critic (Haarnoja et al., 2018), with multi-step returns and quantile critics."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from msgspec import Meta
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.base import Algorithm
from rlctl.algos.replay import Replay
from rlctl.algos.rollout import Rollout
from rlctl.algos.settings import AlgoSettings
from rlctl.algos.slow_copy import SlowCopy
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.actions import is_bounded
from rlctl.nets.distributions import SquashedGaussian
from rlctl.nets.inputs import Features
from rlctl.nets.model import Model
from rlctl.nets.settings import Heads, NetworkSettings, Reading
from rlctl.schema import Count, Finite, Fraction, NonNegative, Positive, Whole

USUAL_UPDATES_PER_STEP = 0.5
START_TEMPERATURE = 0.1  # in units of the typical reward
TEMPERATURE_RATE = 0.003
LOG_TEMPERATURE_RANGE = (-20.0, 5.0)
CRITIC_STEPS_PER_ACTOR_STEP = 2
HUBER = 0.05  # in standard deviations of the values
INPUT_LIMIT = 5  # in standard deviations; a spike such as a contact force would swamp the rest


class SacSettings(AlgoSettings, frozen=True):
    scheduled: ClassVar = (*AlgoSettings.scheduled, "target_entropy")
    fixed: ClassVar = (*AlgoSettings.fixed, "replay_size", "quantiles", "start_sd")
    largest_gammas: ClassVar = (0.995, 0.995)

    updates_per_step: Annotated[float, Meta(gt=0, le=100)]
    minibatch: Count
    replay_size: Count | Literal["auto"]
    warm_up: Whole
    return_steps: Count | Literal["auto"]
    quantiles: Annotated[int, Meta(ge=1, le=256)]
    pessimism: Fraction | Literal["auto"]
    target_rate: Annotated[float, Meta(gt=0, le=1)]
    target_entropy: Finite
    actor_rate: Positive
    weight_decay: NonNegative
    start_sd: Positive | Literal["auto"]

    @property
    def pace(self) -> float:
        return self.updates_per_step / USUAL_UPDATES_PER_STEP


def pessimistic_mix(first: Tensor, second: Tensor, weights: Tensor, pessimism: Tensor) -> Tensor:
    """The two critics' mean, moved that share of the way to the one that expects less.

    Each is [rows, streams, quantiles], as is the result, and `weights` is [streams].
    """
    is_lower = expected_return(first, weights) < expected_return(second, weights)
    share = torch.where(is_lower, 1 + pessimism, 1 - pessimism)[:, None, None] / 2
    return share * first + (1 - share) * second


def expected_return(quantiles: Tensor, weights: Tensor) -> Tensor:
    """The expected return, summed over the streams by weight, [rows]."""
    return (quantiles.mean(2) * weights).sum(1)


def quantile_loss(quantiles: Tensor, targets: Tensor, huber: float) -> Tensor:
    """mean |τ - 1(δ < 0)| Huber(δ) / κ, over each pair's δ = target - quantile.

    Huber(δ) is δ² / 2 up to |δ| = κ, and goes on in a straight line (Dabney et al., 2018).
    Both are [rows, streams, N], and quantile i stands for the share τ = (i + ½) / N.
    """
    count = quantiles.shape[2]
    shares = (torch.arange(count, device=quantiles.device) + 0.5) / count
    errors = targets[..., None] - quantiles[..., None, :]
    held = errors.detach().clamp(-huber, huber)
    weights = torch.where(held < 0, 1 - shares, shares) / huber
    return (weights * held * (errors - held / 2)).mean()


def _limited(reading: Reading) -> Reading:
    scaling = reading.scaling
    if reading.encoder != "mlp" or scaling is None or scaling.fixed_factor:
        return reading
    return replace(reading, scaling=replace(scaling, limit=INPUT_LIMIT))


class Sac(Algorithm[SacSettings]):
    Settings = SacSettings
    reports = ("policy_loss", "value_loss", "value", "entropy", "temperature")
    replay: Replay

    @classmethod
    def heads(
        cls, settings: SacSettings, spaces: Spaces, network: NetworkSettings, plain: Heads
    ) -> Heads:
        if obstacle := cls.obstacle(spaces, network):
            raise UsageError(f"algo=sac {obstacle}. Use algo=ppo.")
        inputs = {key: _limited(reading) for key, reading in plain.inputs.items()}
        return replace(
            plain, shared=False, variance="network", quantiles=settings.quantiles, inputs=inputs
        )

    @staticmethod
    def obstacle(spaces: Spaces, network: NetworkSettings) -> str | None:
        """Why it cannot train this policy, if it cannot."""
        for leaf in spaces.actions:
            if leaf.discrete or not is_bounded(leaf):
                kind = "discrete" if leaf.discrete else "unbounded"
                return f"needs continuous, bounded actions, and {leaf.name('action')} is {kind}"
        if network.memory:
            return "replays single steps, so it takes env.stack but not network.memory"
        if network.shared is True:
            return "keeps its actor and critics apart, so it cannot take network.shared"
        return "cannot play a game of turns" if spaces.takes_turns else None

    def __init__(
        self, settings: SacSettings, model: Model, rollout: Rollout, engine: Engine
    ) -> None:
        super().__init__(settings, model, rollout, engine)
        device, self.components = engine.device, model.spaces.continuous_size
        self.replay = Replay(model.spaces, rollout, int(settings.replay_size))
        self.target = SlowCopy(model, "target", [model.actor, model.policy_head, model.popart])
        self.temper(settings.actor_rate, settings.weight_decay)
        self.log_temperature = torch.tensor(math.log(START_TEMPERATURE), device=device)
        self.reward_moments = torch.zeros(2, dtype=torch.float64, device=device)  # Σ 1 and Σ r²
        self.has_terminations = torch.zeros((), device=device)  # 1 once an episode has had one
        # The minibatch that the next step is to take, and the noise for its actions.
        self.rows = torch.zeros(settings.minibatch, dtype=torch.int64, device=device)
        self.noise = torch.zeros(2, settings.minibatch, self.components, device=device)

        self.take_critic_step = engine.capture(self._critic_step)
        self.take_actor_step = engine.capture(self._actor_step)

    def start_policy(self) -> None:
        self.model.start_at(torch.zeros(()), torch.tensor(float(self.settings.start_sd)))
        self.target.follow(1)

    def after_imitation(self, demonstrations: Rollout) -> None:
        self.target.follow(1)
        self._store(demonstrations)

    def tensors(self) -> dict[str, Tensor]:
        return self.target.tensors() | {
            "log_temperature": self.log_temperature,
            "reward_moments": self.reward_moments,
            "has_terminations": self.has_terminations,
        }

    def update(self, generator: np.random.Generator) -> None:
        """Stores the rollout, and takes `updates_per_step` gradient steps for each transition."""
        transitions = self._store(self.rollout)
        if len(self.replay) < min(self.settings.warm_up, self.replay.size):
            return
        # Rounding at random gives the right number on average.
        updates = int(transitions * self.settings.updates_per_step + generator.random())
        for number in range(updates):
            self.rows.copy_(torch.from_numpy(self.replay.draw(len(self.rows), generator)))
            noise = generator.standard_normal(self.noise.shape, np.float32)
            self.noise.copy_(torch.from_numpy(noise))
            self.take_critic_step()
            if number % CRITIC_STEPS_PER_ACTOR_STEP == 0:
                self.take_actor_step()

    def _store(self, rollout: Rollout) -> int:
        """Adds the rollout to the replay store and the reward statistics. Returns its steps."""
        self.replay.add(rollout, self.model.gammas, int(self.settings.return_steps))
        rewards = (rollout.reward[1:] @ self.stream_weights)[rollout.valid[:-1]].double()
        self.reward_moments[0] += len(rewards)
        self.reward_moments[1] += rewards.square().sum()
        if rollout.terminated.any():
            self.has_terminations.fill_(1)
        return len(rewards)

    def _critic_step(self) -> None:
        """Fits both critics to r + γⁿ (Z′(s′, a′) + α (-ln π(a′|s′) - target entropy))."""
        model, weights = self.model, self.stream_weights
        batch = self.replay.take(self.rows, model.gammas)
        with torch.no_grad():
            features = model.inputs(batch.next_observations)
            action, excess_entropy = self._sample(features, self.noise[0])
            future = self._returns(self.target.model, features, action)
            # The streams share the entropy bonus so that it counts once in their weighted sum.
            shares = weights / weights.square().sum().clamp(min=1e-30)
            bonus = self._temperature() * excess_entropy[:, None] * shares
            future = batch.discounts[..., None] * (future + bonus[..., None])
            targets = batch.rewards[..., None] + future
            means = targets.mean(2)
            heads = [*model.value_layers(), *self.target.model.value_layers()]
            model.popart.update(means, 0, torch.ones_like(excess_entropy), heads)
            standard = model.popart.to_standard(targets.mT).mT

        first, second = model.action_returns(model.inputs(batch.observations), batch.actions)
        loss = quantile_loss(first, standard, HUBER) + quantile_loss(second, standard, HUBER)
        self.minimise(loss, "critic")
        self.target.follow(self.settings.target_rate)
        self.meter.add(value_loss=loss, value=(means * weights).sum(1).mean())

    def _actor_step(self) -> None:
        """Raises Q(s, a) - α ln π(a|s), and moves α so that the entropy meets its target."""
        features = self.model.inputs(self.replay.take(self.rows, self.model.gammas).observations)
        action, excess_entropy = self._sample(features, self.noise[1])
        value = expected_return(self._returns(self.model, features, action), self.stream_weights)
        temperature = self._temperature()
        loss = -(value + temperature * excess_entropy).mean() / self._typical_reward()
        self.minimise(loss, "actor")

        excess_entropy = excess_entropy.detach().mean() / self.components
        self.log_temperature.sub_(TEMPERATURE_RATE * excess_entropy.clamp(-1, 1))
        self.log_temperature.clamp_(*LOG_TEMPERATURE_RANGE)
        entropy = (excess_entropy + self.scheduled["target_entropy"]) * self.components
        self.meter.add(policy_loss=loss, entropy=entropy, temperature=temperature)

    def _sample(self, features: Features, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action, and by how much -ln π of it exceeds the target entropy, [rows]."""
        policy = self.model.policy_for(features)
        assert isinstance(policy, SquashedGaussian)
        action, log_prob = policy.sample(noise)
        return action, -log_prob - self.scheduled["target_entropy"] * self.components

    def _returns(self, critic: Model, features: Features, action: Tensor) -> Tensor:
        """The cautious quantiles of the return in raw reward, [rows, streams, quantiles]."""
        first, second = critic.action_returns(features, action)
        popart = self.model.popart
        weights = self.stream_weights * popart.sd
        return popart.to_raw(pessimistic_mix(first, second, weights, self._pessimism()).mT).mT

    def _pessimism(self) -> Tensor:
        """The weight toward the lower critic. `auto` is 1 once an episode has terminated.

        Where none does, pessimism only hides rare rewards.
        """
        if self.settings.pessimism == "auto":
            return self.has_terminations
        return torch.full_like(self.has_terminations, self.settings.pessimism)

    def _temperature(self) -> Tensor:
        """α, in raw reward for a nat."""
        return self.log_temperature.exp() * self._typical_reward()

    def _typical_reward(self) -> Tensor:
        """The root mean square of all rewards so far, or 1 while they are all 0."""
        count, squares = self.reward_moments.unbind()
        return torch.where(squares > 0, squares / count.clamp(min=1), 1).sqrt().float()
