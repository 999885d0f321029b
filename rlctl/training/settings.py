"""A run's whole settings, explained in conf/config.yaml."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from rlctl.algos.settings import AlgoSettings
from rlctl.envs.factory import Factory
from rlctl.envs.settings import EnvSettings
from rlctl.imports import anchored, missing_extra
from rlctl.nets.settings import NetworkSettings
from rlctl.reports.trackers import TRACKERS, Tracker
from rlctl.schema import Count, Finite, Plain, Positive, Whole, checked, overridden
from rlctl.storage.measure import Measure


class CheckpointSettings(Plain, frozen=True):
    path: str | None
    every: Count | None
    keep: Count


class EvalSettings(Plain, frozen=True):
    every: Whole | Literal["auto"]
    episodes: Count
    mode: Literal["auto", "greedy", "sample"]
    seed: Whole
    metric: Annotated[str, msgspec.Meta(min_length=1)]
    env: dict[str, Any]


class StopSettings(Plain, frozen=True):
    score: Finite | None
    minutes: Positive | None


class Settings(Plain, frozen=True):
    steps: Count | Literal["auto"]
    seed: Whole
    device: str
    threads: Count | Literal["auto"]
    engine: Literal["auto", "eager", "check"]
    init_from: str | None
    demos: str | None
    tensorboard: bool
    wandb: bool
    mlflow: bool
    env: EnvSettings
    network: NetworkSettings
    algo: dict[str, Any]  # its own algorithm checks it
    checkpoint: CheckpointSettings
    eval: EvalSettings
    stop: StopSettings

    def __post_init__(self) -> None:
        if self.stop.score is not None and self.eval.every == 0:
            raise ValueError("stop.score needs evaluations, which eval.every=0 turns off")
        self.env.for_evaluation(self.eval.env)  # which checks those settings

    @property
    def evaluation_env(self) -> EnvSettings:
        return self.env.for_evaluation(self.eval.env)

    @property
    def measure(self) -> Measure:
        return Measure(self.eval.metric)

    @property
    def trackers(self) -> list[type[Tracker]]:
        return [kind for kind in TRACKERS if getattr(self, kind.package)]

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
        for_envs = dict.fromkeys(self.env.code + self.evaluation_env.code)
        return [*for_envs, *self.network.code, *algorithms]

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
    for name in (kind.package for kind in settings.trackers):
        if not find_spec(name):
            raise missing_extra(f"{name}=true", name)
    anchored_env = msgspec.to_builtins(settings.evaluation_env.with_absolute_paths())
    with_code = {key: anchored_env[key] for key in ("id", "wrappers") if key in settings.eval.env}
    settings = replace(
        settings,
        env=settings.env.with_absolute_paths(),
        eval=replace(settings.eval, env=settings.eval.env | with_code),
        network=settings.network.with_absolute_paths(),
        algo=settings.algo | {"name": anchored(settings.algo_name)},
    )
    return replace(settings, algo=msgspec.to_builtins(settings.algo_settings()))
