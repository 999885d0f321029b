"""`rlctl report`."""

import json
from collections.abc import Sequence
from pathlib import Path

from rlctl.console import console
from rlctl.reports.groups import ranked_groups
from rlctl.reports.plots import plot
from rlctl.reports.tables import show_report
from rlctl.storage.status import find_runs, read_status


def report(paths: Sequence[Path], as_json: bool, image: Path | None) -> None:
    groups = ranked_groups([read_status(run) for run in find_runs(paths)])
    if image:
        plot(groups, image)
    if as_json:
        print(json.dumps([group.figures() for group in groups], default=str))
        return
    show_report(groups)
    if image:
        console().print(f"Wrote {image}")
