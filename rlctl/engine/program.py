"""Replays a recording on fixed buffers: by kernels where they exist, by torch elsewhere."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import groupby

import torch
from torch.utils._pytree import tree_leaves

from rlctl.engine.launches import Launch
from rlctl.engine.linking import link
from rlctl.engine.lowering import is_constant, lower_all
from rlctl.engine.recording import Call, memory_of, record, tensors_in
from rlctl.engine.rewrites import REWRITES


class Program:
    """`function`, as it ran once, at machine speed."""

    def __init__(self, function: Callable[[], None]) -> None:
        calls = _without_constants(_without_dead_calls(record(function, REWRITES)))
        _reuse_memory(calls)
        self._plan = list(zip(calls, lower_all(calls), strict=True))  # keeps every buffer alive
        self._tables: list[torch.Tensor] = []
        self._steps: list[Callable[[], object]] = []
        for by_torch, group in groupby(self._plan, key=lambda entry: entry[1] is None):
            if by_torch:
                self._steps += [_torch_step(call) for call, _ in group]
            elif joined := [each for _, launches in group for each in launches or list[Launch]()]:
                self._steps.append(link(joined, self._tables))

    def __call__(self) -> None:
        for step in self._steps:
            step()

    @property
    def without_kernel(self) -> set[str]:
        """The operations that torch still does."""
        return {call.name for call, launches in self._plan if launches is None}


def _torch_step(call: Call) -> Callable[[], object]:
    if call.name in ("mm", "addmm"):
        return partial(getattr(torch, call.name), *call.args, **call.kwargs, out=call.results[0])

    def replay() -> None:
        results = tree_leaves(call.op(*call.args, **call.kwargs))
        for buffer, result in zip(call.results, results, strict=False):
            if buffer is not None:
                buffer.copy_(result)

    return replay


def _temporaries(calls: list[Call]) -> set[int]:
    return {memory_of(tensor) for call in calls for tensor in tensors_in(call.results)}


def _without_dead_calls(calls: list[Call]) -> list[Call]:
    """Keeps the calls that lead to a write outside the function."""
    unread, kept = _temporaries(calls), []
    for call in reversed(calls):
        if any(tensor.numel() and memory_of(tensor) not in unread for tensor in call.writes):
            unread -= set(map(memory_of, call.reads))
            kept.append(call)
    return kept[::-1]


def _without_constants(calls: list[Call]) -> list[Call]:
    """Drops the calls whose results can never differ from the recorded ones."""
    changed = {memory_of(tensor) for call in calls for tensor in call.changed}
    constants: set[int] = set()
    kept = []
    for call in calls:
        writes = set(map(memory_of, call.writes))
        if writes & changed or not (
            is_constant(call) or constants >= {*map(memory_of, call.reads)}
        ):
            kept.append(call)
        else:
            constants |= writes
    return kept


def _reuse_memory(calls: list[Call]) -> None:
    """Moves each temporary into the memory of one that is finished with, to stay in the cache."""
    uses = [[(memory_of(t), t) for t in call.reads + tensors_in(call.results)] for call in calls]
    last_use = {memory: index for index, used in enumerate(uses) for memory, _ in used}
    temporaries = _temporaries(calls)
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
