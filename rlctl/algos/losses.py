"""The parts that the algorithms' losses share."""

import torch
from torch import Tensor


def average(per_row: Tensor, weights: Tensor) -> Tensor:
    """The mean over the rows whose weight is 1, and not those whose weight is 0."""
    assert per_row.shape == weights.shape, "[B, 1] times [B] would broadcast silently"
    return (per_row * weights).sum() / weights.sum().clamp(min=1)


def value_errors(
    values: Tensor, old: Tensor, targets: Tensor, clip: Tensor | None, *, l1: bool = False
) -> Tensor:
    """max((V - G)², (V_old + clip(V - V_old, -c, c) - G)²). [rows, streams] in, [rows] out."""
    assert values.shape == old.shape == targets.shape
    distance = torch.abs if l1 else torch.square
    errors = distance(values - targets)
    if clip is not None:
        errors = errors.maximum(distance(old + (values - old).clamp(-clip, clip) - targets))
    return errors.sum(1)
