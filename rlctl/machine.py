"""What this process may use of the machine."""

import ctypes
import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rlctl.errors import UsageError

CGROUP = Path("/sys/fs/cgroup")  # where a container finds its limits


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _limit("cpu.max"):
        case [quota, period]:
            return min(usable or 1, math.ceil(quota / period))
    return usable or 1


def leave_core() -> None:
    """Moves the calling thread to another of its cores, where the system allows that."""
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):  # there is no other
            os.sched_setaffinity(0, allowed - {psutil.Process().cpu_num()})
            os.sched_setaffinity(0, allowed)


def ram() -> int:
    """The bytes of memory, within the limits of a container and of `ulimit -v`."""
    limits = [psutil.virtual_memory().total, *_limit("memory.max")]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_fits(what: str, size: int, remedy: str, capacity: int | None = None) -> None:
    """Refuses `size` bytes where they would take most of the memory, by default the host's."""
    capacity = capacity or ram()
    if size > 0.8 * capacity:
        raise UsageError(
            f"{what} would take {size / 2**30:,.1f} GiB, and there is {capacity / 2**30:,.1f} GiB "
            f"of memory. {remedy}"
        )


def _limit(name: str) -> list[int]:
    """The numbers in one of the container's limits; none where it sets no such limit."""
    try:
        return [int(word) for word in (CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no limit reads "max"
        return []


def keep_freed_memory() -> None:
    """Has glibc keep freed blocks, so that each batch of images does not fault its pages anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
