"""What this process may use of the machine."""

import os

import psutil

from rlctl.errors import UsageError


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def check_fits(what: str, size: int, remedy: str, capacity: int | None = None) -> None:
    """Refuses `size` bytes where they would take most of the memory, by default the host's."""
    capacity = capacity or psutil.virtual_memory().total
    if size > 0.8 * capacity:
        raise UsageError(
            f"{what} would take {size / 2**30:,.1f} GiB, and there is {capacity / 2**30:,.1f} GiB "
            f"of memory. {remedy}"
        )
