"""Lists the loops along which a kernel's work can be cut into smaller kernels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rlctl.engine.native.kernels import LANES, Axis, CopyRows, Fold, Interleave, Kernel, Map
from rlctl.engine.native.products import DeepMatmul, DotProducts, Matmul, SparseMatmul, tile_shape


class Cut(NamedTuple):
    axis: Axis
    shortened: Callable[[int], Kernel]  # the kernel with this many turns of that loop
    work: int  # numbers or products in each turn
    multiple: int = 1  # of turns, that fills a vector or a tile
    # If the turns share one output, the reduction that joins the outputs of the pieces.
    reduction: str | None = None


def cuts(kernel: Kernel) -> list[Cut]:
    """The cuts, with the best for threads first. Pieces write different outputs, or are reduced."""
    match kernel:
        case Map(axes=(_, *rest)) | Interleave(axes=(_, *rest)):
            return [_along(kernel, "axes", kernel.axes, 1 if rest else LANES)]
        case Fold(reduction, _, kept, reduced):
            found = [_along(kernel, "kept", (*kept, *reduced), 4 * LANES)] if kept else []
            if reduced:
                found.append(_along(kernel, "reduced", (*reduced, *kept), reduction=reduction))
            return found
        case Matmul(rows, columns, depth, outer, inner) if outer:
            return [_along(kernel, "outer", (*outer, rows, *inner, columns, *depth))]
        case Matmul(rows, columns, depth, _, inner):
            is_plain = not (kernel.has_bias or kernel.steps)  # each piece would repeat those
            return _of_product(kernel, rows, (*depth, *inner), columns, by_depth=is_plain)
        case DeepMatmul(rows, columns, depth):
            return _of_product(kernel, rows, (depth,), columns, by_depth=True)
        case DotProducts(rows, columns, depth):
            return _of_product(kernel, rows, (depth,), columns, by_depth=False)
        case SparseMatmul(outer, inner, columns) if outer.strides[0]:
            return [_along(kernel, "outer", (outer, inner))]
        case CopyRows(rows, row_bytes, scatter=False):
            axis = Axis(rows, (row_bytes, 0, 8))
            return [Cut(axis, lambda size: replace(kernel, rows=size), row_bytes // 4)]
    return []


def _of_product(
    kernel: Kernel, rows: Axis, depth: Sequence[Axis], columns: Axis, *, by_depth: bool
) -> list[Cut]:
    height, _ = tile_shape(rows.size, columns.size)
    found = [_along(kernel, "rows", (rows, columns, *depth), height if rows.size > height else 4)]
    if by_depth:
        found.append(_along(kernel, "depth", (*depth, rows, columns), reduction="sum"))
    return found


def _along(
    kernel: Any, field: str, axes: Sequence[Axis], multiple: int = 1, reduction: str | None = None
) -> Cut:
    """The cut of the first of the kernel's `axes`, which is that field or the field's first."""
    first, *others = axes

    def shortened(size: int) -> Any:
        axis, old = Axis(size, first.strides), getattr(kernel, field)
        return replace(kernel, **{field: axis if isinstance(old, Axis) else (axis, *old[1:])})

    return Cut(first, shortened, math.prod(axis.size for axis in others), multiple, reduction)
