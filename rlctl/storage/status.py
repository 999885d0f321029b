"""Where a run stands, from its small files alone. It may be training meanwhile."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from rlctl.errors import UsageError
from rlctl.schema import flattened
from rlctl.storage import lock
from rlctl.storage.folder import RunFolder
from rlctl.storage.job import JobFolder, read_yaml
from rlctl.storage.measure import Measure
from rlctl.storage.metrics import Row
from rlctl.storage.upgrades import upgrade_config

State = Literal["finished", "running", "stopped", "failed", "not started"]
TAIL_BYTES = 1 << 16


class Status(NamedTuple):
    folder: JobFolder
    config: dict[str, Any]  # under dotted keys
    swept: dict[str, Any]
    state: State
    row: Row  # the last line of metrics; empty before the first
    error: str | None
    measure: Measure

    @property
    def score(self) -> float | None:
        return self.measure.score(self.row)


def read_status(path: Path, metric: str | None = None) -> Status:
    """Its score is by `metric`, or else by its own `eval.metric`."""
    folder = JobFolder(path)
    job = folder.job() if folder.job_file.exists() else None
    if job and not folder.config.exists():
        config = flattened(job.changed_config)
    else:
        stored = upgrade_config(read_yaml(folder.config, dict[str, Any]))
        config = flattened(stored) | (job.changes if job else {})
    steps = config.get("steps")
    if not isinstance(steps, int | float) and steps != "auto":  # as it is until a job starts
        raise UsageError(f"{path} is not a run folder: its config has no steps.")
    rows, outcome = read_rows(folder, TAIL_BYTES), folder.outcome()
    final = folder.final_row()
    row = final or (rows[-1] if rows else {})
    state: State = "stopped" if folder.holds_run() else "not started"
    saved_step = min(row.get("step", 0), max(folder.steps(), default=0))
    if (steps != "auto" and saved_step >= steps) or final:
        state = "finished"
    elif is_running(folder):
        state = "running"
    elif outcome and outcome.state == "failed":
        state = "failed"
    error = outcome.error if outcome and state == "failed" else None
    measure = Measure(metric or str(config.get("eval.metric")))
    return Status(folder, config, job.swept if job else {}, state, row, error, measure)


def read_rows(folder: RunFolder, last_bytes: int | None = None) -> list[Row]:
    """The whole lines of metrics: one that is being written, or is cut by the limit, is not."""
    rows = []
    with suppress(FileNotFoundError), folder.metrics.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes) if last_bytes else 0)
        for line in file:
            with suppress(ValueError):
                rows.append(msgspec.json.decode(line, type=Row))
    return rows


def is_running(folder: RunFolder) -> bool:
    return lock.is_held(folder.path)


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """The run folders at or below these paths, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no run or sweep folder at {path}.")
        home = RunFolder.around(path) if path.is_file() else RunFolder(path)
        runs = list(_runs_below(home.path)) if home else []
        if not runs:
            raise UsageError(f"{path} holds no runs. Name a run or sweep folder, or one above.")
        found |= {run.resolve(): run for run in runs}
    return list(found.values())


def _runs_below(path: Path) -> Iterator[Path]:
    folder = JobFolder(path)
    if folder.job_file.exists() or (folder.config.exists() and folder.steps()):
        yield path
        return
    for child in sorted(path.iterdir(), key=lambda each: (len(each.name), each.name)):
        is_loop = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if child.is_dir() and not child.name.startswith(".") and not is_loop:
            yield from _runs_below(child)
