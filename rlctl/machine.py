"""What this process may use of the machine."""

import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from rlctl.errors import UsageError

# Where a container or a cluster's job finds its limits, and which groups this process is in.
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """How many it may keep busy, within the limits of a container or a Slurm job."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [usable or 1, _slurm_cores()]
    for group in _cgroups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def leave_core() -> None:
    """Moves the calling thread to another of its cores, where the system allows that."""
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):  # there is no other
            os.sched_setaffinity(0, allowed - {psutil.Process().cpu_num()})
            os.sched_setaffinity(0, allowed)


def ram() -> int:
    """The bytes of memory, within the limits of a container, a Slurm job and `ulimit -v`."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm_cores()
    limits = [psutil.virtual_memory().total, megabytes * 2**20]
    for group in _cgroups("memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def resident_bytes() -> int:
    """The memory that this process holds now."""
    return int(psutil.Process().memory_info().rss)


def check_fits(what: str, size: int, remedy: str, capacity: int | None = None) -> None:
    """Refuses `size` bytes where they would take most of the memory, by default the host's."""
    capacity = capacity or ram()
    if size > 0.8 * capacity:
        raise UsageError(
            f"{what} would take {size / 2**30:,.1f} GiB, and there is {capacity / 2**30:,.1f} GiB "
            f"of memory. {remedy}"
        )


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and all above them, in version 1 and 2."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The numbers in those of these files that exist. No limit reads as none, or as -1."""
    numbers = []
    for name in files:
        with suppress(OSError, ValueError):  # no limit reads "max"
            numbers += [int(word) for word in (group / name).read_text().split()]
    return numbers


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(name: str) -> int:
    """What Slurm gave this job, or 0. A cluster need not enforce it with a cgroup."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def keep_freed_memory() -> None:
    """Has glibc keep freed blocks, so that each batch of images does not fault its pages anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
