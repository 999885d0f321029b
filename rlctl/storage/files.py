"""Writes a file whole or not at all."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlctl.errors import RlctlError, UsageError

# How a file system says that it lacks an operation, as SMB, FUSE and some NFS mounts do.
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
PATIENCE_SECONDS, RETRY_SECONDS = 10, 0.05  # for a file that another program has open


def check_writable(file: Path, *suffixes: str) -> None:
    """Refuses a file that cannot be written, before the work that would fill it."""
    if suffixes and file.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {file}: the name must end in {' or '.join(suffixes)}.")
    if os.path.isdir(file):
        raise UsageError(f"Cannot write {file}: it is a folder. Name a file.")
    folder = next(parent for parent in file.absolute().parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"Cannot write {file}: {folder} is not a folder that you can write to.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a full disk or a read-only folder as one message."""
    try:
        yield
    except OSError as error:
        raise RlctlError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[Path]:
    """Yields a draft that takes the place of `path`, durably, only if the block succeeds."""
    draft = path.with_name(draft_name or f".partial-{path.name}")  # some writers go by the suffix
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        _flush(draft, os.O_RDWR)
        _replace(draft, path)
        if os.name == "posix":
            with suppress(PermissionError):  # a folder may allow writing but not reading
                _flush(path.parent, os.O_RDONLY)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, *parts: bytes) -> None:
    """Replaces a file in a locked run folder. All share one draft, so kills leave no pile."""
    with writing(path), replacing(path, ".partial") as draft, draft.open("wb") as file:
        file.writelines(parts)


def prune(path: Path) -> None:
    """Deletes an outdated file. Windows refuses while it is open, and a later save tries again."""
    with suppress(PermissionError):
        path.unlink(missing_ok=True)


def sync(descriptor: int) -> None:
    """Flushes a file or folder to disk, where the file system can. Real I/O errors are raised."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def _replace(draft: Path, path: Path) -> None:
    """Renames the draft. On Windows it waits while another program has either file open."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(RETRY_SECONDS)
    draft.replace(path)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
