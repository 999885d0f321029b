"""Chooses the kernels that do a recorded call's work."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rlctl.engine.native import convolutions, matrices
from rlctl.engine.native.formulas import FORMULAS, REDUCTIONS
from rlctl.engine.native.kernel_calls import KINDS, KernelCall, copying, mapping, reducing
from rlctl.engine.native.kernels import CopyRows
from rlctl.engine.native.matrices import Known
from rlctl.engine.recording import LITERAL, Call, extent_of, storage_of, view_of

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
LOGICAL = {"logical_and", "logical_or", "logical_not"}
LONGEST_FLOAT32_SUM = 2**16  # a longer one is taken in float64, or its rounding errors add up
ALIASES = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_not": "logical_not"}


def lower_all(calls: Sequence[Call]) -> list[KernelCall | Call]:
    """Replaces each call by kernel calls, and keeps those that no kernel fits."""
    known: dict[int, Known] = defaultdict(Known)
    lowered: list[KernelCall | Call] = []
    for call in calls:
        kernel_calls = _lower(call, known)
        lowered += [call] if kernel_calls is None else kernel_calls
        from_bools = call.name == "_to_copy" and call.args[0].dtype == torch.bool
        known.update({storage_of(tensor): Known(from_bools) for tensor in call.writes})
    return lowered


def _lower(call: Call, known: dict[int, Known]) -> list[KernelCall] | None:
    if not _suits_kernels(call):
        return None
    name, output, args = call.name.removesuffix("_"), call.writes[0], _arguments(call)
    if name in ALIASES and output.dtype == torch.bool:
        name = ALIASES[name]
    match name:
        case "empty" | "empty_like" | "new_empty" | "empty_strided" | "new_empty_strided":
            return []
        case "clone" | "_to_copy":
            return [copying(output, args[0])]
        case "copy" | "fill":
            return [copying(output, _as_tensor(args[1], output.dtype))]
        case "zero":
            return [copying(output, output.new_zeros(()))]
        case "mm" | "addmm":
            return matrices.lower(call, known)
        case "convolution" | "convolution_backward":
            return convolutions.lower(name, args, call.results)
        case "index_select":
            return _copy_rows(output, args[0], args[1], args[2], scatter=False)
        case "index_copy":
            return (
                _copy_rows(output, args[3], args[1], args[2], scatter=True)
                if call.changed
                else None
            )
    if is_constant(call):
        return [copying(output, call.op(*call.args, **call.kwargs))]
    if name in REDUCTIONS:
        return _reduce(name, output, *call.args[:2])
    return _elementwise(name, output, args) if name in FORMULAS else None


def _suits_kernels(call: Call) -> bool:
    if not call.writes or any(argument.is_out for argument in call.op._schema.arguments):
        return False
    if not all(t.dtype in KINDS and t.is_cpu and not t.is_neg() for t in call.tensors):
        return False
    return not any(_order_matters(output, call.reads) for output in call.changed)


def _order_matters(output: Tensor, inputs: list[Tensor]) -> bool:
    """Whether writing one number of `output` might change another that is yet to be read."""
    reach = 0
    for stride, size in sorted(zip(output.stride(), output.shape, strict=True)):
        if size > 1 and stride <= reach:  # it overlaps itself
            return True
        reach += stride * (size - 1)
    start, end = extent_of(output)
    others = (extent_of(each) for each in inputs if view_of(each) != view_of(output))
    return any(low < end and start < high for low, high in others)


def is_constant(call: Call) -> bool:
    """Whether it is a factory, such as `arange` or `zeros_like`, which reads no values."""
    name = call.name
    return not call.reads or name == LITERAL or name.startswith("new_") or name.endswith("_like")


def _arguments(call: Call) -> list[Any]:
    """Every argument in the schema's order, defaults filled in."""
    rest = call.op._schema.arguments[len(call.args) :]
    return [*call.args, *(call.kwargs.get(arg.name, arg.default_value) for arg in rest)]


def _as_tensor(value: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(value, Tensor):
        return value
    widest = torch.float64 if isinstance(value, float) else torch.int64
    return torch.tensor(value, dtype=widest).to(dtype)


def _elementwise(name: str, output: Tensor, args: list[Any]) -> list[KernelCall] | None:
    if len(args) != FORMULAS[name].__code__.co_argcount:  # another overload, like floor division
        return None
    if any(arg is None for arg in args):
        return None
    dtype = _type_to_compute_in(name, output, args)
    if not dtype.is_floating_point and name not in LOGICAL:
        if not all(_fits(arg, dtype) for arg in args):  # torch's rule differs by operation
            return None
        if dtype in (torch.bool, torch.uint8):  # the formulas' arithmetic is signed
            dtype = torch.int32
    return [mapping(name, dtype, output, [_as_tensor(arg, dtype) for arg in args])]


def _type_to_compute_in(name: str, output: Tensor, args: list[Any]) -> torch.dtype:
    if name in LOGICAL:
        return torch.bool
    if name in COMPARISONS:
        return torch.result_type(*args)
    # An operation in place computes in the type of a wider operand, unless that is a scalar.
    operands = (arg for arg in args if isinstance(arg, Tensor) and (arg.ndim or not output.ndim))
    return reduce(torch.promote_types, (operand.dtype for operand in operands), output.dtype)


def _fits(value: Any, dtype: torch.dtype) -> bool:
    """Whether this integer or boolean type is sure to hold `value`."""
    if isinstance(value, Tensor):
        return torch.promote_types(value.dtype, dtype) == dtype
    if dtype == torch.bool:
        return value in (0, 1)
    return isinstance(value, int) and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max


def _reduce(name: str, output: Tensor, source: Tensor, dims: Any = None) -> list[KernelCall] | None:
    if output.dtype not in (torch.float32, torch.float64, torch.int64) or not source.numel():
        return None
    folded = {dim % max(source.ndim, 1) for dim in dims} if dims else set(range(source.ndim))
    shape = [1 if dim in folded else size for dim, size in enumerate(source.shape)]
    is_long = source.numel() > LONGEST_FLOAT32_SUM * output.numel()
    if name == "sum" and output.dtype == torch.float32 and is_long:
        total = output.new_empty(shape, dtype=torch.float64)
        return [reducing(name, total, source), copying(output.view(shape), total)]
    return [reducing(name, output.view(shape), source)]


def _copy_rows(
    output: Tensor, source: Tensor, dim: int, index: Tensor, *, scatter: bool
) -> list[KernelCall] | None:
    if dim or index.dtype != torch.int64 or not (output.is_contiguous() and index.is_contiguous()):
        return None
    if not (source.ndim and source.numel() and output.ndim):
        return None
    kernel_calls = (
        [] if source.is_contiguous() else [copying(source.new_empty(source.shape), source)]
    )
    source = kernel_calls[0].tensors[0] if kernel_calls else source
    limit = len(output if scatter else source)
    kernel = CopyRows(index.numel(), source[0].numel() * source.itemsize, scatter, limit)
    return [*kernel_calls, KernelCall(kernel, [output, source, index])]
