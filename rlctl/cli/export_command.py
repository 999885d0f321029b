"""`rlctl export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.table import Table

from rlctl.console import console
from rlctl.deploy.export import export, stored_description
from rlctl.deploy.outputs import check_writable
from rlctl.deploy.saved import load_model
from rlctl.errors import UsageError

FORMATS = {".onnx": "onnx", ".pt2": "pt2"}


def export_policy(
    path: Path,
    output: Path | None,
    kind: str | None,
    best: bool,
    trusted: bool,
    sample: bool | None = None,
) -> None:
    kind = _format(output, kind)
    model, checkpoint = load_model(path, best, trusted)
    output = output or (path / f"policy.{kind}" if path.is_dir() else path.with_suffix(f".{kind}"))
    check_writable(output)
    replaced = _contents(stored_description(output)) if output.exists() else None
    description = export(model, checkpoint, output, kind, sample)

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim")
    for side in ("input", "output"):
        for name, array in description[f"{side}s"].items():
            table.add_row(side, name, array["dtype"], f"[{', '.join(map(str, array['shape']))}]")
    console().print(f"Wrote {output}, and checked it. It holds {_contents(description)}.")
    if replaced:
        console().print(f"It replaced a file that held {replaced}.")
    console().print(table)
    for step in description["preprocessing"]:
        console().print(f"Left to you: {step}.")


def _format(output: Path | None, kind: str | None) -> str:
    """The format to write. A name that promises another is refused."""
    suffix = output.suffix.lower() if output else ""
    named = FORMATS.get(suffix)
    if suffix == ".ckpt" or (named and kind and named != kind):
        raise UsageError(
            f"--output {output} does not suit this format: name a .{kind or 'onnx'} file."
        )
    if suffix and not (named or kind):
        raise UsageError(
            f"--output {output}: rlctl does not write {suffix} files. Name a .onnx or a .pt2 file, "
            "or say with --format which of those this is to be."
        )
    return kind or named or "onnx"


def _contents(description: Mapping[str, Any]) -> str:
    if "step" not in description:
        return "something else"
    acting = "sampling" if description.get("mode") == "sample" else "greedy"
    return f"the {acting} policy of step {description['step']:,}"
