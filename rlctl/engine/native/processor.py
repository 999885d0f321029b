"""The vector registers of this processor, which decide the shapes of a product's tiles."""

from functools import cache

import llvmlite.binding as llvm


@cache
def features() -> str:
    """Its instruction sets, in LLVM's spelling."""
    return str(llvm.get_host_cpu_features().flatten())


def has(feature: str) -> bool:
    return f"+{feature}" in features().split(",")
