"""The sweep folder: sweep.yaml, and a numbered folder for each job."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlctl.schema import Plain
from rlctl.storage import trust
from rlctl.storage.folder import SWEEP_FILE, RunFolder
from rlctl.storage.job import Job, JobFolder, read_yaml, write_yaml
from rlctl.sweeps.launchers import Launcher


class Search(Plain, frozen=True):
    """What an Optuna search needs in order to go on proposing trials."""

    flags: dict[str, str]  # of the command that started it
    overrides: list[str]
    first_job: list[str]  # the overrides of job 0
    trials: int  # how many it is to have


class Sweep(Plain, frozen=True):
    launcher: Launcher
    is_search: bool
    signature: str
    search: Search | None = None

    @property
    def signed(self) -> dict[str, Any]:
        """What the signature covers."""
        return {"sweep": self.launcher} | ({"search": self.search} if self.search else {})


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

    def write(self, launcher: Launcher, is_search: bool, search: Search | None) -> None:
        write_yaml(self.file, _with_signature(Sweep(launcher, is_search, "", search)))

    def write_job(
        self, number: int, swept: dict[str, Any], config: dict[str, Any], changes: dict[str, Any]
    ) -> None:
        write_yaml(self.job(number).job_file, _with_signature(Job(swept, config, changes, "")))


def is_own(stored: Sweep | Job) -> bool:
    """Whether this user wrote it and it is unaltered, so the code that it names may run."""
    return trust.verifies(stored.signature, stored.signed)


def _with_signature(stored: Sweep | Job) -> Sweep | Job:
    return replace(stored, signature=trust.sign(stored.signed))
