"""Shows a run's progress: a live table in a terminal, and plain lines in a pipe."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlctl.runs.metrics import Row

BLOCKS = " ▁▂▃▄▅▆▇█"
CURVE_HEIGHT = 5


def console(*, stderr: bool = False) -> Console:
    """Users' text is never read as markup, and long lines are left for the terminal to wrap."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def notify(message: str) -> None:
    console(stderr=True).print(message, style="yellow")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


class Display:
    """Shows notices only. Subclasses show progress too."""

    def start(self, summary: Mapping[str, str], steps: int) -> None:
        self.steps = steps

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
        self.row: Row = {}
        self.shown_at = -self.seconds_apart
        self.unshown = False

    def start(self, summary: Mapping[str, str], steps: int) -> None:
        super().start(summary, steps)
        width = max(map(len, summary))
        for name, text in summary.items():
            self.console.print(Text.assemble((f"{name:<{width}}  ", "dim"), text))

    def update(self, row: Row) -> None:
        last_evaluation = {key: self.row[key] for key in ("eval_return",) if key in self.row}
        self.row, self.unshown = last_evaluation | row, True
        if time.monotonic() - self.shown_at >= self.seconds_apart:
            self.shown_at, self.unshown = time.monotonic(), False
            self.show()

    def show(self) -> None:
        figures = "  ".join(f"{name} {value}" for name, value in self.headlines().items())
        self.console.print(f"step {self.row['step']:,}/{self.steps:,}  {figures}")

    def headlines(self) -> dict[str, str]:
        row = self.row
        return {
            "return": number(row["episode_return"]),
            "length": number(row["episode_length"]),
            "evaluation": number(row.get("eval_return")),
            "steps/s": f"{row['step'] / row['seconds']:,.0f}",
            "in env": f"{row['env_seconds'] / row['seconds']:.0%}",
        }

    def close(self) -> None:
        if self.unshown:
            self.show()


class LiveDisplay(LineDisplay):
    seconds_apart = 0.25

    def __init__(self) -> None:
        super().__init__()
        self.live = Live(console=Console(markup=False, emoji=False), auto_refresh=False)
        self.returns: list[float] = []
        self.updates, self.stride = 0, 1

    def update(self, row: Row) -> None:
        self.updates += 1
        if row["episode_return"] is not None and self.updates % self.stride == 0:
            self.returns.append(row["episode_return"])
            if len(self.returns) == 1024:  # thinned, to stay small in a run of any length
                self.returns, self.stride = self.returns[1::2], self.stride * 2
        super().update(row)

    def show(self) -> None:
        self.live.start()
        parts = [self._table(), Text(), curve(self.returns, self.console.width), self._progress()]
        self.live.update(Group(Text(), *parts), refresh=True)

    def _table(self) -> Table:
        hidden = ("step", "iteration", "episode", "eval_", "seconds")
        figures = self.headlines() | {
            key.replace("_", " "): number(value)
            for key, value in self.row.items()
            if not key.startswith(hidden) and not key.endswith("seconds")
        }
        columns = max(1, min(4, self.console.width // 26))
        table = Table.grid(padding=(0, 1))
        for _ in range(columns):
            table.add_column(style="dim", no_wrap=True, max_width=18)
            table.add_column(justify="right", no_wrap=True, min_width=9)
        cells = list(figures.items())[: 7 * columns]
        height = -(-len(cells) // columns)
        for line in range(height):
            table.add_row(*(Text(cell) for pair in cells[line::height] for cell in pair))
        return table

    def _progress(self) -> Table:
        step = self.row["step"]
        left = timedelta(seconds=round(max(0, self.steps - step) * self.row["seconds"] / step))
        bar = Table.grid(padding=(0, 1), expand=True)
        bar.add_column(ratio=1)
        bar.add_row(ProgressBar(self.steps, step), f"{step:,}/{self.steps:,}", f"{left} left")
        return bar

    def notice(self, message: str) -> None:
        self.live.console.print(message, style="yellow", highlight=False, soft_wrap=True)

    def close(self) -> None:
        super().close()
        self.live.stop()


def for_stdout() -> Display:
    return LiveDisplay() if console().is_terminal else LineDisplay()


def curve(values: Sequence[float], width: int) -> RenderableType:
    """A bar chart in block characters, labelled with its highest and lowest values."""
    if not values:
        return Text("No episode has ended yet.", style="dim")
    columns = max(1, min(width, 100) - 11)
    points = [values[((column + 1) * len(values) - 1) // columns] for column in range(columns)]
    low, high = min(points), max(points)
    eighths = [1 + round((p - low) / (high - low or 1) * (8 * CURVE_HEIGHT - 1)) for p in points]
    labels = {CURVE_HEIGHT - 1: number(high), CURVE_HEIGHT // 2: "return", 0: number(low)}
    chart = Text(no_wrap=True)
    for level in reversed(range(CURVE_HEIGHT)):
        chart.append(f"{labels.get(level, ''):>9} ", style="dim")
        chart.append("".join(BLOCKS[min(8, max(0, e - 8 * level))] for e in eighths) + "\n", "cyan")
    return chart
