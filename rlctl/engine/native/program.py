"""Replays a recording on fixed buffers: by kernels where they exist, by torch elsewhere."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

import torch

from rlctl.engine.native.blocks import Blocks, in_blocks
from rlctl.engine.native.epilogues import with_epilogues
from rlctl.engine.native.fusion import fused
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.linking import link
from rlctl.engine.native.lowering import is_constant, lower_all
from rlctl.engine.native.memory import reuse_memory
from rlctl.engine.native.rewrites import REWRITES
from rlctl.engine.recording import Call, Recording, outputs_of, record, storage_of, tensors_in


class Program:
    """A function as it ran once, at machine speed. It takes over a recording that it is given."""

    def __init__(self, source: Callable[[], None] | Recording) -> None:
        recording = source if isinstance(source, Recording) else record(source, REWRITES)
        calls = _without_constants(_without_dead_calls(recording.calls))
        temporaries = _temporaries(calls)
        joined = with_epilogues(fused(lower_all(calls), temporaries), temporaries)
        self.plan = in_blocks(joined, temporaries)  # keeps every buffer alive
        reuse_memory([each.tensors for each in self.plan], temporaries)
        self._steps = steps_for(self.plan)

    def __call__(self) -> None:
        for step in self._steps:
            step()

    @property
    def without_kernel(self) -> set[str]:
        """The operations that torch still does."""
        return {each.name for each in self.plan if isinstance(each, Call)}


def steps_for(plan: list[KernelCall | Blocks | Call]) -> list[Callable[[], object]]:
    """One foreign call for each run of kernel calls, and one call of torch for all else."""
    steps: list[Callable[[], object]] = []
    for _, group in groupby(plan, key=lambda each: isinstance(each, Call)):
        run = list(group)
        steps += [_torch_step(each) for each in run if isinstance(each, Call)]
        if kernel_calls := [each for each in run if not isinstance(each, Call)]:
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
