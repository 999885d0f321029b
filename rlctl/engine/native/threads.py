"""Shares large kernels out between torch's own threads, with the same result for any number."""

import ctypes
import math
import sys

from rlctl.engine.native.cutting import cuts
from rlctl.engine.native.kernels import CopyRows, Kernel
from rlctl.engine.native.products import DENSE_PRODUCTS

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
    cut = next(iter(cuts(kernel)), None)
    if cut is None or cut.reduction or isinstance(kernel, CopyRows):
        return []
    least = LEAST_PRODUCTS if isinstance(kernel, DENSE_PRODUCTS) else LEAST_NUMBERS
    turns, strides = cut.axis
    size = (
        math.ceil(max(turns / MOST_PARTS, least / max(cut.work, 1)) / cut.multiple) * cut.multiple
    )
    return [
        (cut.shortened(min(size, turns - start)), [start * stride for stride in strides])
        for start in (range(0, turns, size) if turns >= 2 * size > 0 else ())
    ]
