"""Compound torch operations, spelt in the simpler ones that have kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlctl.engine.recording import Rewrites


def _mean(x: Tensor, dims: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    total = x.sum(dims, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _log_softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _log_softmax_backward(grad: Tensor, output: Tensor, dim: int, _dtype: Any) -> Tensor:
    return torch.addcmul(grad, output.exp(), grad.sum(dim, keepdim=True), value=-1)


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim not in (-1, x.ndim - 1):
        return NotImplemented
    last = x.shape[-1] - 1
    positions = torch.where(x == x.amax(-1, keepdim=True), torch.arange(last + 1), last)
    return positions.amin(-1, keepdim)


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape = list(parts[0].shape)
    sizes = [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    joined = torch.empty(shape, dtype=dtype)
    for place, part in zip(joined.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return joined


def _stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat([part.unsqueeze(dim) for part in parts], dim)


def _slice_backward(grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    whole = grad.new_zeros(shape)
    torch.ops.aten.slice(whole, *where).copy_(grad)
    return whole


def _select_backward(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(shape)
    whole.select(dim, index).copy_(grad)
    return whole


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    if low is None:
        return x.clamp_max(high)
    return x.clamp_min(low) if high is None else NotImplemented


def _clamp_in_place(x: Tensor, low: Any = None, high: Any = None) -> Any:
    return x.copy_(x.clamp(low, high)) if low is None or high is None else NotImplemented


def _pow(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or exponent not in (1, 2, 3):
        return NotImplemented
    return x.clone() if exponent == 1 else x * x if exponent == 2 else x * x * x


REWRITES: Rewrites = {
    "mean": _mean,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "argmax": _argmax,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "clamp": _clamp,
    "clamp_": _clamp_in_place,
    "pow": _pow,
}
