"""`rlctl eval`."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from rlctl.acting.results import Evaluation, Match
from rlctl.api import evaluate
from rlctl.config.overrides import as_values
from rlctl.console import console, notify
from rlctl.envs.episode_plan import EVALUATION_CAP
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.reports.display import number


def show_evaluation(
    path: Path, typed: Sequence[str], episodes: int, as_json: bool, **options: Any
) -> None:
    errors = console(stderr=True)
    columns = "episodes", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = progress.add_task("", total=episodes)
    seen: set[int] = set()

    def count(envs: EnvBatch, finished: Sequence[Episode]) -> None:
        if finished:
            seen.update(map(envs.index_of, finished))
            progress.update(task, completed=len(seen))

    with _output_to_stderr(), progress:
        result = evaluate(path, episodes, overrides=as_values(typed), watchers=[count], **options)
    if result.cut:
        notify(
            f"{result.cut} of the episodes did not end, and were cut at {EVALUATION_CAP:,} steps. "
            "env.max_steps sets another limit."
        )
    if as_json:
        print(json.dumps(result.as_json()))
        return
    console().print(_table(result))
    for file in filter(None, (options["video"], options["record"])):
        console().print(f"Wrote {file}")


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Sends all output to stderr, so that what an env prints cannot spoil the JSON."""
    real_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(real_stdout, 1)
        os.close(real_stdout)


def _table(result: Evaluation) -> Table:
    count = len(result.returns)
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim")
    first, last = result.seed, result.seed + count - 1
    seeds = f"seeds {first} to {last}" if count > 1 else f"seed {first}"
    table.add_row("checkpoint", f"step {result.step:,}")
    repeats = f", of which {result.distinct:,} differ" if result.distinct < count else ""
    table.add_row("episodes", f"{count:,} ({result.mode}), {seeds}{repeats}")
    table.add_row("mean return", number(result.mean_return), style="bold")
    if count > 1:
        low, high = result.ci95
        table.add_row("95% interval", f"{number(low)} to {number(high)}")
        table.add_row("deviation", number(result.std_return))
        table.add_row("range", f"{number(min(result.returns))} to {number(max(result.returns))}")
    if len(result.policies) > 1:
        for name, mean in result.policies.items():
            table.add_row(f"return of {name}", number(mean))
    if isinstance(result, Match):
        low, high = result.wins_ci95
        table.add_row("wins", f"{result.wins:.1%} (95% interval {low:.1%} to {high:.1%})")
        table.add_row("draws", f"{result.draws:.1%}")
        table.add_row("losses", f"{result.losses:.1%}")
    table.add_row("mean length", number(fmean(result.lengths)))
    for key, mean in result.info.items():
        table.add_row(Text(f"info/{key}"), number(mean))
    return table
