"""A report's learning curves."""

import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlctl.imports import require
from rlctl.reports.groups import Group, label
from rlctl.reports.intervals import mean_interval
from rlctl.storage.files import check_writable, replacing
from rlctl.storage.status import read_rows

FORMATS = (".png", ".svg", ".pdf")
POINTS = 200
MOST_CURVES = 10  # in a panel: as many as there are colours
MARKERS = "osD^v"  # tell apart the settings that must share a colour
Array = NDArray[np.float64]


def plot(groups: Sequence[Group], file: Path) -> None:
    """Draws the curves into `file`, with a panel for each env, since their scales differ."""
    check_writable(file, *FORMATS)
    matplotlib = require("matplotlib", extra="plot", purpose="--plot")
    from matplotlib.figure import Figure

    panels = [list(same) for _, same in groupby(groups, lambda group: group.comparison_key)]
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    settings = dict.fromkeys(_setting(each) for panel in panels for each in panel[:MOST_CURVES])
    looks = {
        setting: (f"C{number % MOST_CURVES}", MARKERS[number // MOST_CURVES % len(MARKERS)])
        for number, setting in enumerate(sorted(settings))
    }
    with matplotlib.rc_context({"text.parse_math": False}), replacing(file) as draft:
        legend = 0.2 * min(MOST_CURVES, max(map(len, panels)))
        figure = Figure((7 * columns, (4.2 + legend) * rows), dpi=130, layout="constrained")
        for number, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), panel, looks)
        figure.savefig(draft)


def curves(group: Group) -> tuple[Array, Array]:
    """Steps, and each counted run's figure from training at them, over the span that all cover."""
    runs = [
        [
            (row["step"], y)
            for row in read_rows(run.folder)
            if (y := run.measure.progress(row)) is not None
        ]
        for run in group.counted
    ]
    points = [np.array(run, float) for run in runs if run]
    first = max((each[0, 0] for each in points), default=1)
    last = min((each[-1, 0] for each in points), default=0)
    steps = np.linspace(first, last, POINTS if first <= last else 0)
    return steps, np.array([np.interp(steps, *each.T) for each in points])


def _setting(group: Group, keys: Collection[str] | None = None) -> str:
    """Its overrides but for the env, which a panel's title shows, or only those with these keys."""
    overrides = {k: v for k, v in group.overrides.items() if k not in ("env", "env.id")}
    return label({k: v for k, v in overrides.items() if keys is None or k in keys})


def _draw(axes: Any, groups: Sequence[Group], looks: Mapping[str, tuple[str, str]]) -> None:
    """`looks` has each setting's colour and marker, which are the same in all panels."""
    from matplotlib.ticker import EngFormatter

    shown, first = groups[:MOST_CURVES], groups[0]
    keys = {key for group in shown for key in group.overrides}
    differing = [key for key in keys if len({repr(each.overrides.get(key)) for each in shown}) > 1]
    for group in shown:
        _draw_group(axes, group, _setting(group, differing), *looks[_setting(group)])
    title = Path(first.env).name if ".py:" in first.env else first.env
    if len(groups) > MOST_CURVES:
        title += f": the best {MOST_CURVES} of {len(groups)}"
    run = first.runs[0]
    ylabel = f"{first.measure}, mean and 95% t interval"
    if run.measure.is_about_episodes(run.row):
        ylabel = f"training {ylabel}\n(markers: the table's mean)"
    axes.set(title=title, xlabel="steps", ylabel=ylabel)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(0, -0.14))
    else:
        axes.text(0.5, 0.5, "No episode has ended yet.", ha="center", transform=axes.transAxes)


def _draw_group(axes: Any, group: Group, name: str, colour: str, marker: str) -> None:
    """The curve, and after it a marker at the figure that the table shows."""
    steps, figures = curves(group)
    if not (count := len(group.counted)):
        return
    noun = "run" if count == 1 else "runs"
    runs = f"({count} unfinished {noun})" if group.is_provisional else f"({count} {noun})"
    end = max(run.row["step"] for run in group.counted)
    legend = textwrap.fill(f"{name} {runs}".strip(), 80)
    axes.plot(
        end,
        group.figures()["mean_return"],
        marker,
        c=colour,
        mec="white",
        ms=8,
        zorder=3,
        label=legend,
    )
    if len(steps):
        axes.plot(steps, figures.mean(0), "--" if group.is_provisional else "-", c=colour)
    if len(steps) and len(figures) > 1:
        low, high = np.transpose([mean_interval(at_step) for at_step in figures.T.tolist()])
        axes.fill_between(steps, low, high, fc=colour, alpha=0.2)
