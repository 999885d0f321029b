"""Joins a matrix product with the elementwise kernel that reads it, such as its activation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.kernels import LANES, Axis, Map, Step
from rlctl.engine.native.products import Matmul
from rlctl.engine.recording import Call, storage_of, view_of

LEAST_NUMBERS = 2**15  # fewer gain too little to repay compiling a kernel for each pairing
REACH = 8  # calls that a product may be moved past, as those for the gradients of its layer


def with_epilogues(
    plan: Sequence[KernelCall | Call], temporaries: set[int]
) -> list[KernelCall | Call]:
    last_use = {storage_of(t): index for index, each in enumerate(plan) for t in each.tensors}
    result: list[KernelCall | Call] = []
    for index, each in enumerate(plan):
        result.append(each)
        if not isinstance(each, KernelCall) or not isinstance(each.kernel, Map):
            continue
        if each.tensors[0].numel() < LEAST_NUMBERS:
            continue
        for place in range(len(result) - 2, max(len(result) - 2 - REACH, -1), -1):
            product, between = result[place], result[place + 1 : -1]
            if isinstance(product, KernelCall) and _can_join(product, between, each):
                memory = storage_of(product.tensors[0])
                is_spent = memory in temporaries and last_use[memory] == index
                result[place:] = [*between, _joined(product, each, is_spent)]
                break
    return result


def _can_join(product: KernelCall, between: list[KernelCall | Call], reader: KernelCall) -> bool:
    kernel, (output, *operands) = product
    if not isinstance(kernel, Matmul) or kernel.steps or kernel.columns.size < LANES:
        return False
    shared = {view_of(t) for t in reader.tensors if storage_of(t) == storage_of(output)}
    if shared != {view_of(output)} or not all(_lines_up(t, output) for t in reader.tensors):
        return False
    written = [output, *(tensor for each in [*between, reader] for tensor in each.writes)]
    passed = (tensor for each in between for tensor in each.tensors)
    return _are_apart(operands, written) and _are_apart([output], [*passed])


def _lines_up(tensor: Tensor, output: Tensor) -> bool:
    """Whether the product's loops can walk it: it is laid out like the output, or one number."""
    strides_fit = tensor.stride() == output.stride() or not any(tensor.stride())
    return tensor.dtype == torch.float32 and strides_fit


def _are_apart(these: list[Tensor], those: list[Tensor]) -> bool:
    return set(map(storage_of, these)).isdisjoint(map(storage_of, those))


def _joined(product: KernelCall, reader: KernelCall, is_spent: bool) -> KernelCall:
    """One call for both. It stores the bare product only if that is not spent."""
    kernel, tensors = product
    assert isinstance(kernel, Matmul) and isinstance(reader.kernel, Map)
    extras = {view_of(t): t for t in reader.tensors if view_of(t) != view_of(tensors[0])}
    positions = {view: position for position, view in enumerate(extras, len(tensors))}
    places = [positions.get(view_of(tensor), 0) for tensor in reader.tensors]
    steps = [Step("copy", "float", (0,), 0, kept=not is_spent)]
    for step in reader.kernel.steps:
        inputs = tuple(places[position] for position in step.inputs)
        steps.append(step._replace(inputs=inputs, output=places[step.output]))

    def widened(axis: Axis) -> Axis:
        more = (axis.strides[0] if any(tensor.stride()) else 0 for tensor in extras.values())
        return Axis(axis.size, (*axis.strides, *more))

    loops = {
        name: tuple(map(widened, getattr(kernel, name))) for name in ("depth", "outer", "inner")
    }
    rows, columns = widened(kernel.rows), widened(kernel.columns)
    joint = Matmul(rows, columns, **loops, has_bias=kernel.has_bias, steps=tuple(steps))
    return KernelCall(joint, [*tensors, *extras.values()])
