"""What saving and evaluating cost at default settings, and whether a long run's memory is flat."""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from time import perf_counter

from rlctl import machine
from rlctl.config.compose import compose
from rlctl.reports.display import Display
from rlctl.storage.measure import Measure
from rlctl.storage.metrics import Row
from rlctl.training import starting
from rlctl.training.rules import LEAST_BUDGET
from rlctl.training.settings import resolve

MOST_SAVING = 0.02
MOST_GROWTH = 0.02  # of resident memory, from the usual length to ten times that


class Gauge(Display):
    def __init__(self) -> None:
        self.memory: dict[int, float] = {}  # MiB at the end of each tenth of the run

    def start(self, summary: Mapping[str, str], steps: int, measure: Measure) -> None:
        self.steps = steps

    def update(self, row: Row) -> None:
        self.memory[(row["step"] - 1) * 10 // self.steps] = machine.resident_bytes() / 2**20
        self.updated = perf_counter()

    def close(self) -> None:
        self.last_saves = perf_counter() - self.updated  # they follow the last line of metrics


def measure(overrides: list[str], times: int) -> tuple[float, list[float]]:
    """Prints a run's shares of time. Returns that of saving, and its memory by tenths."""
    gauge = Gauge()
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may be in memory
        config = compose(f"steps={LEAST_BUDGET}", *overrides, f"checkpoint.path={folder}")
        config["steps"] *= times
        row = starting.train(resolve(config), gauge, machine.cores()).row
    seconds = row["seconds"] + gauge.last_saves
    saving = (row["save_seconds"] + gauge.last_saves) / seconds
    print(
        f"{row['step']:>12,} steps in {seconds:6.1f} s: saving {saving:.2%}, "
        f"evaluating {row['eval_seconds'] / seconds:.2%}"
    )
    return saving, [gauge.memory[tenth] for tenth in range(10)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the default run, as key=value")
    overrides = parser.parse_args().overrides
    # The long run comes first, so that it cannot grow into memory that another has freed.
    long_saving, memory = measure(overrides, times=10)
    usual_saving, _ = measure(overrides, times=1)
    growth = max(memory) / memory[0] - 1
    print(f"MiB after each tenth of the long run: {' '.join(f'{each:.1f}' for each in memory)}")
    print(f"Growth: {growth:.2%}")
    print(f"Targets: saving under {MOST_SAVING:.0%}, growth under {MOST_GROWTH:.0%}")
    return int(max(long_saving, usual_saving) >= MOST_SAVING or growth >= MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
