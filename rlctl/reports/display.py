"""Shows a run's progress: a live table in a terminal or a notebook, and plain lines in a pipe."""

import io
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from importlib import import_module
from typing import Any

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlctl.console import console, notify
from rlctl.storage.measure import Measure
from rlctl.storage.metrics import POLICIES, Row, of_policies

BLOCKS = " ▁▂▃▄▅▆▇█"
CURVE_HEIGHT = 5
MOST_TABLE_LINES = 10
LONGEST_NAME = 26
VALUE_WIDTH = 10
NOTEBOOK_WIDTH = 90
NOT_LEARNING = ("step", "iteration", "episode", "eval_")  # how the keys of other figures start
QUIET_SECONDS = 2  # without an update, after which the work under way is shown

# Told what is under way, how much of it is done, and how much there is.
OnProgress = Callable[[str, int, int], None]


def ignore_progress(activity: str, done: int, total: int) -> None:
    pass


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


class Display:
    """Shows notices only. Subclasses show progress too."""

    def start(self, summary: Mapping[str, str], steps: int, measure: Measure) -> None:
        pass

    def expect(self, steps: int) -> None:
        """Changes the total, where the clock decides it."""

    def progress(self, activity: str, done: int, total: int) -> None:
        """Called all the time during long work, so it must be quick."""

    def update(self, row: Row) -> None:
        pass

    def notice(self, message: str) -> None:
        notify(message)

    def close(self) -> None:
        pass


