"""Tells the user's own checkpoints from those that name someone else's code."""

import hmac
import os
import secrets
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from platformdirs import user_config_path

from rlctl.errors import UsageError
from rlctl.storage.files import sync

if TYPE_CHECKING:  # it imports NumPy, which must wait for a run's environment variables
    from rlctl.storage.checkpoint import Checkpoint


def sign(config: Mapping[str, Any]) -> str:
    """The data's signature, or "" where no key can be kept, as in a read-only home."""
    try:
        return hmac.new(_key(), msgspec.msgpack.encode(config), "sha256").hexdigest()
    except OSError:
        return ""


def verifies(signature: str, signed: Mapping[str, Any]) -> bool:
    """Whether this user signed that very data."""
    return bool(signature) and signature == sign(signed)


def is_own(checkpoint: "Checkpoint") -> bool:
    return verifies(checkpoint.signature, checkpoint.config)


def carried_over(signature: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The signature of data that was upgraded from `old`. It verifies only if the old one did."""
    return sign(new) if new != old and verifies(signature, old) else signature


def check(checkpoint: "Checkpoint", code: Collection[str], trusted: bool) -> None:
    """Stops unless the `code` that the checkpoint names may run."""
    if not code or trusted:
        return
    if not is_own(checkpoint):
        names = ", ".join(map(repr, code))  # so that no control character can hide one
        raise UsageError(
            f"This checkpoint was made elsewhere, and would run {names}. If you trust that code, "
            "add --trust (in Python, trust=True)."
        )


def _key() -> bytes:
    path = user_config_path("rlctl", ensure_exists=True) / "signing-key"
    if not path.exists():
        with suppress(FileExistsError):  # of jobs that start together, the first makes it
            _make_key(path)
    if not path.stat().st_size:
        time.sleep(0.5)  # without hard links, another job may be about to fill it
    if key := path.read_bytes():
        return key
    raise OSError(f"{path} is empty, and anyone could sign with an empty key.")


def _make_key(path: Path) -> None:
    """Writes a new key that only its owner can read, or raises FileExistsError."""
    key = secrets.token_bytes(32)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
        draft.write(key)
        sync(draft.fileno())
        with suppress(OSError):
            os.link(draft.name, path)  # so it appears whole, and replaces no other
            return
    path.touch(0o600, exist_ok=False)  # SMB and FAT have no hard links
    try:
        with path.open("wb", buffering=0) as file:
            file.write(key)
            sync(file.fileno())
    except OSError:
        path.unlink()
        raise
