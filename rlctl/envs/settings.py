"""The `env` settings, explained in conf/config.yaml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, to_builtins
from msgspec.structs import replace

from rlctl.envs.backends.atari.ids import names_atari_game
from rlctl.envs.factory import Factory
from rlctl.envs.spaces import POLICY_NAME
from rlctl.errors import UsageError, suggestion
from rlctl.imports import anchored
from rlctl.schema import Count, Finite, Fraction, Plain, checked, overridden

# What `eval.env` may change. The rest shapes the policy, or bears only on training.
FOR_EVALUATION = ("id", "kwargs", "wrappers", "max_steps", "action_repeat", "num_envs", "workers")
USUAL_NUM_ENVS = 16


class Stream(Plain, frozen=True):
    weight: Finite = 1.0
    gamma: Fraction | None = None  # None follows algo.gamma


class EnvSettings(Plain, frozen=True, omit_defaults=True):
    id: str
    kwargs: dict[str, Any]
    folder: str | None
    wrappers: list[str | dict[str, Any]]
    num_envs: Annotated[int, Meta(ge=1, le=65_536)] | Literal["auto"]
    workers: Annotated[int, Meta(ge=0, le=1024)] | Literal["auto"]
    backend: Literal["gymnasium", "vector", "envpool"]
    stagger: bool | Literal["auto"]
    rebuild: bool | Literal["auto"]
    max_steps: Count | None
    stack: Annotated[int, Meta(ge=1, le=1024)] | None
    action_repeat: Count | None
    drop: list[str]
    streams: dict[str, Stream]
    policies: Literal["auto"] | dict[str, list[str | int] | str | int]
    competitive: bool | Literal["auto"]
    heuristic: str | None
    heuristic_chance: Fraction
    atari_size: Annotated[int, Meta(ge=8, le=210)]
    atari_threads: bool
    factory: Factory | None = None  # from Python, in place of loading `id`; it is never stored

    @property
    def is_atari(self) -> bool:
        return names_atari_game(self.id) and self.kwargs.get("obs_type") != "ram"

    @property
    def is_one_object(self) -> bool:
        """Whether the env is the caller's own object, which can neither be remade nor closed."""
        return self.factory is not None and self.factory.is_one_object

    @property
    def count(self) -> int:
        """`num_envs` as a number. Only training makes `auto` more than the usual one."""
        return USUAL_NUM_ENVS if self.num_envs == "auto" else self.num_envs

    @property
    def frames(self) -> int:
        """How many observations are stacked."""
        return self.stack or (4 if self.is_atari else 1)

    @property
    def repeats(self) -> int:
        return self.action_repeat or (4 if self.is_atari else 1)

    @property
    def all_streams(self) -> dict[str, Stream]:
        """The env's own reward, then the named `info` entries."""
        return {"reward": Stream()} | self.streams

    @property
    def for_single_envs(self) -> list[str]:
        """The settings in use that only single envs can follow."""
        in_use = {
            "env.heuristic": self.heuristic,
            "env.policies": self.policies != "auto",
            "env.stack": self.frames > 1,
            "env.action_repeat": self.repeats > 1,
        }
        return [key for key, value in in_use.items() if value]

    def gammas(self, default: float) -> list[float]:
        return [default if s.gamma is None else s.gamma for s in self.all_streams.values()]

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and its arguments."""
        calls = [{"_target_": w} if isinstance(w, str) else dict(w) for w in self.wrappers]
        return [(str(call.pop("_target_", "")), call) for call in calls]

    @property
    def code(self) -> list[str]:
        """The outside code that making this env runs."""
        named = [self.id if ":" in self.id else None, self.heuristic]
        return [name for name in named if name] + [name for name, _ in self.wrapper_calls]

    def __post_init__(self) -> None:
        if not all(name for name, _ in self.wrapper_calls):
            raise ValueError("write each of env.wrappers as Name or {_target_: Name, argument: 1}")
        if self.policies != "auto" and not all(re.fullmatch(POLICY_NAME, n) for n in self.policies):
            raise ValueError("name each of env.policies with letters, digits, _ and - only")

    def for_evaluation(self, changes: Mapping[str, Any]) -> "EnvSettings":
        """These settings, changed by `eval.env`. Another env inherits none of the kwargs."""
        if refused := sorted(changes.keys() - set(FOR_EVALUATION)):
            key = refused[0]
            raise UsageError(f"eval.env cannot change {key}. {suggestion(key, FOR_EVALUATION)}")
        if not changes:
            return self
        is_same_env = changes.get("id", self.id) == self.id
        own = to_builtins(replace(self, factory=None, kwargs=self.kwargs if is_same_env else {}))
        changed = checked(overridden(own, changes), EnvSettings, "eval.env")
        return replace(changed, factory=self.factory if is_same_env else None)

    def with_absolute_paths(self) -> "EnvSettings":
        return replace(
            self,
            id=anchored(self.id),
            folder=str(Path(self.folder or "").expanduser().resolve()),
            heuristic=self.heuristic and anchored(self.heuristic),
            wrappers=[{"_target_": anchored(name), **args} for name, args in self.wrapper_calls],
        )
