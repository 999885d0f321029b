"""Loops, and the kernels other than products. Each is specialised to its shapes and types.

A kernel takes a list of pointers, of which the first is an output. Strides are in bytes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rlctl.engine.native.formulas import FORMULAS, REDUCTIONS
from rlctl.engine.native.ir import BYTES, FLOATS, Function, Value

LANES = 16


class Kernel(Protocol):
    def write(self, function: Function) -> None: ...


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one per pointer


Visit = Callable[[list[str], list[Value]], Sequence[Value] | None]


def moved(function: Function, pointers: list[str], axis: Axis, index: str | int) -> list[str]:
    """The pointers after `index` steps along the axis."""
    return [
        function.offset(pointer, index, stride) if stride else pointer
        for pointer, stride in zip(pointers, axis.strides, strict=True)
    ]


def walk(
    function: Function,
    axes: Sequence[Axis],
    pointers: list[str],
    visit: Visit,
    carried: Sequence[Value] = (),
) -> list[Value]:
    """Nested loops that call `visit(pointers, carried)` at each position."""
    if not axes:
        return list(visit(pointers, list(carried)) or ())

    def turn(index: str, values: list[Value]) -> list[Value]:
        return walk(function, axes[1:], moved(function, pointers, axes[0], index), visit, values)

    return function.loop(axes[0].size, turn, carried)


def _blocks(
    function: Function, axis: Axis, width: int, pointers: list[str]
) -> list[tuple[Axis, list[str], int]]:
    """Cuts an axis into whole blocks and a remainder: (axis of blocks, start, block width)."""
    whole, rest = divmod(axis.size, width)
    strides = tuple(stride * width for stride in axis.strides)
    parts = [(Axis(whole, strides), pointers, width)] if whole else []
    if rest:
        parts.append((Axis(1, strides), moved(function, pointers, axis, whole * width), rest))
    return parts


def tiles(
    function: Function,
    axis: Axis,
    width: int,
    pointers: list[str],
    visit: Callable[[list[str], int], None],
) -> None:
    """Calls `visit(pointers, size)` for each stretch of `width` along the axis, and the rest."""
    for blocks, start, size in _blocks(function, axis, width, pointers):
        walk(function, [blocks], start, lambda at, _, size=size: visit(at, size))  # type: ignore[misc]


def _vectors(
    function: Function,
    axes: Sequence[Axis],
    kinds: Sequence[str],
    width: int,
    visit: Callable[[list[str], Axis, int], None],
) -> None:
    """Calls `visit(pointers, innermost axis, lanes)` for each vector of numbers that axes cover."""
    pointers = function.arguments(len(kinds))
    *outer, inner = axes or [Axis(1, (0,) * len(kinds))]
    adjacent = all(s in (0, BYTES[kind]) for s, kind in zip(inner.strides, kinds, strict=True))

    def line(start: list[str], _: list[Value]) -> None:
        tiles(
            function,
            inner,
            width if adjacent else 1,
            start,
            lambda at, lanes: visit(at, inner, lanes),
        )

    walk(function, outer, pointers, line)


class Step(NamedTuple):
    """output = formula(inputs), each given as a position among the pointers."""

    formula: str
    kind: str  # the type to compute in
    inputs: tuple[int, ...]
    output: int = 0
    kept: bool = True  # if not, only later steps see the result


@dataclass(frozen=True)
class Map:
    """Takes the same steps at each position."""

    steps: tuple[Step, ...]
    kinds: tuple[str, ...]  # the type behind each pointer
    axes: tuple[Axis, ...]

    def write(self, function: Function) -> None:
        def compute(at: list[str], inner: Axis, lanes: int) -> None:
            take_steps(function, self.steps, self.kinds, at, inner, lanes, {})

        _vectors(function, self.axes, self.kinds, LANES, compute)


def take_steps(
    function: Function,
    steps: Sequence[Step],
    kinds: Sequence[str],
    at: list[str],
    along: Axis,
    lanes: int,
    known: dict[int, Value],
) -> None:
    """Takes the steps on one vector of numbers. It loads each input that is not `known`."""
    values = dict(known)
    for formula, kind, inputs, output, _ in steps:
        for n in (n for n in inputs if n not in values):
            values[n] = function.load(at[n], kinds[n], lanes, broadcast=not along.strides[n])
        result = FORMULAS[formula](*(values[n].cast(kind) for n in inputs))
        values[output] = result.cast(kinds[output])
    for output in sorted({step.output for step in steps if step.kept}):
        function.store(at[output], values[output])


@dataclass(frozen=True)
class Interleave:
    """A copy of two to four planes into adjacent numbers, as when channels are moved last.

    The last axis runs over the planes, and the one before it along them.
    """

    kind: str
    axes: tuple[Axis, ...]

    def write(self, function: Function) -> None:
        *outer, along, across = self.axes

        def copy(at: list[str], lanes: int) -> None:
            sources = (function.offset(at[1], n, across.strides[1]) for n in range(across.size))
            planes = [function.load(source, self.kind, lanes) for source in sources]
            first, second, third, fourth = (planes * 2)[:4]
            both = range(2 * lanes)
            order = [plane * lanes + lane for lane in range(lanes) for plane in range(across.size)]
            mixed = first.shuffled(both, second).shuffled(order, third.shuffled(both, fourth))
            function.store(at[0], mixed)

        walk(
            function,
            outer,
            function.arguments(2),
            lambda at, _: tiles(function, along, LANES, at, copy),
        )


@dataclass(frozen=True)
class Fold:
    """output = reduction(source) over the `reduced` axes, computed in the output's type."""

    reduction: str
    kinds: tuple[str, str]
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]

    def write(self, function: Function) -> None:
        def store(at: list[str], inner: Axis, lanes: int) -> None:
            function.store(at[0], self._fold(function, self.reduced, at, inner, lanes))

        if self.reduced and self.reduced[-1].strides[1] == BYTES[self.kinds[1]]:
            pointers = function.arguments(2)
            walk(function, self.kept, pointers, lambda at, _: self._fold_lanes(function, at))
        else:
            width = 256 // BYTES[self.kinds[0]]  # several sums at once hide each one's latency
            _vectors(function, self.kept, self.kinds, width, store)

    def _fold(
        self, function: Function, axes: Sequence[Axis], pointers: list[str], along: Axis, lanes: int
    ) -> Value:
        (combine, start), (kind, source) = REDUCTIONS[self.reduction], self.kinds
        if kind not in FLOATS and math.isinf(start):
            start = 2**63 - 1 if start > 0 else -(2**63)

        def take_in(at: list[str], so_far: list[Value]) -> list[Value]:
            value = function.load(at[1], source, lanes, broadcast=not along.strides[1])
            return [combine(so_far[0], value.cast(kind))]

        return walk(function, axes, pointers, take_in, [function.constant(start, kind, lanes)])[0]

    def _fold_lanes(self, function: Function, pointers: list[str]) -> None:
        """For a reduction along adjacent numbers: fold whole vectors, then their lanes."""
        *outer, inner = self.reduced
        combine, _ = REDUCTIONS[self.reduction]
        singles = []
        for blocks, start, lanes in _blocks(function, inner, LANES, pointers):
            value = self._fold(function, [*outer, blocks], start, inner, lanes)
            while value.lanes > 1:
                half, odd = divmod(value.lanes, 2)
                if odd:
                    singles.append(value.pick(2 * half, value.lanes))
                value = combine(value.pick(0, half), value.pick(half, 2 * half))
            singles.append(value)
        total = singles.pop()
        for single in singles:
            total = combine(total, single)
        function.store(pointers[0], total)


@dataclass(frozen=True)
class CopyRows:
    """output[i] = source[index[i]], or with `scatter`, output[index[i]] = source[i].

    For an index outside [0, limit) it copies nothing, and stores `limit` behind a fourth pointer.
    """

    rows: int
    row_bytes: int
    scatter: bool
    limit: int

    def write(self, function: Function) -> None:
        output, source, index, fault = function.arguments(4)
        function.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")

        def copy(row: str, _: list[Value]) -> None:
            chosen = function.emit(f"load i64, ptr {function.offset(index, row, 8)}")
            with function.only_if(function.emit(f"icmp uge i64 {chosen}, {self.limit}")):
                function.lines.append(f"store i64 {self.limit}, ptr {fault}")
                function.leave()
            to = function.offset(output, chosen if self.scatter else row, self.row_bytes)
            of = function.offset(source, row if self.scatter else chosen, self.row_bytes)
            function.lines.append(
                f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {of}, i64 {self.row_bytes}, i1 0)"
            )

        function.loop(self.rows, copy)
