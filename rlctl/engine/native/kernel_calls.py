"""A kernel with the tensors that it works on, and the loops that cover those tensors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlctl.engine.native.kernels import LANES, Axis, Fold, Interleave, Kernel, Map, Step

KINDS = {
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float32: "float",
    torch.float64: "double",
}


class KernelCall(NamedTuple):
    kernel: Kernel
    tensors: list[Tensor]

    @property
    def writes(self) -> list[Tensor]:
        steps: Sequence[Step] = getattr(self.kernel, "steps", ())
        return [self.tensors[0], *(self.tensors[step.output] for step in steps)]


def mapping(formula: str, dtype: torch.dtype, output: Tensor, inputs: list[Tensor]) -> KernelCall:
    tensors = [output, *(tensor.expand(output.shape) for tensor in inputs)]
    return stepping([Step(formula, KINDS[dtype], tuple(range(1, len(tensors))))], tensors)


def stepping(steps: Sequence[Step], tensors: list[Tensor]) -> KernelCall:
    kinds = tuple(KINDS[tensor.dtype] for tensor in tensors)
    return KernelCall(Map(tuple(steps), kinds, loops(tensors)), tensors)


def copying(output: Tensor, source: Tensor) -> KernelCall:
    tensors = [output, source.expand(output.shape)]
    axes = loops(tensors)
    if source.dtype == output.dtype and _interleaves(axes, output.itemsize):
        return KernelCall(Interleave(KINDS[output.dtype], axes), tensors)
    return mapping("copy", output.dtype, output, [source])


def _interleaves(axes: Sequence[Axis], itemsize: int) -> bool:
    if len(axes) < 2:
        return False
    along, across = axes[-2:]
    is_woven = along.strides == (across.size * itemsize, itemsize) and across.strides[0] == itemsize
    return is_woven and 2 <= across.size <= 4 and along.size >= 16 * LANES


def reducing(reduction: str, output: Tensor, source: Tensor) -> KernelCall:
    """Folds the axes in which `output` has size 1."""
    tensors, dims = [output.expand(source.shape), source], range(source.ndim)
    kept = loops(tensors, (dim for dim in dims if output.shape[dim] > 1))
    reduced = loops(tensors, (dim for dim in dims if output.shape[dim] == 1))
    kinds = (KINDS[output.dtype], KINDS[source.dtype])
    return KernelCall(Fold(reduction, kinds, kept, reduced), tensors)


def merged(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """The fewest loops that visit the same places in the same order."""
    fewest: list[Axis] = []
    for axis in (axis for axis in axes if axis.size != 1):
        if fewest and fewest[-1].strides == tuple(s * axis.size for s in axis.strides):
            axis = Axis(fewest.pop().size * axis.size, axis.strides)
        fewest.append(axis)
    return tuple(fewest)


def loops(tensors: Sequence[Tensor], dims: Iterable[int] | None = None) -> tuple[Axis, ...]:
    """The fewest loops that cover `dims`, or all, in the order of the first tensor's memory."""
    shape = tensors[0].shape
    dims = range(len(shape)) if dims is None else dims
    axes = [Axis(shape[d], tuple(t.stride(d) * t.itemsize for t in tensors)) for d in dims]
    return merged(sorted(axes, key=lambda axis: axis.strides, reverse=True))
