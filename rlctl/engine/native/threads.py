"""Shares large launches out between torch's own threads, with the same result for any number."""

import ctypes
import math
import sys
from dataclasses import replace

from rlctl.engine.native.kernels import LANES, Axis, Kernel, Map, Matmul

MOST_PARTS = 32
# A part must outweigh waking a thread: this many numbers of a Map, or products of a Matmul.
LEAST_NUMBERS, LEAST_PRODUCTS = 2**15, 2**20

Part = tuple[Kernel, list[int]]  # with how far each pointer moves, in bytes


def openmp() -> int | None:
    """The address of the call with which torch starts its threads, where that is in reach."""
    start = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
    return start and ctypes.cast(start, ctypes.c_void_p).value


def parts(kernel: Kernel) -> list[Part]:
    """Cuts the outermost loop, along which outputs never overlap. A small kernel gives none."""
    match kernel:
        case Map(axes=(first, *rest)):
            pieces = _cut(first, rest, LEAST_NUMBERS, 1 if rest else LANES)
            return [(replace(kernel, axes=(each, *rest)), moved) for each, moved in pieces]
        case Matmul(outer=(first, *rest)):
            others = [*rest, kernel.rows, *kernel.inner, kernel.columns, *kernel.depth]
            pieces = _cut(first, others, LEAST_PRODUCTS, 1)
            return [(replace(kernel, outer=(each, *rest)), moved) for each, moved in pieces]
        case Matmul():
            others = [*kernel.inner, kernel.columns, *kernel.depth]
            pieces = _cut(kernel.rows, others, LEAST_PRODUCTS, 6 if kernel.rows.size > 8 else 4)
            return [(replace(kernel, rows=each), moved) for each, moved in pieces]
    return []


def _cut(axis: Axis, others: list[Axis], least: int, multiple: int) -> list[tuple[Axis, list[int]]]:
    each_turn = math.prod(other.size for other in others)
    size = math.ceil(max(axis.size / MOST_PARTS, least / max(each_turn, 1)) / multiple) * multiple
    return [
        (Axis(min(size, axis.size - start), axis.strides), [start * s for s in axis.strides])
        for start in (range(0, axis.size, size) if axis.size >= 2 * size else ())
    ]
