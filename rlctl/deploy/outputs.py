"""Refuses a file that cannot be written, before the work that would fill it."""

import os
from pathlib import Path

from rlctl.errors import UsageError


def check_writable(file: Path, *suffixes: str) -> None:
    if suffixes and file.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {file}: the name must end in {' or '.join(suffixes)}.")
    if os.path.isdir(file):
        raise UsageError(f"Cannot write {file}: it is a folder. Name a file.")
    folder = next(parent for parent in file.absolute().parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"Cannot write {file}: {folder} is not a folder that you can write to.")
