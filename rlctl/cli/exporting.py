"""`rlctl export`."""

from pathlib import Path

from rich.table import Table

from rlctl.deploy.export import export
from rlctl.deploy.outputs import check_writable
from rlctl.deploy.saved import load_model
from rlctl.errors import UsageError
from rlctl.runs.display import console

FORMATS = {".onnx": "onnx", ".pt2": "pt2"}


def export_policy(
    path: Path, output: Path | None, kind: str | None, best: bool, trusted: bool
) -> None:
    named = FORMATS.get(output.suffix.lower()) if output else None
    kind = kind or named or "onnx"
    if output and (output.suffix == ".ckpt" or named not in (None, kind)):
        raise UsageError(f"--output {output} does not suit this format: name a .{kind} file.")
    model, checkpoint = load_model(path, best, trusted)
    output = output or (path / f"policy.{kind}" if path.is_dir() else path.with_suffix(f".{kind}"))
    check_writable(output)
    description = export(model, checkpoint, output, kind)

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim")
    for side in ("input", "output"):
        for name, array in description[f"{side}s"].items():
            table.add_row(side, name, array["dtype"], f"[{', '.join(map(str, array['shape']))}]")
    console().print(f"Wrote {output}, and checked it against the policy.", table, sep="\n")
    for step in description["preprocessing"]:
        console().print(f"Left to you: {step}.")
