"""Joins kernel calls into one foreign call.

A table is a count of rows, a word of state, then rows of two addresses: a kernel's, and that of its
pointers. The state is a counter in a table that threads share, and otherwise the address of the
word in which a kernel reports an index out of range.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add

import torch
from torch import Tensor

from rlctl.engine.native import jit, threads
from rlctl.engine.native.ir import Function, Value
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.kernels import CopyRows, Kernel


def link(kernel_calls: Sequence[KernelCall]) -> Callable[[], None]:
    """A function that runs the launches in order. The caller keeps their tensors alive."""
    tables: list[Tensor] = []
    fault = ctypes.c_int64(0)

    def stored(numbers: list[int]) -> int:
        tables.append(torch.tensor(numbers, device="cpu"))
        return tables[-1].data_ptr()

    def table(rows: list[tuple[Kernel, list[int]]], state: int = 0) -> int:
        place, numbers = stored([p for _, pointers in rows for p in pointers]), [len(rows), state]
        for kernel, pointers in rows:
            numbers += [jit.address(kernel), place]
            place += 8 * len(pointers)
        return stored(numbers)

    openmp = threads.openmp() if torch.get_num_threads() > 1 else None
    plan = [
        (kernel_call, threads.parts(kernel_call.kernel) if openmp else [])
        for kernel_call in kernel_calls
    ]
    jit.compile_kernels(
        [InTurn(), *(kernel_call.kernel for kernel_call, parts in plan if not parts)]
    )
    rows: list[tuple[Kernel, list[int]]] = []
    for (kernel, tensors), parts in plan:
        pointers = [tensor.data_ptr() for tensor in tensors]
        if isinstance(kernel, CopyRows):
            pointers.append(ctypes.addressof(fault))
        if openmp and parts:
            shared = table([(part, [*map(add, pointers, moved)]) for part, moved in parts])
            kernel, pointers = Fork(), [openmp, jit.address(Claim()), shared]
        rows.append((kernel, pointers))
    in_turn = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.address(InTurn()))
    whole = ctypes.c_void_p(table(rows, ctypes.addressof(fault)))

    def run() -> None:
        in_turn(whole)
        if fault:
            limit, fault.value = fault.value, 0
            raise IndexError(f"index out of range for dimension 0 with size {limit}")

    vars(run)["tables"] = tables  # they must live as long as it does
    return run


@dataclass(frozen=True)
class InTurn:
    """Runs a table's rows in order, until one reports a fault."""

    def write(self, function: Function) -> None:
        fault = function.argument(1)

        def turn(index: str, _: list[Value]) -> None:
            _run(function, index)
            with function.only_if(function.any(function.load(fault, "i64", 1).differs(0))):
                function.leave()

        function.loop(function.emit("load i64, ptr %arguments"), turn)


@dataclass(frozen=True)
class Fork:
    """Has every thread run `Claim` on a table, with pointers (OpenMP's call, Claim, table)."""

    def write(self, function: Function) -> None:
        start, claim, table = map(function.argument, range(3))
        function.lines += [
            f"store i64 0, ptr {function.offset(table, 1, 8)}",
            f"call void {start}(ptr {claim}, ptr {table}, i32 0, i32 0)",
        ]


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

        function.loop(count, claim)


def _run(function: Function, index: str) -> None:
    row = function.offset(function.offset("%arguments", 1, 16), index, 16)
    kernel, pointers = (
        function.emit(f"load ptr, ptr {function.offset(row, n, 8)}") for n in (0, 1)
    )
    function.lines.append(f"call void {kernel}(ptr {pointers})")
