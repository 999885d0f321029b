"""Replays a recording on fixed buffers: by kernels where they exist, by torch elsewhere."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import groupby

import torch

from rlctl.engine.native.fusion import fused
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.linking import link
from rlctl.engine.native.lowering import is_constant, lower_all
from rlctl.engine.native.rewrites import REWRITES
from rlctl.engine.recording import Call, Recording, outputs_of, record, storage_of, tensors_in


class Program:
    """A function as it ran once, at machine speed. It takes over a recording that it is given."""

    def __init__(self, source: Callable[[], None] | Recording) -> None:
        recording = source if isinstance(source, Recording) else record(source, REWRITES)
        calls = _without_constants(_without_dead_calls(recording.calls))
        temporaries = _temporaries(calls)
        self.plan = fused(lower_all(calls), temporaries)  # keeps every buffer alive
        _reuse_memory(self.plan, temporaries)
        self._steps = steps_for(self.plan)

    def __call__(self) -> None:
        for step in self._steps:
            step()

    @property
    def without_kernel(self) -> set[str]:
        """The operations that torch still does."""
        return {each.name for each in self.plan if isinstance(each, Call)}


def steps_for(plan: list[KernelCall | Call]) -> list[Callable[[], object]]:
    """One foreign call for each run of kernel calls, and one call of torch for all else."""
    steps: list[Callable[[], object]] = []
    for _, group in groupby(plan, key=type):
        run = list(group)
        steps += [_torch_step(each) for each in run if isinstance(each, Call)]
        if kernel_calls := [each for each in run if isinstance(each, KernelCall)]:
            steps.append(link(kernel_calls))
    return steps


def _torch_step(call: Call) -> Callable[[], object]:
    if call.name in ("mm", "addmm") and call.results[0] is not None:
        return partial(getattr(torch, call.name), *call.args, **call.kwargs, out=call.results[0])

    def replay() -> None:
        results = outputs_of(call.op(*call.args, **call.kwargs))
        for buffer, result in zip(call.results, results, strict=False):
            if buffer is not None:
                buffer.copy_(result)

    return replay


def _temporaries(calls: list[Call]) -> set[int]:
    return {storage_of(t) for call in calls for t in tensors_in(call.results) if t.numel()}


def _without_dead_calls(calls: list[Call]) -> list[Call]:
    """Keeps the calls that lead to a write outside the function, and those that only check."""
    unread, kept = _temporaries(calls), []
    for call in reversed(calls):
        needed = any(tensor.numel() and storage_of(tensor) not in unread for tensor in call.writes)
        if needed or not call.writes:
            unread -= set(map(storage_of, call.reads))
            kept.append(call)
    return kept[::-1]


def _without_constants(calls: list[Call]) -> list[Call]:
    """Drops the calls whose results can never differ from the recorded ones."""
    changed = {storage_of(tensor) for call in calls for tensor in call.changed}
    constants: set[int] = set()
    kept = []
    for call in calls:
        writes = set(map(storage_of, call.writes))
        reads = {storage_of(tensor) for tensor in call.reads if tensor.numel()}
        if writes & changed or not (is_constant(call) or constants >= reads):
            kept.append(call)
        else:
            constants |= writes
    return kept


def _reuse_memory(plan: list[KernelCall | Call], temporaries: set[int]) -> None:
    """Moves each temporary into the memory of one that is finished with, to stay in the cache."""
    uses = [[(storage_of(t), t) for t in each.tensors] for each in plan]
    last_use = {memory: index for index, used in enumerate(uses) for memory, _ in used}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for index, used in enumerate(uses):
        for memory, tensor in used:
            if memory in temporaries:
                if memory not in homes:
                    own = tensor.untyped_storage()
                    homes[memory] = free[own.nbytes()].pop() if free[own.nbytes()] else own
                tensor.set_(homes[memory], tensor.storage_offset(), tensor.shape, tensor.stride())
        for memory in dict.fromkeys(m for m, _ in used if m in homes and last_use[m] == index):
            free[homes[memory].nbytes()].append(homes[memory])
