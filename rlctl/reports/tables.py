"""A report as a table, followed by the runs that are not finished."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlctl.console import console
from rlctl.reports.groups import Group, label, typed
from rlctl.storage.status import Status

MOST_KEY_COLUMNS = 4
GAP = 2  # between columns
NEEDED = ("of", "runs", "mean", "95% interval")  # the columns that stay on a narrow screen
MOST_LISTED = 10  # runs in any one state, but for failed ones


def show_report(groups: Sequence[Group]) -> None:
    screen = console()
    if not screen.is_terminal:
        screen.width = 200  # a file or a pager has no edge to fold at
    screen.print(_table(groups, screen), soft_wrap=False)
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
        detail = (
            f"{run.measure.name(run.row)} {rounded(run.score)} in {duration(run.row['seconds'])}"
        )
    else:
        is_open = run.config["steps"] == "auto" or run.config["stop.minutes"]
        total = "" if is_open else f"/{run.config['steps']:,.0f}"
        detail = run.error or f"step {run.row.get('step', 0):,}{total}"
    parts = filter(None, [name, label(run.swept), detail])
    return Text.assemble((f"{run.state:<8}", style), "  ", "  ".join(parts))


def rounded(value: float | None, spread: float = 0) -> str:
    """Formats the value to the second digit of `spread`, or to four digits if that is 0."""
    if value is None:
        return "-"
    unit = max(spread / 10, abs(value) / 1e5) if spread else abs(value) / 1000
    decimals = max(0, -math.floor(math.log10(unit))) if unit else 0
    return f"{value:z,.{decimals}f}" if decimals < 8 and abs(value) < 1e9 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _table(groups: Sequence[Group], screen: Console) -> Table:
    """The fullest layout that fits the screen. Text folds, and figures never do."""
    settings = [group.overrides or {"env": group.env} for group in groups]
    figures = [_figures(group) for group in groups]
    if len({group.measure for group in groups}) > 1:
        figures = [{"of": group.measure} | row for group, row in zip(groups, figures, strict=True)]
    headings = list(dict.fromkeys(heading for row in figures for heading in row))
    if all(len(group.counted) < 2 for group in groups):
        headings = [each for each in headings if each not in ("95% interval", "IQM")]

    def room() -> int:
        cells = ([heading, *(row.get(heading, "") for row in figures)] for heading in headings)
        return screen.width - sum(max(map(cell_len, column)) + GAP for column in cells)

    keys = list(dict.fromkeys(key for setting in settings for key in setting))
    in_columns = sum(_width(key, settings) + GAP for key in keys)
    in_one = max(cell_len(word) for each in settings for word in label(each).split())
    spare = [each for each in reversed(headings) if each not in NEEDED]
    while spare and room() < min(in_columns, in_one):
        headings.remove(spare.pop(0))
    if len(keys) > MOST_KEY_COLUMNS or in_one < in_columns > room():
        keys, settings = ["setting"], [{"setting": label(setting)} for setting in settings]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for key in keys:
        table.add_column(Text(key), overflow="fold")
    for heading in headings:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    for number, (setting, row) in enumerate(zip(settings, figures, strict=True)):
        if number and groups[number].comparison_key != groups[number - 1].comparison_key:
            table.add_section()
        values = [typed(setting[key]) if key in setting else "-" for key in keys]
        table.add_row(*map(Text, [*values, *(row.get(heading, "-") for heading in headings)]))
    return table


def _width(key: str, settings: Sequence[Mapping[str, Any]]) -> int:
    """What a setting's own column needs, for none of its values to fold."""
    values = (typed(setting[key]) for setting in settings if key in setting)
    return max(map(cell_len, [key, *values]))


def _figures(group: Group) -> dict[str, str]:
    figures, repeats = group.figures(), len(group.repeats)
    done = sum(run.state == "finished" for run in group.runs) - repeats
    total = len(group.runs) - repeats
    interval = figures["ci95"]
    mark = "~" if group.is_provisional and group.counted else ""
    spread = (interval[1] - interval[0]) / 2 if interval else 0
    return {
        "runs": str(done) if done == total else f"{done}/{total}",
        "mean": mark + rounded(figures["mean_return"], spread),
        "95% interval": " to ".join(rounded(end, spread) for end in interval) if interval else "-",
        "IQM": rounded(figures["iqm_return"], spread),
        "time": duration(figures["mean_seconds"]),
    } | {f"{name} return": rounded(mean) for name, mean in group.policies.items()}


def _note(groups: Sequence[Group]) -> str:
    counted = [run for group in groups for run in group.counted if run.state == "finished"]
    with_both = [run for run in counted if run.measure.is_about_episodes(run.row)]
    unevaluated = sum("eval_return" not in run.row for run in with_both)
    shown = set(map(_meaning, counted))
    repeats = ", ".join(str(run.folder.path) for group in groups for run in group.repeats)
    rankings = {group.comparison_key for group in groups}
    notes = {
        f"Left out, since a later run has the same settings and seed: {repeats}": bool(repeats),
        f"The mean is of each run's {' or '.join(sorted(shown))}.": bool(shown),
        "Different envs and measures are ranked apart.": len(rankings) > 1,
        "~ is the latest figure from the training of runs that are not finished.": any(
            group.is_provisional and group.counted for group in groups
        ),
        f"{unevaluated} of {len(counted)} are from training, with no final evaluation.": (
            0 < unevaluated < len(counted)
        ),
    }
    return "\n".join(note for note, applies in notes.items() if applies)


def _meaning(run: Status) -> str:
    name = run.measure.name(run.row)
    if not run.measure.is_about_episodes(run.row):
        return "final rating, with random play at 0" if name == "rating" else f"last {name}"
    source = "final evaluation" if "eval_return" in run.row else "last training episodes"
    return f"{name} in its {source}"
