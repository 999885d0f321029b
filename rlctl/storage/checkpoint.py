"""The checkpoint file, whose format is in docs/checkpoints.md. Reading one runs no code."""

import hashlib
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import POLICY_NAME, Spaces
from rlctl.errors import RlctlError, UsageError, suggestion
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.schema import Finite, NonNegative, Plain, Whole
from rlctl.storage import trust
from rlctl.storage.files import write_whole
from rlctl.storage.upgrades import OLDEST, VERSION, upgrade_checkpoint

MAGIC = b"rlctl\n"
DIGEST_BYTES = 32
ARRAY = 1  # MessagePack extension code

T = TypeVar("T")
Mode = Literal["greedy", "sample"]
Resolved = dict[str, int | float | bool]  # the values that took the place of `auto` settings


class Seconds(Plain, frozen=True):
    total: NonNegative
    saving: NonNegative
    evaluating: NonNegative


class SavedPolicy(Plain, frozen=True):
    spaces: Spaces
    heads: Heads
    resolved: Resolved  # those that differ from policy to policy
    model: dict[str, np.ndarray]


class Snapshot(Plain, frozen=True):
    """An earlier version of a competitive run's policies, which later ones are rated against."""

    step: Whole
    rating: Finite
    models: dict[str, dict[str, np.ndarray]]  # by policy, without the critics


class ReplayPart(Plain, frozen=True):
    """A file with the rows of a replay store that were added from `first` to before `end`."""

    first: Whole
    end: Whole
    digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class Progress(Plain, frozen=True):
    """What only a resumed run needs."""

    learner: dict[str, Any]
    evaluation: dict[str, Whole]
    row: dict[str, int | float | None]  # the last iteration's metrics
    logged: bool  # whether that row is evaluated and written
    seconds: Seconds
    finished_steps: list[Whole]  # where the run ended early, or was extended from
    ended_early: bool = False  # by a callback or a `stop` setting, at this very step
    pool: tuple[Snapshot, ...] = ()
    replay: dict[str, list[ReplayPart]] = msgspec.field(default_factory=dict)  # by policy


class Checkpoint(Plain, frozen=True):
    version: int
    step: Whole
    config: dict[str, Any]
    signature: str
    policies: Annotated[dict[str, SavedPolicy], msgspec.Meta(min_length=1)]
    resolved: Resolved  # those of the whole run
    sources: dict[str, str]  # digests of the env's files
    mode: Mode  # how the policy should act
    score: float | None  # of the evaluation at this very step
    training: Progress

    def mode_for(self, sample: bool | None) -> Mode:
        """The mode that a caller's `sample` asks for. None asks for the stored one."""
        if sample is None:
            return self.mode
        return "sample" if sample else "greedy"

    def policy_name(self, wanted: str | None) -> str:
        """The name that a caller asks for. None will do where there is only one."""
        if wanted is None and len(self.policies) > 1:
            raise UsageError(
                f"This run has the policies {' and '.join(self.policies)}. Pick one with "
                "--policy NAME (in Python, policy=NAME)."
            )
        if wanted is not None and wanted not in self.policies:
            raise UsageError(
                f"This run has no policy {wanted}. {suggestion(wanted, self.policies)}"
            )
        return wanted or next(iter(self.policies))

    def fitted_to(self, found: Sequence[Spaces], whose: str) -> dict[str, SavedPolicy]:
        """The saved policy for each of an env's. Refuses names or spaces that differ."""
        fitted = {}
        for spaces in found:
            if len(self.policies) > 1 and spaces.policy not in self.policies:
                raise UsageError(
                    f"This env has the policy {spaces.policy}, but those in {whose} are "
                    f"{' and '.join(self.policies)}. Use the same env and env.policies."
                )
            saved = own_or_only(self.policies, spaces.policy)
            saved.spaces.check_same(spaces, whose)
            fitted[spaces.policy] = saved
        return fitted


class _CommonEvalConfig(msgspec.Struct):
    env: dict[str, Any]


class _CommonConfig(msgspec.Struct):
    """The settings that are used without resuming. Resuming checks them all."""

    env: EnvSettings
    network: NetworkSettings
    eval: _CommonEvalConfig
    device: Annotated[str, msgspec.Meta(pattern=r"^\w+(:\d+)?$")]
    engine: str
    threads: int | str


class Damaged(RlctlError):
    """The file is not a whole, unaltered checkpoint."""


