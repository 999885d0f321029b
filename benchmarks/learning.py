"""What the default settings score on a suite of tasks. Run it again to resume it."""

import argparse
import hashlib
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.process import MeasurementError, Row
from benchmarks.tasks import SUITES, Task
from rlctl.reports.display import number
from rlctl.reports.intervals import Z
from rlctl.storage.folder import RunFolder, find_checkpoint
from rlctl.storage.status import read_status

ONE_CORE = ("threads=1", "env.workers=0", "device=cpu")


@dataclass(frozen=True)
class Trial:
    """One run. Its folder is named by its settings, so suites that share it run it once."""

    task: Task
    seed: int
    overrides: tuple[str, ...] = ()

    def finish(self, root: Path) -> Row:
        """Trains or resumes it, unless it is finished. Returns its last line of metrics."""
        settings = [*self.task.overrides, *self.overrides]
        digest = hashlib.sha256(" ".join(settings).encode()).hexdigest()[:8]
        folder = root / f"{self.task.name}-{digest}" / f"seed-{self.seed}"
        if not RunFolder(folder).holds_run():
            _rlctl("train", *settings, *ONE_CORE, f"seed={self.seed}", f"checkpoint.path={folder}")
        elif read_status(folder).state != "finished":
            _rlctl("resume", str(folder))
        row = read_status(folder).row
        diagnosed = "".join(f", diagnosed: {fault}" for fault in _diagnosed(folder))
        print(f"{folder}: {number(row['eval_return'])}{diagnosed}", file=sys.stderr, flush=True)
        return row


def _diagnosed(folder: Path) -> list[str]:
    """The faults that the run reported. A task that is learnt should have none."""
    policies = find_checkpoint(folder, False, print)[1].training.learner["policies"]
    return [fault for policy in policies.values() for fault in policy["diagnosis"]["reported"]]


def _rlctl(*arguments: str) -> None:
    command = [sys.executable, "-m", "rlctl", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise MeasurementError(f"rlctl {' '.join(arguments)}\n{ended.stderr}")


def finish_all(trials: Sequence[Trial], options: argparse.Namespace) -> dict[Trial, Row]:
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = pool.map(lambda trial: trial.finish(options.folder), trials)
        return dict(zip(trials, rows, strict=True))


def summed_up(scores: Sequence[Sequence[float]], form: str = ".2f") -> str:
    """The mean over tasks of the mean over seeds, with a 95% interval for other seeds.

    The tasks are fixed and their runs independent, so the variances of their means add up.
    """
    mean = statistics.fmean(map(statistics.fmean, scores))
    if min(map(len, scores)) < 2:
        return f"{mean:{form}}"
    variance = sum(statistics.variance(each) / len(each) for each in scores)
    return f"{mean:{form}} ± {Z * math.sqrt(variance) / len(scores):.2f}"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, nargs="+", default=[701, 702, 703], metavar="SEED")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="at once")


def tabulate(results: dict[Task, list[Row]]) -> Table:
    table = Table("task", "steps", "mean", "each seed", "target", "score", "seconds", box=None)
    scores, total_seconds = [], 0.0
    for task, rows in results.items():
        returns = [row["eval_return"] for row in rows]
        mean = statistics.fmean(returns)
        seconds = statistics.fmean(row["seconds"] - row["eval_seconds"] for row in rows)
        target = "" if task.target is None else f"{task.target:g}"
        if task.target is not None and mean < task.target:
            target += ", missed"
        each = ", ".join(map(number, returns))
        steps, score = f"{rows[0]['step']:,}", f"{task.normalised(mean):.2f}"
        table.add_row(task.name, steps, number(mean), each, target, score, f"{seconds:.0f}")
        scores.append([task.normalised(value) for value in returns])
        total_seconds += seconds
    table.add_row("all", "", "", "", "", summed_up(scores), f"{total_seconds:.0f}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="control", choices=SUITES)
    parser.add_argument("--tasks", nargs="+", metavar="NAME", help="only these of the suite")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an override for all runs"
    )
    add_options(parser)
    options = parser.parse_args()
    tasks = {task.name: task for task in SUITES[options.suite]}
    if unknown := set(options.tasks or ()) - set(tasks):
        parser.error(f"{unknown.pop()} is not one of {', '.join(tasks)}")
    trials = {
        tasks[name]: [Trial(tasks[name], seed, tuple(options.set)) for seed in options.seeds]
        for name in options.tasks or tasks
    }
    rows = finish_all([trial for each in trials.values() for trial in each], options)
    results = {task: [rows[trial] for trial in each] for task, each in trials.items()}
    Console(width=120).print(tabulate(results))


if __name__ == "__main__":
    main()
