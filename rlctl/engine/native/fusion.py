"""Joins neighbouring elementwise launches, so that what passes between them stays in registers."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from rlctl.engine.native.kernel_calls import Launch, loops, stepping
from rlctl.engine.native.kernels import LANES, Map, Step
from rlctl.engine.recording import Call, memory_of, view_of

LEAST_NUMBERS = 2048  # fewer stay in the cache anyway, and their kernels are shared


def fused(plan: Sequence[Launch | Call], temporaries: set[int]) -> list[Launch | Call]:
    last_use = {memory_of(t): index for index, each in enumerate(plan) for t in each.tensors}
    result: list[Launch | Call] = []
    chain: list[Launch] = []

    def close(index: int) -> None:
        spent = {m for m in _written(chain) if m in temporaries and last_use[m] < index}
        result.extend([_joined(chain, spent)] if len(chain) > 1 else chain)
        chain.clear()

    for index, each in enumerate(plan):
        launch = each if isinstance(each, Launch) and isinstance(each.kernel, Map) else None
        if launch and launch.tensors[0].numel() >= LEAST_NUMBERS:
            if not _can_join([*chain, launch]):
                close(index)
            chain.append(launch)
            continue
        # A small one, such as an optimiser's scalar, goes ahead of a chain that it does not touch.
        if (
            not launch
            or _written(chain) & _touched([launch])
            or _written([launch]) & _touched(chain)
        ):
            close(index)
        result.append(each)
    close(len(plan))
    return result


def _can_join(chain: list[Launch]) -> bool:
    """Each position must depend on no other, and the joint loop must still fill a vector."""
    views = _views(chain)
    if len({tensor.shape for tensor in views.values()}) > 1:
        return False
    memories = [memory_of(tensor) for tensor in views.values()]
    if any(memories.count(memory) > 1 for memory in _written(chain)):
        return False
    inner = loops(list(views.values()))[-1]
    steps = zip(inner.strides, views.values(), strict=True)
    return inner.size >= LANES and all(step in (0, tensor.itemsize) for step, tensor in steps)


def _joined(chain: list[Launch], spent: set[int]) -> Launch:
    """`spent` memory is never read after the chain."""
    views = _views(chain)
    place = {view: position for position, view in enumerate(views)}
    steps = []
    for kernel, tensors in chain:
        output, *inputs = (place[view_of(tensor)] for tensor in tensors)
        (step,) = cast(Map, kernel).steps
        kept = memory_of(tensors[0]) not in spent
        steps.append(Step(step.formula, step.kind, tuple(inputs), output, kept))
    return stepping(steps, list(views.values()))


def _views(chain: list[Launch]) -> dict[tuple[object, ...], Tensor]:
    return {view_of(tensor): tensor for launch in chain for tensor in launch.tensors}


def _written(chain: list[Launch]) -> set[int]:
    return {memory_of(launch.tensors[0]) for launch in chain}


def _touched(chain: list[Launch]) -> set[int]:
    return {memory_of(tensor) for launch in chain for tensor in launch.tensors}
