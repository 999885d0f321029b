"""One distribution for every action space: a Gaussian beside masked categoricals."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl.envs.spaces import Array, Spaces
from rlctl.nets.inputs import join

FORBIDDEN = -1e30  # finite, so that its probability times its logarithm is 0
NEAR_BOUND = 1 - 1e-6  # a bound itself would have no finite log-probability under a tanh
LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Action(NamedTuple):
    continuous: Tensor  # [batch, components], where the env's bounds are -1 and 1
    discrete: Tensor  # [batch, branches], each from 0


class Noise(NamedTuple):
    normal: Tensor  # [batch, components]
    gumbel: Tensor  # [batch, choices of all branches]


def draw_noise(generator: np.random.Generator, spaces: Spaces, *shape: int) -> tuple[Array, Array]:
    normal = generator.standard_normal((*shape, spaces.continuous_size), np.float32)
    waits = generator.standard_exponential((*shape, sum(spaces.branches)), np.float32)
    waits += 1e-20  # in place, since a rollout of many choices makes this array large
    return normal, np.negative(np.log(waits, out=waits), out=waits)


class Distribution:
    def __init__(
        self,
        mean: Tensor,
        log_sd: Tensor,
        logits: Tensor,
        mask: Tensor | None,
        branches: Sequence[int],
    ) -> None:
        self.mean, self.log_sd = mean, log_sd
        # Neighbouring branches of one size are handled together, as [batch, branches, choices].
        self.runs = [(len(list(run)), choices) for choices, run in groupby(branches)]
        if mask is not None:
            logits = torch.where(mask, logits, FORBIDDEN)
        self.logits = self._by_run(logits)
        self.log_probabilities = [each.log_softmax(-1) for each in self.logits]

    def act(self, noise: Noise | None) -> Action:
        """A sample or, without noise, the most likely action."""
        continuous, scores = self.mean, self.logits
        if noise is not None:
            continuous = continuous + self.log_sd.exp() * noise.normal
            scores = [s + g for s, g in zip(scores, self._by_run(noise.gumbel), strict=True)]
        choices = [score.argmax(-1) for score in scores]
        return Action(continuous, join(choices) if choices else continuous[:, :0].long())

    def log_prob_parts(self, action: Action) -> Tensor:
        """The log-probability of each continuous component and each branch, [batch, parts]."""
        parts = []
        if self.mean.shape[1]:
            z = (action.continuous - self.mean) * (-self.log_sd).exp()
            parts.append(-0.5 * z * z - (self.log_sd + LOG_ROOT_TAU))
        if self.runs:
            choices = action.discrete.split([count for count, _ in self.runs], 1)
            parts += map(chosen, self.log_probabilities, choices)
        return join(parts)

    def log_prob(self, action: Action) -> Tensor:
        return self.log_prob_parts(action).sum(1)

    def entropy(self) -> Tensor:
        """The entropy, summed over components and branches, [batch]."""
        parts = [-(each.exp() * each).sum(-1) for each in self.log_probabilities]
        if self.mean.shape[1]:
            parts.append((self.log_sd + (0.5 + LOG_ROOT_TAU)).expand_as(self.mean))
        return join(parts).sum(1)

    def kl(self, other: "Distribution") -> Tensor:
        """KL(self ‖ other), summed over components and branches, [batch]."""
        pairs = zip(self.log_probabilities, other.log_probabilities, strict=True)
        parts = [(ours.exp() * (ours - theirs)).sum(-1) for ours, theirs in pairs]
        if self.mean.shape[1]:
            log_ratio = self.log_sd - other.log_sd
            z = (self.mean - other.mean) * (-other.log_sd).exp()
            parts.append(0.5 * (z * z + (2 * log_ratio).exp() - 1) - log_ratio)
        return join(parts).sum(1)

    def barrier(self) -> Tensor:
        """-ln π, averaged over a branch's legal choices and summed over branches, [batch].

        It is KL(uniform ‖ π) plus a constant. Unlike entropy, it lets no choice die out.
        """
        parts = []
        for each in self.log_probabilities:
            is_legal = each > FORBIDDEN / 2
            parts.append(-torch.where(is_legal, each, 0).sum(-1) / is_legal.float().sum(-1))
        return join(parts).sum(1)

    def _by_run(self, flat: Tensor) -> list[Tensor]:
        parts = split(flat, [count * choices for count, choices in self.runs])
        return [part.unflatten(1, run) for part, run in zip(parts, self.runs, strict=True)]


class SquashedGaussian(Distribution):
    """The tanh of a Gaussian, so that an action lies within its bounds and has a gradient there.

    `mean`, `log_sd`, `entropy` and `kl` are those of the Gaussian.
    """

    def act(self, noise: Noise | None) -> Action:
        unbounded = super().act(noise)
        return unbounded._replace(continuous=unbounded.continuous.tanh())

    def sample(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """The action for this standard noise, and its log-probability, [batch]."""
        unbounded = self.mean + self.log_sd.exp() * normal
        gaussian = -0.5 * normal * normal - (self.log_sd + LOG_ROOT_TAU)
        return unbounded.tanh(), (gaussian - _log_tanh_slope(unbounded)).sum(1)

    def log_prob_parts(self, action: Action) -> Tensor:
        inside = action.continuous.clamp(-NEAR_BOUND, NEAR_BOUND)
        unbounded = ((1 + inside) / (1 - inside)).log() / 2
        gaussian = super().log_prob_parts(action._replace(continuous=unbounded))
        return gaussian - _log_tanh_slope(unbounded)


def _log_tanh_slope(x: Tensor) -> Tensor:
    """ln(1 - tanh²x), in a form that stays finite for large x."""
    size = x.abs()
    return 2 * (math.log(2) - size - (1 + (-2 * size).exp()).log())


def chosen(options: Tensor, choice: Tensor) -> Tensor:
    """options[..., choice], in a form whose gradient needs no scatter."""
    positions = torch.arange(options.shape[-1], device=options.device)
    return torch.where(positions == choice[..., None], options, 0).sum(-1)


def split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Splits the columns, at no cost where one part has them all."""
    if sum(size > 0 for size in sizes) > 1:
        return list(x.split(list(sizes), 1))
    return [x if size else x.detach()[:, :0] for size in sizes]