class LineDisplay(Display):
    seconds_apart = 5.0

    def __init__(self) -> None:
        self.console = console()
        self.steps, self.measure = 0, Measure()
        self.row: Row = {}
        self.evaluation: Row = {}  # the latest row that has one
        self.activity = ""
        self.shown_at, self.updated_at = -self.seconds_apart, time.monotonic()
        self.unshown = False

    def start(self, summary: Mapping[str, str], steps: int, measure: Measure) -> None:
        self.steps, self.measure, self.updated_at = steps, measure, time.monotonic()
        width = max(map(len, summary))
        for name, text in summary.items():
            self.console.print(Text.assemble((f"{name:<{width}}  ", "dim"), text))

    def expect(self, steps: int) -> None:
        self.steps = steps

    def progress(self, activity: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self.updated_at >= QUIET_SECONDS and now - self.shown_at >= self.seconds_apart:
            seconds = timedelta(seconds=round(now - self.updated_at))
            self.activity, self.shown_at = f"{activity}: {done:,}/{total:,} after {seconds}", now
            self.show()

    def update(self, row: Row) -> None:
        self.row, self.activity, self.unshown = row, "", True
        self.updated_at = time.monotonic()
        if "eval_return" in row:
            self.evaluation = row
        if self.updated_at - self.shown_at >= self.seconds_apart:
            self.shown_at, self.unshown = self.updated_at, False
            self.show()

    def show(self) -> None:
        if self.activity:
            self.console.print(self.activity)
            return
        figures = "  ".join(f"{name} {value}" for name, value in self.headlines().items())
        self.console.print(f"step {self.row['step']:,}/{self.steps:,}  {figures}")

    def headlines(self) -> dict[str, str]:
        row, usual, chosen = self.row, Measure(), {}
        evaluation = "against random" if usual.name(row) == "rating" else "evaluation"
        if self.measure != usual:
            chosen = {
                f"eval {self.measure.metric}": number(self.measure.evaluated(self.evaluation))
            }
        return {
            usual.name(row): number(usual.progress(row)),
            **{f"{k} return": number(v) for k, v in of_policies(row, "episode_return").items()},
            "length": number(row["episode_length"]),
            evaluation: number(self.evaluation.get("eval_return")),
            **chosen,
            "steps/s": f"{row['step'] / row['seconds']:,.0f}",
            "in env": f"{row['env_seconds'] / row['seconds']:.0%}",
        }

    def close(self) -> None:
        if self.unshown:
            self.activity, self.unshown = "", False
            self.show()


class TableDisplay(LineDisplay):
    """Lays out the figures, the curve of returns and a progress bar. Subclasses show them."""

    seconds_apart = 0.25

    def __init__(self) -> None:
        super().__init__()
        self.returns: list[float] = []
        self.updates, self.stride = 0, 1

    def update(self, row: Row) -> None:
        self.updates += 1
        if (progress := Measure().progress(row)) is not None and self.updates % self.stride == 0:
            self.returns.append(progress)
            if len(self.returns) == 1024:  # thinned, to stay small in a run of any length
                self.returns, self.stride = self.returns[1::2], self.stride * 2
        super().update(row)

    def frame(self, width: int, lines: int) -> Group:
        activity = [Text(self.activity, style="dim")] if self.activity else []
        if not self.row:
            return Group(*activity)
        figures = table(list(self._figures().items()), width, lines)
        chart = curve(self.returns, width, Measure().name(self.row))
        return Group(figures, Text(), chart, self._progress(width), *activity)

    def _figures(self) -> dict[str, str]:
        """The headlines, the algorithm's figures, then the env's own under their own names."""
        learning, infos = {}, {}
        for key, value in self.row.items():
            owner = ""
            if key.startswith(POLICIES):
                _, policy, key = key.split("/", 2)
                owner = f"{policy} "
            if key.startswith("info/"):
                infos[owner + key] = value
            elif not key.startswith(NOT_LEARNING) and not key.endswith("seconds"):
                learning[owner + key.replace("_", " ")] = value
        return self.headlines() | {key: number(value) for key, value in (learning | infos).items()}

    def _progress(self, width: int) -> Table:
        step = self.row["step"]
        left = timedelta(seconds=round(max(0, self.steps - step) * self.row["seconds"] / step))
        bar = Table.grid(padding=(0, 1))
        bar.width = width
        bar.add_column(ratio=1)
        bar.add_row(ProgressBar(self.steps, step), f"{step:,}/{self.steps:,}", f"{left} left")
        return bar


class LiveDisplay(TableDisplay):
    def __init__(self) -> None:
        super().__init__()
        screen = Console(markup=False, emoji=False, highlight=False)
        self.live = Live(console=screen, auto_refresh=False)

    def show(self) -> None:
        if not self.live.is_started:
            self.live.start()
            self.live.console.show_cursor()  # a run that is killed could not bring it back
        width, height = self.console.size
        width = min(width - 3, 120)  # an echoed ^C must not wrap, or the redraw slips by a line
        lines = max(1, min(MOST_TABLE_LINES, height - CURVE_HEIGHT - 6))
        self.live.update(Group(Text(), self.frame(width, lines)), refresh=True)

    def notice(self, message: str) -> None:
        self.live.console.print(message, style="yellow", soft_wrap=True)

    def close(self) -> None:
        super().close()
        self.live.stop()


class NotebookDisplay(TableDisplay):
    """Keeps the table in one output of the cell. It is plain text, so it needs no widgets."""

    def __init__(self) -> None:
        super().__init__()
        self.output: Any = None

    def show(self) -> None:
        text = io.StringIO()
        page = Console(file=text, width=NOTEBOOK_WIDTH, force_jupyter=False, color_system=None)
        page.print(self.frame(NOTEBOOK_WIDTH, MOST_TABLE_LINES))
        content = {"text/plain": text.getvalue()}
        if self.output is None:
            display = import_module("IPython.display").display
            self.output = display(content, raw=True, display_id=True)
        else:
            self.output.update(content, raw=True)


def for_stdout() -> Display:
    if Console().is_jupyter:
        return NotebookDisplay()
    return LiveDisplay() if console().is_interactive else LineDisplay()


def table(figures: list[tuple[str, str]], width: int, lines: int) -> Table:
    """Names and values, in as many columns as fit. Those beyond `lines` lines are counted."""
    for count in (4, 3, 2, 1):
        shown, room = figures, count * lines
        if len(figures) > room:
            shown = [*figures[: room - 1], ("more in metrics.jsonl", str(len(figures) - room + 1))]
        height = -(-len(shown) // count)
        columns = [shown[start : start + height] for start in range(0, len(shown), height)]
        widths = [min(LONGEST_NAME, max(cell_len(name) for name, _ in each)) for each in columns]
        if sum(widths) + len(columns) * (VALUE_WIDTH + 3) - 3 <= width:
            break
    grid = Table.grid()
    for position, name_width in enumerate(widths):
        grid.add_column(width=3 if position else 0)
        grid.add_column(style="dim", no_wrap=True, width=name_width)
        grid.add_column(justify="right", no_wrap=True, width=VALUE_WIDTH)
    for line in range(height):
        grid.add_row(*(Text(cell) for pair in shown[line::height] for cell in ("", *pair)))
    return grid


def curve(values: Sequence[float], width: int, name: str = "return") -> RenderableType:
    """A bar chart in block characters, labelled with its highest and lowest values."""
    if not values:
        lack = "No episode has ended yet." if name == "return" else f"There is no {name} yet."
        return Text(lack, style="dim")
    columns = max(1, width - 10)
    points = [values[((column + 1) * len(values) - 1) // columns] for column in range(columns)]
    low, high = min(points), max(points)
    eighths = [1 + round((p - low) / (high - low or 1) * (8 * CURVE_HEIGHT - 1)) for p in points]
    labels = {CURVE_HEIGHT - 1: number(high), CURVE_HEIGHT // 2: name, 0: number(low)}
    chart = Text(no_wrap=True)
    for level in reversed(range(CURVE_HEIGHT)):
        chart.append(f"{labels.get(level, ''):>9} ", style="dim")
        chart.append("".join(BLOCKS[min(8, max(0, e - 8 * level))] for e in eighths) + "\n", "cyan")
    return chart
