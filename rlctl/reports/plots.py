"""A report's learning curves."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlctl.errors import UsageError
from rlctl.imports import require
from rlctl.reports.groups import Group, label
from rlctl.reports.intervals import mean_interval
from rlctl.storage.files import replacing
from rlctl.storage.metrics import progress_of
from rlctl.storage.status import read_rows

FORMATS = (".png", ".svg", ".pdf")
POINTS = 200
MOST_CURVES = 10  # in a panel: as many as there are colours
Array = NDArray[np.float64]


def plot(groups: Sequence[Group], file: Path) -> None:
    """Draws the curves into `file`, with a panel for each env, since their scales differ."""
    if file.suffix.lower() not in FORMATS or file.is_dir():
        raise UsageError(f"--plot {file} must name a .png, .svg or .pdf file.")
    matplotlib = require("matplotlib", extra="plot", purpose="--plot")
    from matplotlib.figure import Figure

    by_env: dict[str, list[Group]] = {}
    for group in groups:
        by_env.setdefault(str(group.runs[0].config.get("env.id")), []).append(group)
    columns = math.ceil(math.sqrt(len(by_env)))
    rows = math.ceil(len(by_env) / columns)
    with matplotlib.rc_context({"text.parse_math": False}), replacing(file) as draft:
        legend = 0.2 * min(MOST_CURVES, max(map(len, by_env.values())))
        figure = Figure((7 * columns, (4.2 + legend) * rows), dpi=130, layout="constrained")
        for number, (env, same) in enumerate(sorted(by_env.items()), 1):
            _draw(figure.add_subplot(rows, columns, number), env, same)
        figure.savefig(draft)


def curves(group: Group) -> tuple[Array, Array]:
    """Steps, and each counted run's return or rating at them, over the span that all cover."""
    runs = [
        [(row["step"], progress_of(row)) for row in rows if progress_of(row) is not None]
        for rows in (read_rows(run.folder) for run in group.counted)
    ]
    points = [np.array(run, float) for run in runs if run]
    first = max((each[0, 0] for each in points), default=1)
    last = min((each[-1, 0] for each in points), default=0)
    steps = np.linspace(first, last, POINTS if first <= last else 0)
    return steps, np.array([np.interp(steps, *each.T) for each in points])


def _draw(axes: Any, env: str, groups: Sequence[Group]) -> None:
    from matplotlib.ticker import EngFormatter

    for group in groups[:MOST_CURVES]:
        steps, returns = curves(group)
        if not len(steps):
            continue
        mean, count = returns.mean(0), len(returns)
        name = label({k: v for k, v in group.overrides.items() if k not in ("env", "env.id")})
        noun = "run" if count == 1 else "runs"
        runs = f"({count} unfinished {noun})" if group.is_provisional else f"({count} {noun})"
        style = "o" if steps[0] == steps[-1] else "--" if group.is_provisional else "-"
        (line,) = axes.plot(steps, mean, style, label=textwrap.fill(f"{name} {runs}".strip(), 80))
        if count > 1:
            low, high = np.transpose([mean_interval(at_step) for at_step in returns.T.tolist()])
            axes.fill_between(steps, low, high, fc=line.get_color(), alpha=0.2)
    title = Path(env).name if ".py:" in env else env
    if len(groups) > MOST_CURVES:
        title += f": the best {MOST_CURVES} of {len(groups)}"
    shown = {"rating" if each.measure == "rating" else "training return" for each in groups}
    measure = " or ".join(sorted(shown))
    axes.set(title=title, xlabel="steps", ylabel=f"{measure}, mean and 95% t interval")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(0, -0.14))
    else:
        axes.text(0.5, 0.5, "No episode has ended yet.", ha="center", transform=axes.transAxes)
