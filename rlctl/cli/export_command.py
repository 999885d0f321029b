"""`rlctl export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from rlctl import api
from rlctl.console import console


def show_export(path: Path, output: Path | None, **options: Any) -> None:
    exported = api.export(path, output, **options)
    description = exported.description
    check = "and checked it" if exported.is_checked else "but found no C compiler to check it with"
    console().print(f"Wrote {exported.path}, {check}. It holds {_contents(description)}.")
    if exported.replaced is not None:
        console().print(f"It replaced a file that held {_contents(exported.replaced)}.")
    if "layout" in description:
        console().print(Text("\n".join(description["layout"])))
    else:
        console().print(_arrays(description))
    for step in description["preprocessing"]:
        console().print(f"Left to you: {step}.")


def _arrays(description: Mapping[str, Any]) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim")
    for side in ("input", "output"):
        for name, array in description[f"{side}s"].items():
            table.add_row(side, name, array["dtype"], f"[{', '.join(map(str, array['shape']))}]")
    return table


def _contents(description: Mapping[str, Any]) -> str:
    if "step" not in description:
        return "something else"
    acting = "sampling" if description.get("mode") == "sample" else "greedy"
    return f"the {acting} policy of step {description['step']:,}"
