"""A run's environment variables, from `hydra.job.env_set`.

An env that needs them in training needs them on resuming and evaluating too. They may be secrets,
so they are kept in a private file in the run folder and never in a checkpoint. They may name code,
so the file is signed. This module imports neither NumPy nor torch, which read variables on import.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import msgspec

from rlctl.errors import UsageError
from rlctl.storage import trust
from rlctl.storage.files import replacing, writing

FILE = "env_set.json"

_in_force: dict[str, str] = {}  # the part of os.environ that `applied` has set


class _Stored(msgspec.Struct):
    variables: dict[str, str]
    signature: str


@contextmanager
def applied(variables: Mapping[str, object]) -> Iterator[None]:
    """Sets the variables for the block, and then gives each its earlier value again."""
    global _in_force
    texts = {name: str(value) for name, value in variables.items()}
    for name, text in texts.items():
        if not name or "=" in name or "\0" in name + text:
            raise UsageError(f"hydra.job.env_set cannot set {name!r}: check its name and value.")
    outer, before = _in_force, {name: os.environ.get(name) for name in texts}
    try:
        _in_force = outer | texts
        os.environ.update(texts)
        yield
    finally:
        _in_force = outer
        for name, earlier in before.items():
            if earlier is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = earlier


def save(folder: Path) -> None:
    """Keeps the variables that are now applied with this run, for `restored`."""
    file = folder / FILE
    with writing(file):
        if not _in_force:
            file.unlink(missing_ok=True)
            return
        stored = {"variables": _in_force, "signature": trust.sign(_signed(_in_force))}
        with replacing(file) as draft:
            draft.touch(0o600)
            draft.write_text(json.dumps(stored, indent=2) + "\n")


def restored(path: Path, trusted: bool) -> AbstractContextManager[None]:
    """Applies the variables of the run that `path`, a run folder or a checkpoint, belongs to."""
    if os.path.isfile(path) and path.resolve().parent.name == "checkpoints":
        path = path.resolve().parent.parent
    file = path / FILE
    if not os.path.isfile(file):
        return applied({})
    stored = _read(file)
    if not (trusted or trust.verifies(stored.signature, _signed(stored.variables))):
        names = ", ".join(map(repr, stored.variables))  # so that no control character can hide one
        raise UsageError(
            f"{file} was made elsewhere or edited, and would set {names}. Variables can make code "
            "run. If you trust them, add --trust (in Python, trust=True)."
        )
    return applied(stored.variables)


def _read(file: Path) -> _Stored:
    try:
        return msgspec.convert(json.loads(file.read_bytes()), _Stored)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise UsageError(
            f"Cannot read the run's environment variables in {file}: {reason}. To do without "
            "them, use a copy of the checkpoint outside the run folder."
        ) from None


def _signed(variables: dict[str, str]) -> dict[str, str]:
    return {"env_set": json.dumps(variables, sort_keys=True)}
