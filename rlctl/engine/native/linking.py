"""Joins kernel calls into one foreign call.

A table is a count of rows, a word of state, then rows of two addresses: a kernel's, and that of its
pointers. The state is the address of the word in which a kernel reports an index out of range. In a
table that threads share, `Fork` turns it into their counter.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import add

import torch
from torch import Tensor

from rlctl.engine.native import jit, processor, threads
from rlctl.engine.native.blocks import Blocks
from rlctl.engine.native.ir import Function, Value
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.kernels import CopyRows, Kernel
from rlctl.engine.recording import storage_of

FLUSH_TO_ZERO = 1 << 15  # its bit in the control register

Row = tuple[Kernel, list[int]]  # with its pointers


def link(plan: Sequence[KernelCall | Blocks]) -> Callable[[], None]:
    """A function that runs the plan in order. The caller keeps its tensors alive."""
    linker = _Linker()
    jit.compile_kernels([InTurn(), *(kernel for each in plan for kernel in linker.kernels(each))])
    whole = ctypes.c_void_p(linker.table([row for each in plan for row in linker.rows(each)]))
    in_turn = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.address(InTurn()))
    fault = linker.fault

    def run() -> None:
        in_turn(whole)
        if fault:
            limit, fault.value = fault.value, 0
            raise IndexError(f"index out of range for dimension 0 with size {limit}")

    vars(run)["memory"] = linker.memory  # it must live as long as the function does
    return run


class _Linker:
    def __init__(self) -> None:
        self.memory: list[Tensor] = []
        self.fault = ctypes.c_int64(0)
        self.openmp = threads.openmp() if torch.get_num_threads() > 1 else None

    def kernels(self, step: KernelCall | Blocks) -> list[Kernel]:
        if isinstance(step, Blocks):
            return [kernel for kernel, _ in step.kernel_calls]
        return [kernel for kernel, _ in self._parts(step.kernel)] or [step.kernel]

    def rows(self, step: KernelCall | Blocks) -> list[Row]:
        if isinstance(step, Blocks):
            return self._rows_for_blocks(step)
        kernel, pointers = step.kernel, [tensor.data_ptr() for tensor in step.tensors]
        if parts := self._parts(kernel):
            return [self._fork([(part, [*map(add, pointers, moved)]) for part, moved in parts])]
        return [(kernel, [*pointers, *self._fault_pointer(kernel)])]

    def table(self, rows: list[Row]) -> int:
        return self._table_at(self._stored([p for _, pointers in rows for p in pointers]), rows)

    def _table_at(self, place: int, rows: list[Row]) -> int:
        """A table whose kernels find their pointers one after another, from `place` on."""
        numbers = [len(rows), ctypes.addressof(self.fault)]
        for kernel, pointers in rows:
            numbers += [jit.address(kernel), place]
            place += 8 * len(pointers)
        return self._stored(numbers)

    def _rows_for_blocks(self, blocks: Blocks) -> list[Row]:
        """Gives each thread its own scratch memory, and has all take blocks until none is left."""
        counter = self._stored([0])
        team = min(torch.get_num_threads(), len(blocks.numbers)) if self.openmp else 1
        workers = [self._worker(blocks, counter) for _ in range(team)]
        rewind = (Rewind(), [counter, blocks.numbers.start])
        return [rewind, self._fork(workers) if team > 1 else workers[0]]

    def _worker(self, blocks: Blocks, counter: int) -> Row:
        own = {
            start: self._kept(torch.empty(size, dtype=torch.uint8, device="cpu"))
            for start, size in blocks.scratch.items()
        }
        rows: list[Row] = []
        moves: list[int] = []
        for (kernel, tensors), moved in zip(blocks.kernel_calls, blocks.moves, strict=True):
            starts = [storage_of(tensor) for tensor in tensors]
            pointers = [
                t.data_ptr() - s + own.get(s, s) for t, s in zip(tensors, starts, strict=True)
            ]
            fault = self._fault_pointer(kernel)
            rows.append((kernel, [*pointers, *fault]))
            moves += [*moved, *(0 for _ in fault)]
        firsts = [pointer for _, pointers in rows for pointer in pointers]
        current = self._stored(firsts)
        table = self._table_at(current, rows)
        return TakeBlocks(), [
            *(jit.address(InTurn()), table, counter, blocks.numbers.stop),
            *(current, self._stored(firsts), self._stored(moves), len(firsts)),
        ]

    def _parts(self, kernel: Kernel) -> list[threads.Part]:
        return threads.parts(kernel) if self.openmp else []

    def _fork(self, rows: list[Row]) -> Row:
        assert self.openmp
        return Fork(), [self.openmp, jit.address(Claim()), self.table(rows)]

    def _fault_pointer(self, kernel: Kernel) -> list[int]:
        return [ctypes.addressof(self.fault)] if isinstance(kernel, CopyRows) else []

    def _stored(self, numbers: list[int]) -> int:
        return self._kept(torch.tensor(numbers, device="cpu"))

    def _kept(self, tensor: Tensor) -> int:
        self.memory.append(tensor)
        return tensor.data_ptr()


@dataclass(frozen=True)
class InTurn:
    """Runs a table's rows in order, until one reports a fault."""

    def write(self, function: Function) -> None:
        fault = function.argument(1)

        def turn(index: str, _: list[Value]) -> None:
            with function.only_if(function.any(function.load(fault, "i64", 1).equals(0))):
                _run(function, index)

        with _flushing_to_zero(function):
            function.loop(function.emit("load i64, ptr %arguments"), turn)


