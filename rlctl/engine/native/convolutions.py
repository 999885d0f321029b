"""A convolution and its gradients, each as one `Matmul` over sliding windows.

With channels last, a window's row is a run of adjacent numbers, so no window is ever copied.
Axes are named b (image), y and x (window), r (row in it), n (number in that row), o (filter).
A weight's gradient also has g (group of images) and s (strip of windows).
"""

from typing import Any

import torch
from torch import Tensor

from rlctl.engine.native.kernel_calls import KernelCall, copying, merged, reducing
from rlctl.engine.native.kernels import Axis
from rlctl.engine.native.products import Matmul

MOST_GROUPS = 16  # of images, whose weight gradients are summed apart so that threads can share
STRIP_NUMBERS = 4096  # of an output's gradient, which stay in the cache while they are read often


def lower(name: str, args: list[Any], results: list[Any]) -> list[KernelCall] | None:
    """The kernel calls for a plain, unpadded, float32, channels-last convolution, or else None."""
    grad = args.pop(0) if name == "convolution_backward" else None
    image, weight, bias, stride, padding, dilation, transposed, _, groups = args[:9]
    tensors = [each for each in (grad, image, weight, *results[:2]) if each is not None]
    if any(padding) or set(dilation) != {1} or transposed or groups != 1:
        return None
    if not all(each.is_contiguous(memory_format=torch.channels_last) for each in tensors):
        return None
    if image.dtype != torch.float32 or (isinstance(bias, Tensor) and not bias.is_contiguous()):
        return None
    if grad is None:
        return _forward(results[0], image, weight, bias, stride)
    return _backward(results, grad, image, weight, stride)


def _forward(
    output: Tensor, image: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int]
) -> list[KernelCall]:
    filters = _filters(weight).permute(1, 2, 0)
    adjacent = weight.new_empty(filters.shape)
    start = (weight.new_zeros(len(weight)) if bias is None else bias, "o")
    operands = (_windows(image, weight, stride), "byxrn"), (adjacent, "rno"), start
    order = ",b,yx,o,rn" if len(image) > 3 else "by,x,,o,rn"  # a tile needs several rows
    return [copying(adjacent, filters), _product(order, (output, "boyx"), *operands)]


def _backward(
    results: list[Any], grad: Tensor, image: Tensor, weight: Tensor, stride: list[int]
) -> list[KernelCall]:
    """Fills the gradients of the image, the weight and the bias, where they are wanted."""
    for_image, for_weight, for_bias = results
    kernel_calls, zero = [], grad.new_zeros(())
    if for_image is not None:
        sums = (_windows(for_image, weight, stride), "byxrn")
        operands = (grad, "boyx"), (_filters(weight), "orn")
        kernel_calls += [copying(for_image, zero), _product(",b,yxr,n,o", sums, *operands, sums)]
    if for_weight is not None:
        groups = _largest_divisor(len(image), MOST_GROUPS)
        strip = _largest_divisor(grad.shape[2], STRIP_NUMBERS // (len(weight) * grad.shape[3]))
        windows = (
            _windows(image, weight, stride).unflatten(1, (-1, strip)).unflatten(0, (groups, -1))
        )
        grads = grad.unflatten(2, (-1, strip)).unflatten(0, (groups, -1))
        operands = (windows, "gbsyxrn"), (grads, "gbosyx")
        shape = (*windows.shape[-2:], len(weight))
        partial, total = grad.new_empty(groups, *shape), grad.new_empty(1, *shape)
        kernel_calls += [
            copying(partial, zero),
            _product("gbs,n,r,o,yx", (partial, "grno"), *operands, (partial, "grno")),
            reducing("sum", total, partial),
            copying(_filters(for_weight), total[0].permute(2, 0, 1)),
        ]
    if for_bias is not None:
        kernel_calls.append(reducing("sum", for_bias.view(1, -1, 1, 1), grad))
    return kernel_calls


def _largest_divisor(number: int, most: int) -> int:
    return max((n for n in range(1, most + 1) if number % n == 0), default=1)


def _filters(weight: Tensor) -> Tensor:
    """A view of the weight as [o, r, n]."""
    return weight.permute(0, 2, 3, 1).view(len(weight), weight.shape[2], -1)


def _windows(image: Tensor, weight: Tensor, stride: list[int]) -> Tensor:
    """A view of the image's sliding windows as [b, y, x, r, n]."""
    (_, channels, height, width), down, across = weight.shape, stride[0], stride[-1]
    rows = image.permute(0, 2, 3, 1).view(len(image), image.shape[2], -1)
    return rows.unfold(1, height, down).unfold(2, width * channels, across * channels)


def _product(order: str, *operands: tuple[Tensor, str]) -> KernelCall:
    """A Matmul over named axes. `order` lists them for its five kinds of loop."""
    sizes = {name: size for t, names in operands for name, size in zip(names, t.shape, strict=True)}

    def axis(name: str) -> Axis:
        strides = (t.stride(names.index(name)) if name in names else 0 for t, names in operands)
        return Axis(sizes[name], tuple(4 * stride for stride in strides))

    outer, (rows,), inner, (columns,), depth = ([*map(axis, kind)] for kind in order.split(","))
    kernel = Matmul(rows, columns, merged(depth), tuple(outer), merged(inner))
    return KernelCall(kernel, [tensor for tensor, _ in operands])
