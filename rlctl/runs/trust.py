"""Tells the user's own checkpoints from those that name someone else's code."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from platformdirs import user_config_path

from rlctl.errors import UsageError
from rlctl.runs.checkpoint import Checkpoint


def sign(config: Mapping[str, Any]) -> str:
    """Empty where no key can be kept, as in a read-only home: such runs then need --trust."""
    try:
        return hmac.new(_key(), msgspec.msgpack.encode(config), "sha256").hexdigest()
    except OSError:
        return ""


def check(checkpoint: Checkpoint, code: Collection[str], trusted: bool) -> None:
    """Stops unless the `code` that the checkpoint names may run."""
    if not code or trusted:
        return
    if not checkpoint.signature or checkpoint.signature != sign(checkpoint.config):
        names = ", ".join(map(repr, code))  # so that no control character can hide one
        raise UsageError(
            f"This checkpoint was made elsewhere, and would run {names}. If you trust that code, "
            "add --trust (in Python, trust=True)."
        )


def _key() -> bytes:
    path = user_config_path("rlctl", ensure_exists=True) / "signing-key"
    if not path.exists():
        # Linked into place, so that jobs starting together all end up with one whole key.
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(secrets.token_bytes(32))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_bytes()
