"""Start rlctl or a peer on a piece of work. All of them report through a metrics.jsonl."""

import functools
import itertools
import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks.process import Trace, watch
from benchmarks.work import Work

PEERS = {
    "sb3": "stable_baselines3",
    "sbx": "sbx",
    "rltools": "rltools",
    "rsl_rl": "rsl_rl",
    "rejax": "rejax",
}
"""Each peer's name here, and the module that it installs."""

Until = Callable[[Trace], bool]
_folder_numbers = itertools.count()


class NotInstalledError(Exception):
    """A contender needs a package that is missing."""


def require(module: str) -> None:
    if find_spec(module) is None:
        raise NotInstalledError(module)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rlctl-bench-")


def new_folder() -> Path:
    """A path that does not exist yet, and is removed when this program ends."""
    return Path(_scratch().name) / str(next(_folder_numbers))


def train_rlctl(work: Work, folder: Path, until: Until, *overrides: str) -> Trace:
    if "env.backend=envpool" in overrides:
        require("envpool")
    command = ["-m", "rlctl", "train", *work.overrides(), *overrides]
    return watch([*command, f"checkpoint.path='{folder}'"], folder, work.cores, until)


def run_runner(name: str, work: Work, folder: Path, until: Until) -> Trace:
    """Run one of benchmarks/runners/."""
    if name in PEERS:
        require(PEERS[name])
    if name == "sb3" and (work.memory or work.masked):
        require("sb3_contrib")
    command = ["-m", f"benchmarks.runners.{name}", json.dumps(asdict(work))]
    if name == "rltools":
        # Fill its cache first, to keep the C++ compiler out of the time and the memory.
        first = new_folder()
        watch([*command, str(first)], first, work.cores, lambda trace: bool(trace.rows))
    return watch([*command, str(folder)], folder, work.cores, until)
