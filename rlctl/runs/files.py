"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft that takes the place of `path`, durably, only if the block succeeds."""
    draft = path.with_name(f".partial-{path.name}")  # the suffix tells some writers the format
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        _flush(draft, os.O_RDWR)
        draft.replace(path)
        if os.name == "posix":
            _flush(path.parent, os.O_RDONLY)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
