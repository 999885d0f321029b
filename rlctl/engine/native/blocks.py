"""Runs a large batch through many kernels a block of rows at a time.

A block's temporaries stay in the cache, and threads can take whole blocks. Each block has its own
partial result for a sum over the rows, so the number of threads changes no bit.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlctl.engine.native.kernel_calls import KernelCall, reducing
from rlctl.engine.native.kernels import LANES
from rlctl.engine.native.memory import reuse_memory
from rlctl.engine.native.products import DENSE_PRODUCTS
from rlctl.engine.native.stages import Layout, RowCall, batch_size, layout, stages
from rlctl.engine.recording import Call, storage_of

BLOCK_ROWS = 256
PARTIAL_SHARE = 8  # a block's products give at least this many times the bytes of its partial sums


class Blocks(NamedTuple):
    """Kernel calls to make for each of these blocks, in any order of the blocks."""

    kernel_calls: list[KernelCall]  # for block 0
    moves: list[list[int]]  # how far each of their pointers moves from one block to the next
    numbers: range
    scratch: dict[int, int]  # the start and size of the memory that each thread needs a copy of

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for kernel_call in self.kernel_calls for tensor in kernel_call.tensors]


def in_blocks(
    plan: Sequence[KernelCall | Call], temporaries: set[int]
) -> list[KernelCall | Blocks | Call]:
    """The plan, with `Blocks` for each stage that multiplies matrices on enough rows."""
    rows = batch_size(plan)
    if rows < 2 * BLOCK_ROWS:
        return list(plan)
    uses = Counter(storage_of(tensor) for each in plan for tensor in each.tensors)
    result: list[KernelCall | Blocks | Call] = []
    for by_row, then in stages(plan, rows):
        size = _block_size(by_row, rows)
        if size < rows:
            private = _private_memory(by_row, uses, temporaries)
            result += _blocked(by_row, rows, size, private)
        else:
            result += [each.kernel_call for each in by_row]
        result += then
    return result


def _block_size(stage: list[RowCall], rows: int) -> int:
    """The rows in a block. A divisor is preferred, since a shorter block needs its own kernels."""
    products = [each for each in stage if isinstance(each.kernel_call.kernel, DENSE_PRODUCTS)]
    row_bytes = sum(each.pitches[0] for each in products)
    if not row_bytes:
        return rows
    partial_bytes = sum(
        each.kernel_call.tensors[0].nbytes for each in products if each.cut.reduction
    )
    least = max(BLOCK_ROWS, PARTIAL_SHARE * partial_bytes // row_bytes // LANES * LANES)
    return next((size for size in range(least, 2 * least) if rows % size == 0), least)


def _private_memory(
    stage: list[RowCall], uses: Counter[int], temporaries: set[int]
) -> dict[int, int]:
    """The pitch of each temporary that only this stage uses, and always by row."""
    layouts: dict[int, list[Layout]] = defaultdict(list)
    for each in stage:
        for tensor, pitch in zip(each.kernel_call.tensors, each.pitches, strict=True):
            layouts[storage_of(tensor)].append(layout(tensor, pitch))
    return {
        memory: found[0][0]
        for memory, found in layouts.items()
        if memory in temporaries and found[0] and found.count(found[0]) == uses[memory]
    }


def _blocked(
    stage: list[RowCall], rows: int, size: int, private: dict[int, int]
) -> list[KernelCall | Blocks]:
    """The whole blocks, any shorter one, and then the calls that join their partial results."""
    whole, rest = divmod(rows, size)
    count = whole + bool(rest)
    scratch = {m: torch.empty(size * pitch, dtype=torch.uint8) for m, pitch in private.items()}
    places: list[list[Tensor]] = []
    moves: list[list[int]] = []
    joins: list[KernelCall] = []
    for (_, tensors), cut, _, pitches in stage:
        places.append(list(tensors))
        moves.append([size * pitch for pitch in pitches])
        for position, (tensor, pitch) in enumerate(zip(tensors, pitches, strict=True)):
            if (memory := storage_of(tensor)) in scratch:
                places[-1][position] = scratch[memory][(tensor.data_ptr() - memory) % pitch :]
                moves[-1][position] = 0
        if cut.reduction:
            numbers = tensors[0].untyped_storage().nbytes() // tensors[0].itemsize
            partials = tensors[0].new_empty(count, numbers)
            places[-1][0], moves[-1][0] = partials, partials[0].nbytes
            joins.append(
                reducing(cut.reduction, tensors[0].as_strided((1, numbers), (0, 1)), partials)
            )
    sizes = {storage_of(memory): memory.nbytes for memory in scratch.values()}
    reuse_memory(places, set(sizes))
    in_use = {storage_of(tensor) for tensors in places for tensor in tensors}

    def blocks(block_rows: int, numbers: range) -> Blocks:
        kernels = [each.cut.shortened(block_rows * each.turns) for each in stage]
        needed = {memory: sizes[memory] for memory in sizes.keys() & in_use}
        return Blocks([*map(KernelCall, kernels, places)], moves, numbers, needed)

    last = [blocks(rest, range(whole, count))] if rest else []
    return [blocks(size, range(whole)), *last, *joins]
