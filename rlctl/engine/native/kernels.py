"""The kinds of machine-code kernel. Each is specialised to its shapes, strides and types.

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


def _moved(function: Function, pointers: list[str], axis: Axis, index: str | int) -> list[str]:
    return [
        function.offset(pointer, index, stride) if stride else pointer
        for pointer, stride in zip(pointers, axis.strides, strict=True)
    ]


def _walk(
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
        return _walk(function, axes[1:], _moved(function, pointers, axes[0], index), visit, values)

    return function.loop(axes[0].size, turn, carried)


def _blocks(
    function: Function, axis: Axis, width: int, pointers: list[str]
) -> list[tuple[Axis, list[str], int]]:
    """Cuts an axis into whole blocks and a remainder: (axis of blocks, start, block width)."""
    whole, rest = divmod(axis.size, width)
    strides = tuple(stride * width for stride in axis.strides)
    parts = [(Axis(whole, strides), pointers, width)] if whole else []
    if rest:
        parts.append((Axis(1, strides), _moved(function, pointers, axis, whole * width), rest))
    return parts


def _tiles(
    function: Function,
    axis: Axis,
    width: int,
    pointers: list[str],
    visit: Callable[[list[str], int], None],
) -> None:
    for blocks, start, size in _blocks(function, axis, width, pointers):
        _walk(function, [blocks], start, lambda at, _, size=size: visit(at, size))  # type: ignore[misc]


def _vectors(
    function: Function,
    axes: Sequence[Axis],
    kinds: Sequence[str],
    width: int,
    visit: Callable[[list[str], Axis, int], None],
) -> None:
    """Calls `visit(pointers, innermost axis, lanes)` for each vector of numbers that axes cover."""
    pointers = [function.argument(position) for position in range(len(kinds))]
    *outer, inner = axes or [Axis(1, (0,) * len(kinds))]
    adjacent = all(s in (0, BYTES[kind]) for s, kind in zip(inner.strides, kinds, strict=True))

    def line(start: list[str], _: list[Value]) -> None:
        _tiles(
            function,
            inner,
            width if adjacent else 1,
            start,
            lambda at, lanes: visit(at, inner, lanes),
        )

    _walk(function, outer, pointers, line)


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
            values: dict[int, Value] = {}
            for formula, kind, inputs, output, _ in self.steps:
                for n in (n for n in inputs if n not in values):
                    values[n] = function.load(
                        at[n], self.kinds[n], lanes, broadcast=not inner.strides[n]
                    )
                result = FORMULAS[formula](*(values[n].cast(kind) for n in inputs))
                values[output] = result.cast(self.kinds[output])
            for output in sorted({step.output for step in self.steps if step.kept}):
                function.store(at[output], values[output])

        _vectors(function, self.axes, self.kinds, LANES, compute)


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
            pointers = [function.argument(0), function.argument(1)]
            _walk(function, self.kept, pointers, lambda at, _: self._fold_lanes(function, at))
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

        return _walk(function, axes, pointers, take_in, [function.constant(start, kind, lanes)])[0]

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
class Matmul:
    """output = bias + left @ right in float32, with pointers (output, left, right, bias).

    Columns must be adjacent in all but `left`. A tile of the output stays in registers. The loops
    nest as outer, rows, inner, columns, depth. To add to the output, pass it as the bias.
    """

    rows: Axis
    columns: Axis
    depth: tuple[Axis, ...]
    outer: tuple[Axis, ...] = ()
    inner: tuple[Axis, ...] = ()

    def write(self, function: Function) -> None:
        # With the operands, a tile fills AVX2's 16 registers.
        width = LANES if self.rows.size > 2 else 3 * LANES
        height = 6 if self.columns.size > 8 else 8

        def band(start: list[str], rows: int) -> None:
            def tile(corner: list[str], lanes: int) -> None:
                self._tile(function, corner, rows, lanes)

            _walk(
                function,
                self.inner,
                start,
                lambda at, _: _tiles(function, self.columns, width, at, tile),
            )

        pointers = [function.argument(n) for n in range(4)]
        _walk(
            function,
            self.outer,
            pointers,
            lambda at, _: _tiles(function, self.rows, height, at, band),
        )

    def _tile(self, function: Function, corner: list[str], height: int, lanes: int) -> None:
        def accumulate(at: list[str], sums: list[Value]) -> list[Value]:
            right = function.load(at[2], "float", lanes)
            lefts = (function.offset(at[1], row, self.rows.strides[1]) for row in range(height))
            return [
                total + function.load(left, "float", lanes, broadcast=True) * right
                for total, left in zip(sums, lefts, strict=True)
            ]

        rows = [_moved(function, corner, self.rows, row) for row in range(height)]
        flat_bias = not self.columns.strides[3]
        biases = [function.load(row[3], "float", lanes, broadcast=flat_bias) for row in rows]
        sums = _walk(function, self.depth, corner, accumulate, biases)
        for row, total in zip(rows, sums, strict=True):
            function.store(row[0], total)


@dataclass(frozen=True)
class SparseMatmul:
    """output += left @ right for a `left` that is mostly zeros, with Matmul's pointers."""

    outer: Axis
    inner: Axis  # the one of rows and depth along which `left` is adjacent
    columns: Axis

    def write(self, function: Function) -> None:
        def block(start: list[str], lanes: int) -> None:
            with function.only_if(function.any(function.load(start[1], "float", lanes).differs(0))):
                _walk(function, [Axis(lanes, self.inner.strides)], start, number)

        def number(at: list[str], _: list[Value]) -> None:
            with function.only_if(function.any(function.load(at[1], "float", 1).differs(0))):
                _tiles(function, self.columns, LANES, at, add_row)

        def add_row(at: list[str], lanes: int) -> None:
            output, right = (function.load(at[n], "float", lanes) for n in (0, 2))
            left = function.load(at[1], "float", lanes, broadcast=True)
            function.store(at[0], output + left * right)

        pointers = [function.argument(n) for n in range(4)]
        _walk(
            function,
            [self.outer],
            pointers,
            lambda at, _: _tiles(function, self.inner, LANES, at, block),
        )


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
        output, source, index, fault = (function.argument(position) for position in range(4))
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
