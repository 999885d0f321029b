"""Finds the stretches of a plan in which each row of a batch depends on no other row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rlctl.engine.native.cutting import Cut, cuts
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.products import Matmul
from rlctl.engine.recording import Call, extent_of, storage_of


class RowCall(NamedTuple):
    """A kernel call that can be run on some of the batch's rows at a time."""

    kernel_call: KernelCall
    cut: Cut
    turns: int  # of the cut loop, for each row
    pitches: list[int]  # each tensor's bytes from row to row, or 0 where all rows share it


class Stage(NamedTuple):
    by_row: list[RowCall]
    then: list[KernelCall | Call]  # these need all rows done, or have nothing to do with rows


# Two tensors in one block of memory give each row the same bytes if their layouts are equal.
Layout = tuple[int, int] | None


def batch_size(plan: Sequence[KernelCall | Call]) -> int:
    """The number of rows on which most of the plan's matrix products are spent, or 0."""
    work: Counter[int] = Counter()
    for each in plan:
        if isinstance(each, KernelCall) and isinstance(each.kernel, Matmul):
            output, _, right = each.tensors[:3]
            if output.ndim == 2:
                work[len(output)] += len(output) * right.numel()
    return max(work, key=work.__getitem__, default=0)


def stages(plan: Sequence[KernelCall | Call], rows: int) -> list[Stage]:
    """The plan in an order that gives the same result, with each call as late as it can be.

    Being late brings a forward pass into one stage with its backward pass, although that needs a
    sum over all rows first: the count by which the loss is divided.
    """
    # Phases count back from the end: 0 is the last stage's `then`, 1 its `by_row`, and so on.
    later: dict[int, set[tuple[int, Layout, bool]]] = defaultdict(set)
    by_row: dict[int, list[RowCall]] = defaultdict(list)
    whole: dict[int, list[KernelCall | Call]] = defaultdict(list)
    for each in reversed(plan):
        row_call = _by_row(each, rows) if isinstance(each, KernelCall) else None
        pitches = row_call.pitches if row_call else [0] * len(each.tensors)
        written = set(map(storage_of, each.writes))
        uses = [
            (storage_of(tensor), layout(tensor, pitch), storage_of(tensor) in written)
            for tensor, pitch in zip(each.tensors, pitches, strict=True)
            if tensor.numel()
        ]
        phase = 0
        for memory, own, writes in uses:
            for other_phase, other, other_writes in later[memory]:
                if writes or other_writes:
                    crosses_rows = row_call and (own is None or own != other)
                    phase = max(phase, other_phase + 1 if crosses_rows else other_phase)
        if phase % 2 != (1 if row_call else 0):
            phase += 1
        if row_call:
            by_row[phase].append(row_call)
        else:
            whole[phase].append(each)
        for memory, own, writes in uses:
            later[memory].add((phase, own, writes))
    earliest = max([*by_row, *whole]) // 2
    return [Stage(by_row[2 * n + 1][::-1], whole[2 * n][::-1]) for n in range(earliest, -1, -1)]


def layout(tensor: Tensor, pitch: int) -> Layout:
    """The pitch, and how many rows of its memory lie before the tensor. None if rows share it."""
    return (pitch, (tensor.data_ptr() - storage_of(tensor)) // pitch) if pitch else None


def _by_row(kernel_call: KernelCall, rows: int) -> RowCall | None:
    tensors = kernel_call.tensors
    if not any(rows in tensor.shape for tensor in tensors):
        return None
    for cut in cuts(kernel_call.kernel):
        turns, rest = divmod(cut.axis.size, rows)
        pitches = [stride * turns for stride in cut.axis.strides]
        if rest or not turns or (cut.reduction and not _fills_its_memory(tensors[0])):
            continue
        if all(
            _keeps_rows_apart(t, pitch, rows) for t, pitch in zip(tensors, pitches, strict=True)
        ):
            return RowCall(kernel_call, cut, turns, pitches)
    return None


def _keeps_rows_apart(tensor: Tensor, pitch: int, rows: int) -> bool:
    """Whether each row lies within one stretch of `pitch` bytes, from the memory's start on."""
    start, end = extent_of(tensor)
    return not pitch or (start - storage_of(tensor)) % pitch + end - start <= rows * pitch


def _fills_its_memory(tensor: Tensor) -> bool:
    distinct = tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
    return distinct.numel() * tensor.itemsize == tensor.untyped_storage().nbytes()
