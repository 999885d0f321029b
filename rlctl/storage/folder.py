"""The run folder: where its files are, which checkpoint to use, and which to drop."""

import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rlctl.console import command
from rlctl.errors import UsageError
from rlctl.storage import checkpoint, lock, replay_parts
from rlctl.storage.checkpoint import Checkpoint, Damaged
from rlctl.storage.files import prune, write_whole, writing
from rlctl.storage.metrics import Row

SWEEP_FILE = "sweep.yaml"
LONGEST_STEM = 60  # characters of an env's name in that of a new folder
Notify = Callable[[str], None]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.best = self.checkpoints / "best.ckpt"
        self.replay = path / "replay"
        self.finished_file = path / "finished"  # holds the last metrics of a run that ended early

    @classmethod
    def around(cls, file: Path) -> "RunFolder | None":
        """The run that a checkpoint file lies in, if any."""
        folder = file.resolve().parent
        run = cls(folder.parent)
        # Many projects have a checkpoints/ folder, and a config.yaml that must not be replaced.
        return run if folder == run.checkpoints and run.metrics.exists() else None

    def holds_run(self) -> bool:
        return self.config.exists() or self.metrics.exists() or bool(self.steps())

    def check_free(self) -> None:
        """Refuses a place where a new run or sweep would overwrite another, or cannot be made."""
        path, holds_sweep = self.path, (self.path / SWEEP_FILE).exists()
        if holds_sweep or self.holds_run():
            raise UsageError(
                f"{path} already holds a {'sweep' if holds_sweep else 'run'}. Choose another "
                f"checkpoint.path, or: {command('resume', path)}"
            )
        if any(each.is_file() for each in (path, *path.parents)):
            raise UsageError(f"checkpoint.path={path} must be a folder, but a file is in the way.")

    def step_file(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:010d}.ckpt"

    def mark_finished(self, row: Row) -> None:
        """Notes that the run ended short of its `steps`, with these figures, for reports to see."""
        write_whole(self.finished_file, msgspec.json.encode(row))

    def final_row(self) -> Row | None:
        """What `mark_finished` was given, unless the run has gone on since."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self.finished_file.read_bytes(), type=Row)
        return None

    def steps(self) -> dict[int, Path]:
        """The checkpoint files by step, newest first."""
        names = (re.fullmatch(r"step-(\d+)\.ckpt", f.name) for f in self.checkpoints.glob("*.ckpt"))
        found = {int(name[1]): self.checkpoints / name[0] for name in names if name}
        return dict(sorted(found.items(), reverse=True))

    def newest_sound(self, notify: Notify) -> tuple[Path, Checkpoint] | None:
        """The readable checkpoint with the highest step. After a kill, that may be the best."""
        best = self.read_best()
        for step, file in self.steps().items():
            if best and best.step > step:
                break
            try:
                return file, checkpoint.read(file)
            except Damaged as damage:
                notify(f"{damage} Passing over it.")
        return (self.best, best) if best else None

    def has_sound_after(self, step: int) -> bool:
        newest = self.newest_sound(lambda _: None)
        return newest is not None and newest[1].step > step

    def read_best(self) -> Checkpoint | None:
        with suppress(Damaged):
            return checkpoint.read(self.best)
        return None

    def save(self, saved: Checkpoint, keep: int) -> None:
        """Writes a checkpoint, and only then prunes older ones, so one is always sound."""
        checkpoint.write(self.step_file(saved.step), saved)
        for step, file in [pair for pair in self.steps().items() if pair[0] <= saved.step][keep:]:
            if step not in saved.training.finished_steps:
                prune(file)
        if saved.training.replay:
            self._prune_replay()

    def _prune_replay(self) -> None:
        needed: set[str] = set()
        for file in self.checkpoints.glob("*.ckpt"):
            with suppress(Damaged):
                stores = checkpoint.read(file).training.replay.values()
                needed |= {part.digest for parts in stores for part in parts}
        replay_parts.keep_only(self.replay, needed)

    def set_aside_damaged(self, after: int) -> None:
        """Renames the checkpoints past that step, so they do not count among those to keep."""
        for step, file in self.steps().items():
            if step > after:
                file.replace(file.with_suffix(".damaged"))

    def fork(self, step: int) -> "RunFolder":
        """A new folder beside this one, with its history. The metrics log cuts that to length."""
        origin = self.path.resolve()
        fork = RunFolder(new_folder(origin.with_name(f"{origin.name}-from-{step}")))
        with writing(fork.path), suppress(FileNotFoundError):
            shutil.copyfile(self.metrics, fork.metrics)
        if (best := self.read_best()) and best.step <= step:
            checkpoint.write(fork.best, best)
        return fork

    def write_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_whole(self.config, text.encode())

    def locked(self) -> AbstractContextManager[None]:
        """The folder's lock, which is held while the run trains."""
        return lock.held(self.path)


def new_folder(stem: Path) -> Path:
    """Makes `stem`, or `stem-2` and so on. Runs that start together get one each."""
    with writing(stem):
        stem.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path


def default_stem(label: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", label.rpartition(":")[2].strip("<>"))[:LONGEST_STEM]
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}")


def find_checkpoint(path: Path, best: bool, notify: Notify) -> tuple[Path, Checkpoint]:
    """Reads PATH as the commands take it: a run folder or a checkpoint file."""
    if not path.exists():
        raise UsageError(f"There is no run folder or checkpoint at {path}.")
    if path.is_file() and not best:
        return path, checkpoint.read(path)
    folder = (RunFolder.around(path) if path.is_file() else None) or RunFolder(path)
    if best and not folder.best.exists():
        raise UsageError(f"{path} has no best checkpoint: evaluation during training makes it.")
    if not best and (newest := folder.newest_sound(notify)):
        return newest
    if folder.best.exists():
        return folder.best, checkpoint.read(folder.best)
    if folder.steps():
        raise Damaged(f"No checkpoint in {path} is sound.")
    raise UsageError(f"{path} holds no checkpoint. Name a run folder or a .ckpt file.")
