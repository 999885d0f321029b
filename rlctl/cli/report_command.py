"""`rlctl report`."""

import json
from collections.abc import Sequence
from pathlib import Path

from rlctl.console import console
from rlctl.errors import UsageError
from rlctl.reports.groups import ranked_groups
from rlctl.reports.plots import plot
from rlctl.reports.tables import show_report
from rlctl.storage.status import find_runs, read_status


def report(paths: Sequence[Path], as_json: bool, image: Path | None, metric: str | None) -> None:
    runs = [read_status(run, metric) for run in find_runs(paths)]
    keys = {key for run in runs for key in run.row}
    if metric and keys and all(run.score is None for run in runs):
        raise UsageError(f"No run's last line holds {metric}. {runs[0].measure.advice(keys)}")
    groups = ranked_groups(runs)
    if image:
        plot(groups, image)
    if as_json:
        print(json.dumps([group.figures() for group in groups], default=str))
        return
    show_report(groups)
    if image:
        console().print(f"Wrote {image}")
