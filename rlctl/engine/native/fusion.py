"""Joins neighbouring elementwise kernels, so that what passes between them stays in registers."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from rlctl.engine.native.kernel_calls import KernelCall, loops, stepping
from rlctl.engine.native.kernels import LANES, Map, Step
from rlctl.engine.recording import Call, storage_of, view_of

LEAST_NUMBERS = 2048  # fewer stay in the cache anyway, and their kernels are shared


def fused(plan: Sequence[KernelCall | Call], temporaries: set[int]) -> list[KernelCall | Call]:
    last_use = {storage_of(t): index for index, each in enumerate(plan) for t in each.tensors}
    result: list[KernelCall | Call] = []
    chain: list[KernelCall] = []

    def close(index: int) -> None:
        spent = {m for m in _written(chain) if m in temporaries and last_use[m] < index}
        result.extend([_joined(chain, spent)] if len(chain) > 1 else chain)
        chain.clear()

    for index, each in enumerate(plan):
        kernel_call = (
            each if isinstance(each, KernelCall) and isinstance(each.kernel, Map) else None
        )
        if kernel_call and kernel_call.tensors[0].numel() >= LEAST_NUMBERS:
            if not _can_join([*chain, kernel_call]):
                close(index)
            chain.append(kernel_call)
            continue
        # A small one, such as an optimiser's scalar, goes ahead of a chain that it does not touch.
        if (
            not kernel_call
            or _written(chain) & _touched([kernel_call])
            or _written([kernel_call]) & _touched(chain)
        ):
            close(index)
        result.append(each)
    close(len(plan))
    return result


def _can_join(chain: list[KernelCall]) -> bool:
    """Whether each position depends on no other, and the joint loop would still fill a vector."""
    views = _views(chain)
    if len({tensor.shape for tensor in views.values()}) > 1:
        return False
    memories = [storage_of(tensor) for tensor in views.values()]
    if any(memories.count(memory) > 1 for memory in _written(chain)):
        return False
    inner = loops(list(views.values()))[-1]
    steps = zip(inner.strides, views.values(), strict=True)
    return inner.size >= LANES and all(step in (0, tensor.itemsize) for step, tensor in steps)


def _joined(chain: list[KernelCall], spent: set[int]) -> KernelCall:
    """One kernel call for the chain. It does not store `spent` results, which nothing reads."""
    views = _views(chain)
    place = {view: position for position, view in enumerate(views)}
    steps = []
    for kernel, tensors in chain:
        output, *inputs = (place[view_of(tensor)] for tensor in tensors)
        (step,) = cast(Map, kernel).steps
        kept = storage_of(tensors[0]) not in spent
        steps.append(Step(step.formula, step.kind, tuple(inputs), output, kept))
    return stepping(steps, list(views.values()))


def _views(chain: list[KernelCall]) -> dict[tuple[object, ...], Tensor]:
    return {view_of(tensor): tensor for kernel_call in chain for tensor in kernel_call.tensors}


def _written(chain: list[KernelCall]) -> set[int]:
    return {storage_of(kernel_call.tensors[0]) for kernel_call in chain}


def _touched(chain: list[KernelCall]) -> set[int]:
    return {storage_of(tensor) for kernel_call in chain for tensor in kernel_call.tensors}
