"""Compound torch operations, spelt in the simpler ones that have kernels.

A rewrite returns NotImplemented for a case that it leaves to torch.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rlctl.engine.recording import Rewrites


def _is_plain(x: Tensor) -> bool:
    """Whether it has an axis and some numbers, of a float type that has kernels."""
    return x.dtype in (torch.float32, torch.float64) and x.ndim > 0 and x.numel() > 0


def _mean(x: Tensor, dims: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not x.numel() or (dtype or x.dtype) not in (torch.float32, torch.float64):
        return NotImplemented
    total = x.sum(dims, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _log_softmax(x: Tensor, dim: int, _half_to_float: bool) -> Any:
    if not _is_plain(x):
        return NotImplemented
    shifted = x.contiguous() - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _log_softmax_backward(grad: Tensor, output: Tensor, dim: int, _dtype: Any) -> Any:
    if not _is_plain(grad):
        return NotImplemented
    return torch.addcmul(grad, output.exp(), grad.sum(dim, keepdim=True), value=-1)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    if not _is_plain(x):
        return NotImplemented
    x, dims = x.contiguous(), list(range(-len(shape), 0))
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    inverse_sd = ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    y = centred * inverse_sd
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias), mean, inverse_sd


def _layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse_sd: Tensor,
    weight: Tensor | None,
    _bias: Tensor | None,
    wanted: Sequence[bool],
) -> Any:
    if not _is_plain(x):
        return NotImplemented
    grad, dims = grad.contiguous(), list(range(-len(shape), 0))
    y = (x.contiguous() - mean) * inverse_sd
    for_y = grad if weight is None else grad * weight
    along_y = y * (for_y * y).mean(dims, keepdim=True)
    for_x = (for_y - for_y.mean(dims, keepdim=True) - along_y) * inverse_sd
    gradients = for_x, (grad * y).view(-1, *shape).sum(0), grad.view(-1, *shape).sum(0)
    return tuple(
        each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)
    )


def _normal_distribution(x: Tensor, approximate: str) -> tuple[Tensor, Tensor]:
    """Φ(x) and its slope, as GELU takes them: by a tanh, or else to within 1e-7.

    The series is 26.2.17 of Abramowitz and Stegun.
    """
    if approximate == "tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = (x * (x * x * cubic + 1) * scale).tanh()
        return (tanh + 1) / 2, (1 - tanh * tanh) * (x * x * (3 * cubic) + 1) * (scale / 2)
    density = (x * x * -0.5).exp() * (1 / math.sqrt(math.tau))
    t = (x.abs() * 0.2316419 + 1).reciprocal()
    series = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    tail = density * series
    return torch.where(x < 0, tail, 1 - tail), density


def _gelu(x: Tensor, *, approximate: str = "none") -> Any:
    if x.dtype != torch.float32:
        return NotImplemented
    return x * _normal_distribution(x, approximate)[0]


def _gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Any:
    if x.dtype != torch.float32:
        return NotImplemented
    below, density = _normal_distribution(x, approximate)
    return grad * (below + x * density)


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim not in (-1, x.ndim - 1) or not (x.ndim and x.numel()) or x.dtype == torch.bool:
        return NotImplemented
    last = x.shape[-1] - 1
    is_largest = (x == x.amax(-1, keepdim=True)) | (x != x)  # to torch, a NaN is the largest
    return torch.where(is_largest, torch.arange(last + 1), last).amin(-1, keepdim)


def _has_channels_last(x: Tensor) -> bool:
    return x.ndim == 4 and 0 < x.stride(1) <= x.stride(3) < x.stride(2) <= x.stride(0)


def _empty(shape: Sequence[int], dtype: torch.dtype, *, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, memory_format=layout)


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Any:
    shape = list(parts[0].shape)
    if not -len(shape) <= dim < len(shape):
        return NotImplemented
    dim %= len(shape)
    if len({(part.ndim, part.shape[:dim], part.shape[dim + 1 :]) for part in parts}) > 1:
        return NotImplemented
    sizes = [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    joined = _empty(shape, dtype, channels_last=all(map(_has_channels_last, parts)))
    for place, part in zip(joined.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return joined


def _stack(parts: Sequence[Tensor], dim: int = 0) -> Any:
    return _cat([part.unsqueeze(dim) for part in parts], dim)


def _constant_pad(x: Tensor, pad: Sequence[int], value: float = 0) -> Any:
    """`pad` has two numbers for each axis, from the last. Negative ones crop, as gradients do."""
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        return NotImplemented
    shape, kept = list(x.shape), x
    edges = list(zip(range(-1, -x.ndim - 1, -1), pad[::2], pad[1::2], strict=False))
    for dim, before, after in edges:
        shape[dim] += before + after
        kept = kept.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
    inside = padded = _empty(shape, x.dtype, channels_last=_has_channels_last(x))
    for dim, before, _ in edges:
        inside = inside.narrow(dim, max(before, 0), kept.shape[dim])
    if inside.shape != padded.shape:
        padded.fill_(value)
    inside.copy_(kept)
    return padded


def _slice_backward(grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    whole = grad.new_zeros(shape)
    torch.ops.aten.slice(whole, *where).copy_(grad)
    return whole


def _select_backward(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(shape)
    whole.select(dim, index).copy_(grad)
    return whole


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    if low is None and high is not None:
        return x.clamp_max(high)
    return x.clamp_min(low) if high is None and low is not None else NotImplemented


def _clamp_in_place(x: Tensor, low: Any = None, high: Any = None) -> Any:
    if low is None and high is not None:
        return x.clamp_max_(high)
    return x.clamp_min_(low) if high is None and low is not None else NotImplemented


def _pow(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or exponent not in (1, 2, 3):
        return NotImplemented
    if x.dtype == torch.bool or torch.result_type(x, exponent) != x.dtype:
        return NotImplemented
    return x.clone() if exponent == 1 else x * x if exponent == 2 else x * x * x


REWRITES: Rewrites = {
    "mean": _mean,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
    "argmax": _argmax,
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _constant_pad,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "clamp": _clamp,
    "clamp_": _clamp_in_place,
    "pow": _pow,
}
