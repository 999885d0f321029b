"""The checkpoint file, whose format is in docs/checkpoints.md. Reading one runs no code."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rlctl.envs.spaces import Spaces
from rlctl.errors import RlctlError, UsageError
from rlctl.nets.settings import Heads
from rlctl.runs.files import replacing
from rlctl.schema import Plain

MAGIC = b"rlctl\n"
VERSION = 1
DIGEST_BYTES = 32
ARRAY = 1  # MessagePack extension code


class Checkpoint(Plain, frozen=True):
    version: int
    step: int
    config: dict[str, Any]
    signature: str
    spaces: Spaces
    heads: Heads
    model: dict[str, Any]
    score: float | None  # of the evaluation at this very step
    training: dict[str, Any]  # what only a resumed run needs


class Damaged(RlctlError):
    """The file is not a whole, unaltered checkpoint."""


def write(path: Path, checkpoint: Checkpoint) -> None:
    content = MAGIC + msgspec.msgpack.encode(checkpoint, enc_hook=_pack_array)
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines([content, hashlib.sha256(content).digest()])


def read(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise Damaged(f"{path} is not an rlctl checkpoint.")
    content = memoryview(path.read_bytes())
    if hashlib.sha256(content[:-DIGEST_BYTES]).digest() != content[-DIGEST_BYTES:]:
        raise Damaged(f"{path} is cut short or altered: its checksum does not match.")
    try:
        data = msgspec.msgpack.decode(
            content[len(MAGIC) : -DIGEST_BYTES], type=dict[str, Any], ext_hook=_unpack_array
        )
        if data.get("version", 0) > VERSION:
            raise UsageError(f"{path} has format version {data['version']}. Upgrade rlctl.")
        return msgspec.convert(data, Checkpoint)
    except (ValueError, TypeError) as error:
        raise Damaged(f"{path} is not a valid checkpoint: {error}") from None


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise RlctlError("The run's state holds NaN or infinity, so it was not saved.")
    packed = msgspec.msgpack.encode([array.dtype.str, array.shape, array.tobytes()])
    return msgspec.msgpack.Ext(ARRAY, packed)


def _unpack_array(code: int, packed: memoryview) -> Any:
    dtype, shape, data = msgspec.msgpack.decode(packed, type=tuple[str, list[int], bytearray])
    return np.frombuffer(data, dtype).reshape(shape)  # this refuses arrays of objects
