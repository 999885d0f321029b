"""A sweep's job: a run folder with a few more files."""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec.structs import replace

from rlctl.errors import UsageError
from rlctl.schema import Plain, overridden
from rlctl.storage import trust
from rlctl.storage.files import write_whole
from rlctl.storage.folder import RunFolder
from rlctl.storage.upgrades import upgrade_config

T = TypeVar("T")


class Job(Plain, frozen=True):
    swept: dict[str, Any]  # what sets it apart from the sweep's other jobs
    config: dict[str, Any]
    changes: dict[str, Any]  # the overrides given to `rlctl resume`
    signature: str

    @property
    def changed_config(self) -> dict[str, Any]:
        return overridden(self.config, self.changes)

    @property
    def signed(self) -> dict[str, Any]:
        """What the signature covers."""
        return {"sweep": [self.config, self.changes]}


class Outcome(Plain, frozen=True):
    state: Literal["finished", "stopped", "failed"]
    error: str | None = None


class JobFolder(RunFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.job_file = path / "job.yaml"
        self.log = path / "job.log"
        self.outcome_file = path / "outcome.yaml"  # of the last attempt

    def job(self) -> Job:
        job = read_yaml(self.job_file, Job)
        upgraded = replace(job, config=upgrade_config(job.config))
        signature = trust.carried_over(job.signature, job.signed, upgraded.signed)
        return replace(upgraded, signature=signature)

    def outcome(self) -> Outcome | None:
        return read_yaml(self.outcome_file, Outcome) if self.outcome_file.exists() else None


def read_yaml(path: Path, kind: type[T]) -> T:
    try:
        # libyaml reads ten times as fast, which a report on hundreds of runs needs.
        return msgspec.convert(yaml.load(path.read_bytes(), yaml.CSafeLoader), kind)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is damaged: {' '.join(str(error).split())}") from None


def write_yaml(path: Path, content: Plain) -> None:
    text = yaml.safe_dump(msgspec.to_builtins(content), sort_keys=False, allow_unicode=True)
    write_whole(path, text.encode())
