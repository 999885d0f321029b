"""Advantages and value targets."""

import torch
from torch import Tensor

from rlctl.nets.normalisers import moments, moving_rate


def gae(
    reward: Tensor, values: Tensor, terminated: Tensor, valid: Tensor, gamma: Tensor, lam: float
) -> Tensor:
    """Generalised advantages (Schulman et al., 2016): A = δ + γλA', δ = r + γV(s') - V(s).

    reward is [time, slots, streams], values [time + 1, slots, streams], terminated and valid
    [time, slots], and gamma [streams]. After a time limit, s' is a padding row: it gives its
    value, and stops the recursion.
    """
    keep = valid.float()[..., None]
    discount = gamma * (~terminated).float()[..., None]
    delta = (reward + discount * values[1:] - values[:-1]) * keep
    return _discounted_sums(delta, discount * lam * keep)


def _discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """y[t] = terms[t] + discounts[t] y[t + 1], by doubling the reach of each sum."""
    reach = 1
    while reach < len(terms):
        terms[:-reach].add_(discounts[:-reach] * terms[reach:])
        discounts[:-reach].copy_(discounts[:-reach] * discounts[reach:])
        reach *= 2
    return terms


def standardised(advantages: Tensor, valid: Tensor, *, centre: bool) -> Tensor:
    """The advantages over their sd, centred if asked. Finite if all are equal. All are [rows]."""
    mean, variance = moments(advantages[:, None], valid)
    sd = (variance + (1e-4 * mean) ** 2 + 1e-30).sqrt()
    return (advantages - mean.float() if centre else advantages) / sd.float() * valid


def damping(advantages: Tensor, valid: Tensor, usual_variance: Tensor) -> Tensor:
    """The advantages' sd over that of recent ones, from 0.1 to 1. Updates `usual_variance`.

    Standardised alone, a rollout that missed a rare reward would teach as much as one that met it.
    """
    variance = moments(advantages[:, None], valid)[1][0].float()
    usual_variance.lerp_(variance, moving_rate(len(advantages))).clamp_(max=100 * variance)
    return torch.where(usual_variance > variance, variance / usual_variance, 1).sqrt()


def explained_variance(advantages: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """How much of the targets' variance the critic foresaw. Both are [rows, streams]."""
    missed, total = (moments(each, valid)[1].sum() for each in (advantages, targets))
    return torch.where(total > 0, 1 - missed / total.clamp(min=1e-30), 0).float()
