"""`rlctl eval`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

from rlctl.config.arguments import as_values
from rlctl.deploy.evaluate import evaluate
from rlctl.deploy.evaluation import Evaluation
from rlctl.envs.games import EVALUATION_CAP
from rlctl.envs.seat import Episode
from rlctl.envs.vector import GymnasiumEnvs
from rlctl.runs.display import console, notify, number


def show_evaluation(
    path: Path, typed: Sequence[str], episodes: int, as_json: bool, **options: Any
) -> None:
    errors = console(stderr=True)
    columns = "episodes", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = progress.add_task("", total=episodes)
    seen: set[tuple[int, int]] = set()

    def count(envs: GymnasiumEnvs, finished: Sequence[Episode]) -> None:
        if finished:
            seen.update((e.number, e.slot // envs.board.spaces.agents) for e in finished)
            progress.update(task, completed=len(seen))

    with redirect_stdout(sys.stderr), progress:  # an env's own prints must not spoil the JSON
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


def _table(result: Evaluation) -> Table:
    count, (low, high) = len(result.returns), result.ci95
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim")
    table.add_row(
        "episodes", f"{count:,} {result.mode}, seeds {result.seed} to {result.seed + count - 1}"
    )
    table.add_row("mean return", number(result.mean_return), style="bold")
    table.add_row("95% interval", f"{number(low)} to {number(high)}")
    table.add_row("deviation", number(result.std_return))
    table.add_row("worst, best", f"{number(min(result.returns))}, {number(max(result.returns))}")
    table.add_row("mean length", number(fmean(result.lengths)))
    return table
