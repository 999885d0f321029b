"""Chooses the kernel for a matrix product, and lays out its operands for that kernel."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from rlctl.engine.native import processor
from rlctl.engine.native.kernel_calls import KernelCall, copying
from rlctl.engine.native.kernels import LANES, Axis
from rlctl.engine.native.products import SLICE_DEPTH, DeepMatmul, DotProducts, Matmul, SparseMatmul
from rlctl.engine.recording import Call, storage_of

MOST_WEIGHTS = 2**17  # more do not stay in the cache, and BLAS's blocking wins
NARROW = 4  # columns, up to which vectors are better laid along another axis


@dataclass
class Known:
    """What is known of a block of memory, until it is next written."""

    from_bools: bool = False  # such as a one-hot matrix
    # Transposed copies by view, one of which serves every step of an LSTM.
    copies: dict[tuple[int, ...], Tensor] = field(default_factory=dict)


def lower(call: Call, known: dict[int, Known]) -> list[KernelCall] | None:
    """The kernel calls for `mm` or `addmm`, or None where torch should do it."""
    *biases, left, right = call.args
    output = call.writes[0]
    if output.dtype != torch.float32 or call.kwargs or call.changed:
        return None
    is_sparse = known[storage_of(left)].from_bools and any(
        size >= 128 and step == 1 for size, step in zip(left.shape, left.stride(), strict=True)
    )
    # A weight's gradient is a sum over the batch, and its left operand is transposed.
    is_deep = not biases and left.stride(0) == 1 and len(right) > SLICE_DEPTH
    if not is_sparse and _suits_blas(left, right, weights=output if is_deep else right):
        return None
    kernel_calls: list[KernelCall] = []

    def with_adjacent_columns(matrix: Tensor) -> Tensor:
        if matrix.stride(1) == 1 or matrix.shape[1] == 1:
            return matrix
        copies = known[storage_of(matrix)].copies
        view = (matrix.data_ptr(), *matrix.shape, *matrix.stride())
        if view not in copies:
            copies[view] = matrix.new_empty(matrix.shape)
            kernel_calls.append(copying(copies[view], matrix))
        return copies[view]

    biases = [bias.expand(output.shape) for bias in biases]
    biases = [with_adjacent_columns(bias) if bias.stride(1) else bias for bias in biases]
    is_narrow = output.numel() and output.shape[1] <= NARROW and not is_sparse
    if is_narrow and is_deep and len(left) > NARROW:
        flipped = output.new_empty(output.T.shape)
        return [_dense([flipped, right.T, left.T], is_deep), copying(output, flipped.T)]
    if is_narrow and _suits_dot_products(left, biases):
        tensors = [output, left, with_adjacent_columns(right.T).T, *biases]
        return [*kernel_calls, KernelCall(DotProducts(*_axes(tensors), bool(biases)), tensors)]
    tensors = [output, left, with_adjacent_columns(right)]
    if is_sparse:
        start = copying(output, biases[0] if biases else output.new_zeros(()))
        return [*kernel_calls, start, _sparse(tensors)]
    return [*kernel_calls, _dense([*tensors, *biases], is_deep)]


def _suits_blas(left: Tensor, right: Tensor, weights: Tensor) -> bool:
    if processor.has("avx2"):
        return weights.numel() > MOST_WEIGHTS
    # Elsewhere the kernels have not been timed, and BLAS may have a matrix unit to itself.
    is_long = min(right.shape) > 16 and len(left) * right.numel() > 2**21
    return is_long or right.numel() > MOST_WEIGHTS


def _suits_dot_products(left: Tensor, biases: list[Tensor]) -> bool:
    """Whether the depth is whole vectors, and any bias one row of adjacent numbers."""
    plain_bias = all(
        (len(bias) == 1 or not bias.stride(0)) and bias[0].is_contiguous() for bias in biases
    )
    return left.stride(1) == 1 and left.shape[1] % LANES == 0 and plain_bias


def _dense(tensors: list[Tensor], is_deep: bool) -> KernelCall:
    rows, columns, depth = _axes(tensors)
    if is_deep and rows.size > LANES:  # with fewer rows, a slice is read too few times to pay
        return KernelCall(DeepMatmul(rows, columns, depth), tensors)
    return KernelCall(Matmul(rows, columns, (depth,), has_bias=len(tensors) > 3), tensors)


def _sparse(tensors: list[Tensor]) -> KernelCall:
    rows, columns, depth = _axes(tensors)
    outer, inner = (rows, depth) if tensors[1].stride(1) == 1 else (depth, rows)
    return KernelCall(SparseMatmul(outer, inner, columns), tensors)


def _axes(tensors: list[Tensor]) -> tuple[Axis, Axis, Axis]:
    """The rows, columns and depth of (output, left, right), and perhaps a bias."""
    output, left = tensors[:2]
    layouts = list(zip(tensors, ("rc", "rd", "dc", "rc"), strict=False))

    def axis(name: str, size: int) -> Axis:
        strides = (t.stride(dims.index(name)) if name in dims else 0 for t, dims in layouts)
        return Axis(size, tuple(4 * stride for stride in strides))

    return axis("r", len(output)), axis("c", output.shape[1]), axis("d", left.shape[1])