def own_or_only(by_policy: Mapping[str, T], name: str) -> T:
    """A policy's entry. A run's only policy serves under any name, as agents may be renamed."""
    return next(iter(by_policy.values())) if len(by_policy) == 1 else by_policy[name]


def write(path: Path, checkpoint: Checkpoint) -> None:
    content = MAGIC + msgspec.msgpack.encode(checkpoint, enc_hook=_pack_array)
    write_whole(path, content, hashlib.sha256(content).digest())


def read(path: Path) -> Checkpoint:
    with restoring(path):
        data = msgspec.msgpack.decode(_body(path), type=dict[str, Any], ext_hook=_unpack_array)
        _check_version(path, msgspec.convert(data["version"], int))
        upgraded = upgrade_checkpoint(data)
        signature = trust.carried_over(data["signature"], data["config"], upgraded["config"])
        checkpoint = msgspec.convert(upgraded | {"signature": signature}, Checkpoint)
        _check_description(checkpoint)
        return checkpoint


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Turns an error in the block into `Damaged`: a file with a right checksum may be invalid."""
    try:
        yield
    except (RlctlError, MemoryError):
        raise
    except Exception as error:
        reason = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        raise Damaged(f"{path} cannot be restored ({reason}).") from None


def _check_version(path: Path, version: int) -> None:
    """Refuses a version that it cannot read. A `Damaged` file would be skipped and renamed."""
    if version > VERSION:
        raise UsageError(
            f"{path} is too new: it has format version {version}, and this rlctl reads up to "
            f"{VERSION}. Upgrade rlctl."
        )
    if version < OLDEST:
        raise UsageError(
            f"{path} is too old: it has format version {version}, and this rlctl reads from "
            f"{OLDEST} on. Use the rlctl that wrote it."
        )


def _body(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise Damaged(f"{path} is not an rlctl checkpoint.")
            file.seek(0)
            content = memoryview(file.read())
    except FileNotFoundError:  # a running job has pruned it
        raise Damaged(f"There is no {path}.") from None
    except OSError as error:  # which says nothing of the file itself
        raise RlctlError(f"Cannot read {path}: {error.strerror or error}.") from None
    if hashlib.sha256(content[:-DIGEST_BYTES]).digest() != content[-DIGEST_BYTES:]:
        raise Damaged(f"{path} is cut short or altered: its checksum does not match.")
    return content[len(MAGIC) : -DIGEST_BYTES]


def _check_description(checkpoint: Checkpoint) -> None:
    """Raises unless the parts that every command leans on are well formed."""
    msgspec.msgpack.encode(checkpoint.config)  # plain data, with no arrays
    named = msgspec.convert(checkpoint.config, _CommonConfig).network.code
    for name, policy in checkpoint.policies.items():
        if not re.fullmatch(POLICY_NAME, name):  # an export's file is named after it
            raise ValueError(f"no policy can be called {name!r}")
        _check_policy(policy, named)
    row = checkpoint.training.row
    numbers = [row.get("step"), row.get("seconds")]
    if (checkpoint.step or not checkpoint.training.logged) and None in numbers:
        raise ValueError("the last iteration's metrics are missing")


def _check_policy(policy: SavedPolicy, named_code: list[str]) -> None:
    # Trust is asked for the code in the config, so no other part may name any.
    encoders = [policy.heads.body or "", *(each.encoder for each in policy.heads.inputs.values())]
    if any(":" in name and name not in named_code for name in encoders):
        raise ValueError("the model names an encoder that the config does not")
    if policy.heads.inputs.keys() != {leaf.key for leaf in policy.spaces.observations}:
        raise ValueError("the model's inputs are not the observation's entries")
    for leaf in (*policy.spaces.observations, *policy.spaces.actions):
        numeric, nested = np.dtype(leaf.dtype).kind in "biuf", len(leaf.path) == len(leaf.in_tuple)
        if not (numeric and nested and leaf.low and (not leaf.discrete or min(leaf.choices) > 0)):
            raise ValueError(f"no such space: {leaf!r}")


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise RlctlError("The run's state holds NaN, so it was not saved.")
    packed = msgspec.msgpack.encode([array.dtype.str, array.shape, array.tobytes()])
    return msgspec.msgpack.Ext(ARRAY, packed)


def _unpack_array(code: int, packed: memoryview) -> Any:
    dtype, shape, data = msgspec.msgpack.decode(packed, type=tuple[str, list[int], bytearray])
    array = np.frombuffer(data, dtype).reshape(shape)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ValueError("an array holds something other than numbers")
    return array
