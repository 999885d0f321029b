"""Run one command in a fresh, pinned process, following its progress and its memory."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
POLL_SECONDS = 0.02
POLLS_PER_CHILD_SCAN = 25  # a scan takes milliseconds, which come out of the measured cores

Row = dict[str, Any]


class MeasurementError(Exception):
    """A measured process failed or gave nothing to measure."""


@dataclass
class Trace:
    """What was seen of a process. Each row of its metrics gains `wall_seconds`, since launch."""

    rows: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    megabytes: float = 0.0


def watch(
    arguments: Sequence[str],
    folder: Path,
    cores: int | None,
    until: Callable[[Trace], bool] = lambda trace: False,
) -> Trace:
    """Run Python with `arguments` until it exits or `until` holds, reading folder/metrics.jsonl."""
    allowed = sorted(os.sched_getaffinity(0))[-(cores or 0) :]
    log = folder.with_suffix(".log")
    with log.open("w") as output:
        process = psutil.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
    try:
        trace = _follow(process, folder / "metrics.jsonl", until)
        if status := process.poll():
            tail = "\n".join(log.read_text().splitlines()[-20:])
            raise MeasurementError(f"python {' '.join(arguments)}\nexited with {status}:\n{tail}")
        return trace
    finally:
        _stop(process)


def _follow(process: psutil.Popen, metrics: Path, until: Callable[[Trace], bool]) -> Trace:
    trace, start, offset, children = Trace(), time.perf_counter(), 0, 0
    for poll in itertools.count():
        ended = process.poll() is not None
        trace.seconds = time.perf_counter() - start
        with contextlib.suppress(FileNotFoundError), metrics.open("rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    trace.rows.append(json.loads(line) | {"wall_seconds": trace.seconds})
                    offset += len(line)
        if ended or until(trace):
            break
        with contextlib.suppress(psutil.Error):  # any of them may exit as it is looked at
            if poll % POLLS_PER_CHILD_SCAN == 0:
                # Private pages only: the libraries that they share count once, in the parent.
                children = sum(child.memory_full_info().uss for child in process.children(True))
            trace.megabytes = max(trace.megabytes, (process.memory_info().rss + children) / 1e6)
        time.sleep(POLL_SECONDS)
    return trace


def _stop(process: psutil.Popen) -> None:
    """Let the process release its workers and shared memory, then end what is left of its group."""
    with contextlib.suppress(psutil.Error):
        process.terminate()
        process.wait(timeout=10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
