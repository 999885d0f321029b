"""A report as a table, followed by the runs that are not finished."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from rich import box
from rich.table import Table
from rich.text import Text

from rlctl.console import console
from rlctl.reports.groups import Group, label, typed
from rlctl.storage.metrics import measure_of
from rlctl.storage.status import Status

MOST_KEY_COLUMNS = 4
MOST_LISTED = 10  # runs in any one state, but for failed ones


def show_report(groups: Sequence[Group]) -> None:
    screen = console()
    if not screen.is_terminal:
        screen.width = 200  # a file or a pager has no edge to fold at
    screen.print(_table(groups), soft_wrap=False)
    if note := _note(groups):
        screen.print(note, style="dim", soft_wrap=False)
    listed: Counter[str] = Counter()
    for run in (run for group in groups for run in group.runs if run.state != "finished"):
        listed[run.state] += 1
        if listed[run.state] <= MOST_LISTED or run.state == "failed":
            screen.print(run_line(run, str(run.folder.path)))
    for state, count in listed.items():
        if count > MOST_LISTED and state != "failed":
            screen.print(f"{count - MOST_LISTED} more are {state}.")


def run_line(run: Status, name: str) -> Text:
    style = {"finished": "green", "failed": "red"}.get(run.state, "yellow")
    if run.state == "finished":
        detail = f"{measure_of(run.row)} {rounded(run.score)} in {duration(run.row['seconds'])}"
    else:
        total = "" if run.config["steps"] == "auto" else f"/{run.config['steps']:,.0f}"
        detail = run.error or f"step {run.row.get('step', 0):,}{total}"
    parts = filter(None, [name, label(run.swept), detail])
    return Text.assemble((f"{run.state:<8}", style), "  ", "  ".join(parts))


def rounded(value: float | None, spread: float = 0) -> str:
    """The value as text, to the second digit of the spread, or with none to four digits."""
    if value is None:
        return "-"
    unit = max(spread / 10, abs(value) / 1e5) if spread else abs(value) / 1000
    decimals = max(0, -math.floor(math.log10(unit))) if unit else 0
    return f"{value:z,.{decimals}f}" if decimals < 8 and abs(value) < 1e9 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _table(groups: Sequence[Group]) -> Table:
    settings = [group.overrides or {"env": group.runs[0].config.get("env.id")} for group in groups]
    keys = list(dict.fromkeys(key for setting in settings for key in setting))
    if len(keys) > MOST_KEY_COLUMNS:
        keys, settings = ["setting"], [{"setting": label(setting)} for setting in settings]
    figures = [_figures(group) for group in groups]
    has_seeds = any(len(group.counted) > 1 for group in groups)
    named = dict.fromkeys(heading for row in figures for heading in row)
    headings = [each for each in named if has_seeds or each not in ("95% interval", "IQM")]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for key in keys:  # a heading on two lines leaves room for more columns
        table.add_column(Text(key.replace(".", ".\n", int(len(keys) > 2))), overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for setting, row in zip(settings, figures, strict=True):
        values = [typed(setting[key]) if key in setting else "-" for key in keys]
        table.add_row(*map(Text, [*values, *(row.get(heading, "-") for heading in headings)]))
    return table


def _figures(group: Group) -> dict[str, str]:
    figures, done = group.figures(), sum(run.state == "finished" for run in group.runs)
    interval = figures["ci95"]
    mark = "~" if group.is_provisional and group.counted else ""
    spread = (interval[1] - interval[0]) / 2 if interval else 0
    return {
        "runs": str(done) if done == len(group.runs) else f"{done}/{len(group.runs)}",
        "mean": mark + rounded(figures["mean_return"], spread),
        "95% interval": " to ".join(rounded(end, spread) for end in interval) if interval else "-",
        "IQM": rounded(figures["iqm_return"], spread),
        "time": duration(figures["mean_seconds"]),
    } | {f"{name} return": rounded(mean) for name, mean in group.policies.items()}


def _note(groups: Sequence[Group]) -> str:
    counted = [run for group in groups for run in group.counted if run.state == "finished"]
    unevaluated = sum("eval_return" not in run.row for run in counted)
    notes = {
        "A competitive game's mean is a rating, with random play at 0.": any(
            group.measure == "rating" for group in groups
        ),
        "~ is the latest return of runs that are not finished.": any(
            group.is_provisional and group.counted for group in groups
        ),
        f"{unevaluated} of {len(counted)} returns are from training, with no final evaluation.": (
            unevaluated
        ),
    }
    return "\n".join(note for note, applies in notes.items() if applies)
