"""Measure the contenders of each case one after another, and tabulate rlctl's lead."""

import argparse
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks import report
from benchmarks.measure import Figure, Measurement
from benchmarks.process import Row

DIFFERENT = "final metrics DIFFER"
COLUMNS = {
    "steps/s": ("steps/s", "{:,.0f}"),
    "seconds": ("s", "{:.2f}"),
    "rlctl's lead": ("lead", "{:.2f}x"),
    "target": ("target", "{:g}x"),
    "peak MB": ("megabytes", "{:,.0f}"),
    "in env": ("env_share", "{:.0%}"),
}


@dataclass(frozen=True)
class Case:
    """The same work for each contender. The one labelled "rlctl" is compared with the others."""

    contenders: dict[str, Measurement]
    targets: dict[str, float] = field(default_factory=dict)  # the lead wanted, by contender
    same_metrics: bool = False  # all contenders must end with equal metrics


def parser(
    description: str | None, cases: Mapping[str, Case], seconds: float
) -> argparse.ArgumentParser:
    result = report.parser(description, cases)
    result.add_argument(
        "--seconds",
        type=float,
        default=seconds,
        help="steady-state time per measurement (default: %(default)s)",
    )
    return result


def run(cases: Mapping[str, Case], options: argparse.Namespace) -> int:
    """Print the table. The exit status tells of failures, not of missed targets."""
    rows: list[Row] = []
    for name in options.names:
        rows += _measure(name, cases[name], options)
        report.save(rows, options.json)
    report.show(rows, COLUMNS)
    return int(any(row.get("note") in (report.FAILED, DIFFERENT) for row in rows))


def _measure(name: str, case: Case, options: argparse.Namespace) -> list[Row]:
    figures = {
        label: report.attempt(f"{name}: {label}", functools.partial(measure, options.seconds))
        for label, measure in case.contenders.items()
        if report.wanted(label, options)
    }
    return [{"case": name, "contender": label} | _row(case, label, figures) for label in figures]


def _row(case: Case, label: str, figures: Mapping[str, Figure | str]) -> Row:
    figure, ours = figures[label], figures.get("rlctl")
    if isinstance(figure, str):
        return {"note": figure}
    row: Row = {
        figure.unit: figure.value,
        "megabytes": figure.megabytes,
        "env_share": figure.env_share,
    }
    if isinstance(ours, Figure) and ours is not figure:
        row["lead"] = ours.speed / figure.speed
        row["target"] = case.targets.get(label)
        if row["lead"] < case.targets.get(label, 0):
            row["note"] = "below target"
        if case.same_metrics:
            same = ours.final_metrics == figure.final_metrics
            row["note"] = f"same metrics {row.get('note', '')}".strip() if same else DIFFERENT
    return row
