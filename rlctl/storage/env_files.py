"""Ties a saved run to its env's files: the folder that the env works in, and its source."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rlctl import imports
from rlctl.envs.settings import EnvSettings
from rlctl.schema import flattened
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint


def with_folder(saved: Checkpoint, overrides: Mapping[str, Any], trusted: bool) -> dict[str, Any]:
    """`overrides`, with the present folder for the env wherever the saved one will not do.

    That is where it is gone or someone else's, and where an override names an env or a file.
    """
    changes, folder = flattened(overrides), saved.config["env"]["folder"]
    if "env.folder" in changes:
        return dict(overrides)
    names_a_file = any(
        key.startswith("env.kwargs.") and isinstance(value, str) and os.path.exists(value)
        for key, value in changes.items()
    )
    is_sound = folder and os.path.isdir(folder) and (trusted or trust.is_own(saved))
    if is_sound and not names_a_file and "env.id" not in changes:
        return dict(overrides)
    return {**overrides, "env.folder": None}


def source_digests(settings: EnvSettings) -> dict[str, str]:
    """A digest of the user's files for the env and its wrappers, and of the modules they import.

    Each goes by its path from the folder of the named file, so a project can be moved.
    """
    digests = {}
    for reference in (settings.id, *(name for name, _ in settings.wrapper_calls)):
        if named := imports.users_file(reference):
            for file in imports.files_imported_by(named):
                with suppress(OSError):
                    content = file.read_bytes().replace(b"\r\n", b"\n")
                    digests[os.path.relpath(file, named.parent)] = hashlib.sha256(
                        content
                    ).hexdigest()
    return digests


def describe_edits(saved: Checkpoint, settings: EnvSettings) -> str | None:
    """A notice of the env's source files that have changed since the checkpoint, if any have."""
    now = source_digests(settings)
    edited = [name for name, digest in saved.sources.items() if now.get(name, digest) != digest]
    if not edited:
        return None
    return (
        f"The env's code has changed since step {saved.step:,} was saved ({', '.join(edited)}), "
        "so its scores may not compare with earlier ones."
    )
