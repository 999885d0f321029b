"""The kernels for float32 matrix products.

Their first pointers are (output, left, right), and the fourth is the bias if they have one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from rlctl.engine.native import processor
from rlctl.engine.native.ir import Function, Value
from rlctl.engine.native.kernels import LANES, Axis, Step, moved, take_steps, tiles, walk

SLICE_DEPTH = 64  # this many rows of one tile's `right` stay in the nearest cache


def tile_shape(rows: int, columns: int) -> tuple[int, int]:
    """The height and width of the tile of sums that, with its operands, fills the registers."""
    if processor.has("avx512f"):
        if rows <= 2:
            return 2, 8 * LANES
        if columns <= 2 * LANES:
            return 12, 2 * LANES
        return (4 if rows in (8, 16) else 6), 4 * LANES  # where 6 would leave much over
    if rows <= 2:
        return 2, (4 if rows == 1 else 2) * LANES
    return (6 if columns > 8 else 8), LANES


@dataclass(frozen=True)
class Matmul:
    """output = left @ right + bias, where columns are adjacent in all but `left`.

    A tile of the output stays in registers. The loops nest as outer, rows, inner, columns, depth.
    To add to the output, pass it as the bias. `steps` are taken on each tile once it is summed, so
    that an activation needs no pass of its own. They find the sum as the value of pointer 0.
    """

    rows: Axis
    columns: Axis
    depth: tuple[Axis, ...]
    outer: tuple[Axis, ...] = ()
    inner: tuple[Axis, ...] = ()
    has_bias: bool = True
    steps: tuple[Step, ...] = ()

    def write(self, function: Function) -> None:
        height, width = tile_shape(self.rows.size, self.columns.size)
        summed = function.stack(height * width)

        def band(start: list[str], rows: int) -> None:
            def fill(corner: list[str], lanes: int) -> None:
                tile = _Tile(function, self.rows, self.columns, rows, lanes)
                first = tile.load(corner, 3) if self.has_bias else tile.zeros()
                sums = walk(function, self.depth, corner, tile.add, first)
                if self.steps:
                    tile.finish(corner, sums, self.steps, summed)
                else:
                    tile.store(corner, sums)

            walk(
                function,
                self.inner,
                start,
                lambda at, _: tiles(function, self.columns, width, at, fill),
            )

        pointers = function.arguments(len(self.rows.strides))
        walk(
            function,
            self.outer,
            pointers,
            lambda at, _: tiles(function, self.rows, height, at, band),
        )


@dataclass(frozen=True)
class DeepMatmul:
    """A `Matmul` with no bias, for operands that are too deep for the cache, as in a gradient.

    It takes the depth a slice at a time, and copies each slice of `right` to adjacent memory, since
    rows that lie a power of two apart would evict each other. The order of the sums is the same.
    """

    rows: Axis
    columns: Axis
    depth: Axis

    def write(self, function: Function) -> None:
        height, width = tile_shape(self.rows.size, self.columns.size)
        pointers = function.arguments(3)
        packed = function.stack(SLICE_DEPTH * width)
        has_gaps = self.depth.strides[2] > 4 * width
        in_slice = Axis(1, (*self.depth.strides[:2], 4 * width)) if has_gaps else self.depth

        def take_slice(index: str, _: list[Value]) -> None:
            done = function.emit(f"mul i64 {index}, {SLICE_DEPTH}")
            turns = function.smaller(
                function.emit(f"sub i64 {self.depth.size}, {done}"), SLICE_DEPTH
            )

            def panel(start: list[str], lanes: int) -> None:
                def pack(turn: str, _: list[Value]) -> None:
                    source = function.offset(start[2], turn, self.depth.strides[2])
                    target = function.offset(packed, turn, 4 * width)
                    for first, count in _vectors(lanes):
                        vector = function.load(function.offset(source, first, 4), "float", count)
                        function.store(function.offset(target, first, 4), vector)

                def fill(corner: list[str], rows: int) -> None:
                    tile = _Tile(function, self.rows, self.columns, rows, lanes)
                    with function.only_if(function.emit(f"icmp eq i64 {index}, 0")):
                        tile.store(corner, tile.zeros())
                    sums = function.loop(
                        turns,
                        lambda turn, sums: tile.add(moved(function, corner, in_slice, turn), sums),
                        tile.load(corner, 0),
                    )
                    tile.store(corner, sums)

                if has_gaps:
                    function.loop(turns, pack)
                    start = [*start[:2], packed]
                tiles(function, self.rows, height, start, fill)

            tiles(function, self.columns, width, moved(function, pointers, self.depth, done), panel)

        function.loop(-(-self.depth.size // SLICE_DEPTH), take_slice)


def _vectors(width: int) -> list[tuple[int, int]]:
    """The first column and the lanes of each vector in a row of this width."""
    return [(first, min(LANES, width - first)) for first in range(0, width, LANES)]


@dataclass(frozen=True)
class _Tile:
    """Writes the code for a tile's sums, which are listed row by row, as vectors."""

    function: Function
    rows: Axis
    columns: Axis
    height: int
    width: int

    def _places(self, corner: list[str], operand: int, height: int) -> list[tuple[str, int]]:
        down, across = self.rows.strides[operand], self.columns.strides[operand]
        return [
            (self.function.offset(corner[operand], row * down + first * across, 1), lanes)
            for row in range(height)
            for first, lanes in _vectors(self.width)
        ]

    def load(self, corner: list[str], operand: int, height: int | None = None) -> list[Value]:
        flat = not self.columns.strides[operand]
        places = self._places(corner, operand, height or self.height)
        return [self.function.load(at, "float", lanes, broadcast=flat) for at, lanes in places]

    def zeros(self) -> list[Value]:
        zeros = [self.function.constant(0, "float", lanes) for _, lanes in _vectors(self.width)]
        return zeros * self.height

    def add(self, at: list[str], sums: list[Value]) -> list[Value]:
        """Adds the products at one depth."""
        rights, totals = self.load(at, 2, height=1), iter(sums)
        updated = []
        for row in range(self.height):
            left = self.function.load(
                self.function.offset(at[1], row, self.rows.strides[1]), "float", 1
            )
            updated += [next(totals) + left.spread(right.lanes) * right for right in rights]
        return updated

    def store(self, corner: list[str], sums: list[Value]) -> None:
        for (place, _), total in zip(self._places(corner, 0, self.height), sums, strict=True):
            self.function.store(place, total)

    def finish(
        self, corner: list[str], sums: list[Value], steps: Sequence[Step], spare: str
    ) -> None:
        """Takes the steps on the sums. They pass through `spare`, so that a loop does the rows."""
        function, vectors = self.function, _vectors(self.width)
        for (row, (first, _)), total in zip(
            product(range(self.height), vectors), sums, strict=True
        ):
            function.store(function.offset(spare, row * self.width + first, 4), total)

        def finish_row(row: str, _: list[Value]) -> None:
            start = moved(function, corner, self.rows, row)
            in_spare = function.offset(spare, row, 4 * self.width)
            for first, lanes in vectors:
                known = {0: function.load(function.offset(in_spare, first, 4), "float", lanes)}
                at = moved(function, start, self.columns, first)
                take_steps(function, steps, ["float"] * len(at), at, self.columns, lanes, known)

        function.loop(self.height, finish_row)


