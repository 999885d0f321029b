"""Advantages, and the statistics that are taken of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlctl.nets.normalisers import moments


class Transitions(NamedTuple):
    """What `gae` reads. Row t tells of the action in row t, and of what came of it."""

    reward: Tensor  # [time, slots, streams], as are the two values
    values: Tensor
    next_values: Tensor  # of the true next observation, also at a time limit
    terminated: Tensor  # [time, slots], as are the rest
    truncated: Tensor
    valid: Tensor
    waiting: Tensor | None = None  # [time + 1, slots]: it is not the slot's turn


def gae(steps: Transitions, gamma: Tensor, lam: float) -> Tensor:
    """Generalised advantages (Schulman et al., 2016): A = δ + γλA', δ = r + γV(s') - V(s).

    gamma is [streams], and the result [time, slots, streams]. V(s') is 0 on termination. The
    recursion stops there, at a time limit, and at a row that is not valid.
    """
    if steps.waiting is not None:
        return _gae_with_turns(steps, steps.waiting, gamma, lam)
    valid, goes_on, in_time = map(_weights, (steps.valid, ~steps.terminated, ~steps.truncated))
    discount = gamma * goes_on
    delta = (steps.reward + discount * steps.next_values - steps.values) * valid
    return _discounted_sums(delta, discount * lam * valid * in_time)


def _gae_with_turns(steps: Transitions, waiting: Tensor, gamma: Tensor, lam: float) -> Tensor:
    """`gae` from each turn of a slot to its next. The rewards between add up, undiscounted.

    An action whose next turn lies past the last row has no known outcome, and gets A = 0.
    """
    ended = steps.terminated | steps.truncated
    waits = _weights(waiting[1:] & ~ended)  # the next row only passes rewards on
    at_end = torch.zeros_like(waits)
    at_end[-1].copy_(waits[-1])
    waits_to_the_end = _discounted_sums(at_end, waits.clone())
    counts = _weights(steps.valid | waiting[:-1]) * (1 - waits_to_the_end)

    valid, discount = _weights(steps.valid), gamma * _weights(~steps.terminated) * (1 - waits)
    delta = (steps.reward + discount * steps.next_values - steps.values * valid) * counts
    return _discounted_sums(delta, (waits + discount * lam * _weights(~ended)) * counts) * valid


def _weights(flags: Tensor) -> Tensor:
    return flags.float()[..., None]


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


def explained_variance(advantages: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """How much of the targets' variance the critic foresaw. Both are [rows, streams]."""
    missed, total = (moments(each, valid)[1].sum() for each in (advantages, targets))
    return torch.where(total > 0, 1 - missed / total.clamp(min=1e-30), 0).float()
