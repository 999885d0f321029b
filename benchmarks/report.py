"""The options and the output that all the benchmark commands share."""

import argparse
import json
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.launch import PEERS, NotInstalledError
from benchmarks.process import MeasurementError, Row

T = TypeVar("T")
FAILED = "failed"


def parser(description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    """Options to pick among `names` and the peers, and to save the figures."""

    def among(known: Collection[str], name: str) -> str:
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return name

    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        type=lambda name: among(names, name),
        default=list(names),
        help=f"any of {', '.join(names)} (default: all)",
    )
    result.add_argument(
        "--peers",
        type=lambda text: [among(PEERS, name) for name in text.split(",") if name],
        default=list(PEERS),
        help=f"comma-separated, or '' for none (default: {','.join(PEERS)})",
    )
    result.add_argument("--peers-only", action="store_true", help="leave rlctl out")
    result.add_argument("--json", type=Path, metavar="FILE", help="also save the figures here")
    return result


def wanted(label: str, options: argparse.Namespace) -> bool:
    """Whether the options ask for this contender, whose label starts with its library."""
    library = label.split()[0]
    if library in PEERS:
        return library in options.peers
    return library != "rlctl" or not options.peers_only


def attempt(title: str, measure: Callable[[], T]) -> T | str:
    """The measurement, or the words for its cell. One failure does not cost the whole table."""
    print(f"measuring {title}", file=sys.stderr, flush=True)
    try:
        return measure()
    except NotInstalledError as error:
        return f"{error} is not installed"
    except MeasurementError as error:
        print(error, file=sys.stderr)
        return FAILED


def save(rows: Sequence[Row], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(rows, indent=1, allow_nan=False) + "\n")


def show(rows: Sequence[Row], columns: dict[str, tuple[str, str]]) -> None:
    """Print one table. `columns` maps a heading to the key of its figure, and a format."""
    figures = [Column(heading, justify="right") for heading in columns]
    table = Table("case", "contender", *figures, "", box=box.SIMPLE_HEAD, pad_edge=False)
    previous = None
    for row in rows:
        cells = [_cell(row, key, form) for key, form in columns.values()]
        case = "" if row["case"] == previous else row["case"]
        table.add_row(case, row["contender"], *cells, row.get("note", ""))
        previous = row["case"]
    Console(width=None if sys.stdout.isatty() else 140).print(table)


def _cell(row: dict[str, Any], key: str, form: str) -> str:
    return "" if row.get(key) is None else form.format(row[key])
