"""The sweep folder: sweep.yaml, and a numbered folder for each job."""

from pathlib import Path
from typing import Any

from rlctl.runs import trust
from rlctl.runs.folder import SWEEP_FILE, RunFolder
from rlctl.runs.job import Job, JobFolder, read_yaml, write_yaml
from rlctl.schema import Plain
from rlctl.sweeps.launchers import Launcher


class Sweep(Plain, frozen=True):
    launcher: Launcher
    is_search: bool
    signature: str


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, path / SWEEP_FILE
        self.locked = RunFolder(path).locked

    def job(self, number: int) -> JobFolder:
        return JobFolder(self.path / str(number))

    def numbers(self) -> list[int]:
        names = (each.name for each in self.path.iterdir() if JobFolder(each).job_file.exists())
        return sorted(int(name) for name in names if name.isdecimal())

    def read(self) -> Sweep:
        return read_yaml(self.file, Sweep)

    def write(self, launcher: Launcher, is_search: bool) -> None:
        write_yaml(self.file, Sweep(launcher, is_search, _signature(launcher)))

    def write_job(
        self, number: int, swept: dict[str, Any], config: dict[str, Any], changes: dict[str, Any]
    ) -> None:
        job = Job(swept, config, changes, _signature([config, changes]))
        write_yaml(self.job(number).job_file, job)


def is_own(stored: Sweep | Job) -> bool:
    """Written by this user, and unaltered since: the code that it names may run."""
    signed = stored.launcher if isinstance(stored, Sweep) else [stored.config, stored.changes]
    return bool(stored.signature) and stored.signature == _signature(signed)


def _signature(content: Any) -> str:
    return trust.sign({"sweep": content})
