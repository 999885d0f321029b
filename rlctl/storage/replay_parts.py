"""The files of a run's replay/ folder. Each holds some rows, and is named by its digest."""

import hashlib
import io
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlctl.envs.spaces import Array
from rlctl.storage.checkpoint import Damaged
from rlctl.storage.files import prune, write_whole


def write(folder: Path, arrays: Mapping[str, Any]) -> str:
    """Returns the digest."""
    content = io.BytesIO()
    np.savez(content, **arrays)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()
    write_whole(_file(folder, digest), content.getvalue())
    return digest


def read(folder: Path, digest: str) -> dict[str, Array]:
    file = _file(folder, digest)
    if not file.is_file():
        raise Damaged(f"{file} is missing")
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise Damaged(f"{file} is cut short or altered")
    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)


def exists(folder: Path, digest: str) -> bool:
    return _file(folder, digest).is_file()


def keep_only(folder: Path, digests: Collection[str]) -> None:
    for file in folder.glob("part-*.npz"):
        if file.stem.removeprefix("part-") not in digests:
            prune(file)


def _file(folder: Path, digest: str) -> Path:
    return folder / f"part-{digest}.npz"
