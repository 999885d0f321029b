"""A run's whole settings, explained in conf/config.yaml."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from rlctl.algos.settings import AlgoSettings
from rlctl.envs.factory import Factory
from rlctl.envs.settings import EnvSettings
from rlctl.imports import anchored, require
from rlctl.nets.settings import NetworkSettings
from rlctl.schema import Count, Plain, Whole, checked, overridden


class CheckpointSettings(Plain, frozen=True):
    path: str | None
    every: Count | None
    keep: Count


class EvalSettings(Plain, frozen=True):
    every: Whole | Literal["auto"]
    episodes: Count
    mode: Literal["auto", "greedy", "sample"]
    seed: Whole


class Settings(Plain, frozen=True):
    steps: Count | Literal["auto"]
    seed: Whole
    device: str
    threads: Count | Literal["auto"]
    engine: Literal["auto", "eager", "check"]
    init_from: str | None
    tensorboard: bool
    env: EnvSettings
    network: NetworkSettings
    algo: dict[str, Any]  # its own algorithm checks it
    checkpoint: CheckpointSettings
    eval: EvalSettings

    @property
    def budget(self) -> int:
        """`steps`, once the learner has made it a number."""
        return int(self.steps)

    @property
    def algo_name(self) -> str:
        return str(self.algo.get("name"))

    @property
    def code(self) -> list[str]:
        """All the outside code that this run would load."""
        algorithms = [self.algo_name] if ":" in self.algo_name else []
        return self.env.code + self.network.code + algorithms

    @property
    def has_own_learning_code(self) -> bool:
        """Whether the algorithm or an encoder is the user's."""
        return ":" in self.algo_name or bool(self.network.code)

    def algo_settings(self) -> AlgoSettings:
        from rlctl.algos.registry import find_algorithm  # imports torch

        return checked(self.algo, find_algorithm(self.algo_name).Settings, "algo")

    def with_numbers(self, resolved: Mapping[str, Any]) -> "Settings":
        """These settings, with what `auto` came to in its place."""
        return checked(overridden(self.as_data(), resolved), Settings)

    def with_factory(self, factory: Factory | None) -> "Settings":
        return replace(self, env=replace(self.env, factory=factory))

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self.with_factory(None))
        return data


def resolve(config: Mapping[str, Any]) -> Settings:
    """Checks a config, and makes it mean the same from any working folder."""
    settings = checked(config, Settings)
    if settings.tensorboard:
        require("tensorboard", extra="tensorboard", purpose="tensorboard=true")
    settings = replace(
        settings,
        env=settings.env.with_absolute_paths(),
        network=settings.network.with_absolute_paths(),
        algo=settings.algo | {"name": anchored(settings.algo_name)},
    )
    return replace(settings, algo=msgspec.to_builtins(settings.algo_settings()))