@dataclass(frozen=True)
class Fork:
    """Has every thread run `Claim` on a table, with pointers (OpenMP's call, Claim, table)."""

    def write(self, function: Function) -> None:
        start, claim, table = function.arguments(3)
        function.lines.append(f"store i64 0, ptr {function.offset(table, 1, 8)}")
        with _flushing_to_zero(function, on=False):  # a new thread would inherit it for good
            function.lines.append(f"call void {start}(ptr {claim}, ptr {table}, i32 0, i32 0)")


@dataclass(frozen=True)
class Claim:
    """Runs the rows that no other thread has taken."""

    def write(self, function: Function) -> None:
        count = function.emit("load i64, ptr %arguments")
        counter = function.offset("%arguments", 1, 8)

        def claim(_: str, __: list[Value]) -> None:
            index = function.emit(f"atomicrmw add ptr {counter}, i64 1 monotonic")
            with function.only_if(function.emit(f"icmp ult i64 {index}, {count}")):
                _run(function, index)

        with _flushing_to_zero(function):
            function.loop(count, claim)


@dataclass(frozen=True)
class Rewind:
    """Sets a counter, with arguments (its address, the number)."""

    def write(self, function: Function) -> None:
        counter, number = function.arguments(2)
        function.lines.append(f"store ptr {number}, ptr {counter}")


@dataclass(frozen=True)
class TakeBlocks:
    """Runs a table on each block that no other thread has taken, after moving its pointers there.

    Its arguments are (InTurn, the table, the counter, the number to stop at), and then (the table's
    pointers, those for block 0, how far each moves for a block, how many there are).
    """

    def write(self, function: Function) -> None:
        in_turn, table, counter, stop, current, firsts, moves, count = function.arguments(8)
        stop, count = (function.emit(f"ptrtoint ptr {each} to i64") for each in (stop, count))

        def take(_: str, __: list[Value]) -> None:
            block = function.emit(f"atomicrmw add ptr {counter}, i64 1 monotonic")
            with function.only_if(function.emit(f"icmp uge i64 {block}, {stop}")):
                function.leave()
            times = Value(function, function.emit(f"bitcast i64 {block} to <1 x i64>"), "i64", 1)

            def move(index: str, _: list[Value]) -> None:
                first, step = (
                    function.load(function.offset(p, index, 8), "i64", 1) for p in (firsts, moves)
                )
                function.store(function.offset(current, index, 8), first + times * step)

            function.loop(count, move)
            function.lines.append(f"call void {in_turn}(ptr {table})")

        function.loop(stop, take)


@contextmanager
def _flushing_to_zero(function: Function, *, on: bool = True) -> Iterator[None]:
    """On x86, has this thread round subnormal results to 0 in what is written inside.

    Intel's processors take many times as long over them, and Adam's averages for a dead unit
    would stay subnormal for good.
    """
    if not processor.has("sse"):
        yield
        return
    function.declarations |= {f"declare void @llvm.x86.sse.{op}mxcsr(ptr)" for op in ("st", "ld")}
    saved, changed = function.stack(1), function.stack(1)
    function.lines.append(f"call void @llvm.x86.sse.stmxcsr(ptr {saved})")
    before = function.load(saved, "i32", 1)
    function.store(changed, before | FLUSH_TO_ZERO if on else before & ~FLUSH_TO_ZERO)
    function.lines.append(f"call void @llvm.x86.sse.ldmxcsr(ptr {changed})")
    yield
    function.lines.append(f"call void @llvm.x86.sse.ldmxcsr(ptr {saved})")


def _run(function: Function, index: str) -> None:
    row = function.offset(function.offset("%arguments", 1, 16), index, 16)
    kernel, pointers = (
        function.emit(f"load ptr, ptr {function.offset(row, n, 8)}") for n in (0, 1)
    )
    function.lines.append(f"call void {kernel}(ptr {pointers})")