@dataclass(frozen=True)
class DotProducts:
    """A `Matmul` for too few columns to fill a vector, such as a critic's head has.

    Its vectors run along the depth, which must be adjacent in both operands and a multiple of
    `LANES`. The output must have no gaps.
    """

    rows: Axis
    columns: Axis
    depth: Axis
    has_bias: bool

    def write(self, function: Function) -> None:
        columns = range(self.columns.size)
        vectors = Axis(self.depth.size // LANES, tuple(LANES * s for s in self.depth.strides))

        def fill(corner: list[str], height: int) -> None:
            def add(at: list[str], sums: list[Value]) -> list[Value]:
                lefts, rights = (
                    [
                        function.load(moved(function, at, axis, n)[operand], "float", LANES)
                        for n in ns
                    ]
                    for operand, axis, ns in [
                        (1, self.rows, range(height)),
                        (2, self.columns, columns),
                    ]
                )
                products = [left * right for left in lefts for right in rights]
                return [total + each for total, each in zip(sums, products, strict=True)]

            count = height * len(columns)
            sums = walk(
                function, [vectors], corner, add, [function.constant(0, "float", LANES)] * count
            )
            totals = _totals(sums)
            if self.has_bias:
                bias = function.load(corner[3], "float", len(columns))
                totals = totals + bias.shuffled([*columns] * height)
            function.store(corner[0], totals)

        most_sums = 8 if processor.has("avx512f") else 4
        pointers = function.arguments(len(self.rows.strides))
        tiles(function, self.rows, max(1, most_sums // len(columns)), pointers, fill)


def _totals(vectors: list[Value]) -> Value:
    """The sum of each vector's lanes, as one vector. Each round folds two vectors into one."""
    count, run = len(vectors), LANES  # each total is still spread over `run` lanes
    while run > 1:
        run //= 2
        lower = [lane for lane in range(2 * LANES) if lane // run % 2 == 0]
        upper = [lane + run for lane in lower]
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffled(lower, b) + a.shuffled(upper, b) for a, b in pairs]
    return vectors[0].pick(0, count)


@dataclass(frozen=True)
class SparseMatmul:
    """output += left @ right for a `left` that is mostly zeros."""

    outer: Axis
    inner: Axis  # the one of rows and depth along which `left` is adjacent
    columns: Axis

    def write(self, function: Function) -> None:
        def block(start: list[str], lanes: int) -> None:
            with function.only_if(function.any(function.load(start[1], "float", lanes).differs(0))):
                walk(function, [Axis(lanes, self.inner.strides)], start, number)

        def number(at: list[str], _: list[Value]) -> None:
            with function.only_if(function.any(function.load(at[1], "float", 1).differs(0))):
                tiles(function, self.columns, LANES, at, add_row)

        def add_row(at: list[str], lanes: int) -> None:
            output, right = (function.load(at[n], "float", lanes) for n in (0, 2))
            left = function.load(at[1], "float", lanes, broadcast=True)
            function.store(at[0], output + left * right)

        pointers = function.arguments(3)
        walk(
            function,
            [self.outer],
            pointers,
            lambda at, _: tiles(function, self.inner, LANES, at, block),
        )


DENSE_PRODUCTS = (Matmul, DeepMatmul, DotProducts)
