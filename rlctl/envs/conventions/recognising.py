"""Tells a batched env's convention by its attributes, since most are not importable here."""

from numbers import Integral
from typing import Any

import gymnasium

from rlctl.envs.conventions.base import Adapted, attribute
from rlctl.envs.conventions.gymnasium_vector import GymnasiumVector
from rlctl.envs.conventions.rsl_rl import RslRl
from rlctl.envs.conventions.stable_baselines import StableBaselines
from rlctl.envs.conventions.vmas import Vmas
from rlctl.envs.values import EnvMistake
from rlctl.errors import UsageError

# What an env of each convention has beside `num_envs` and `step`, in the order of trying.
MARKS: dict[type[Adapted], tuple[str, ...]] = {
    RslRl: ("get_observations", "num_actions"),
    GymnasiumVector: ("reset", "single_observation_space", "single_action_space"),
    Vmas: ("reset", "reset_at", "observation_space", "action_space"),
    StableBaselines: ("reset", "observation_space", "action_space"),
}


def convention_of(env: Any, name: str) -> type[Adapted] | None:
    """The adapter for a batched env, or None for a single one."""
    if isinstance(env, type) or hasattr(env, "possible_agents"):
        return None
    if not isinstance(count := attribute(env, "num_envs"), Integral):
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise unrecognised(env, name)
        return None
    may_be_single = isinstance(env, gymnasium.Env) or (count == 1 and not _has(env, "step_wait"))
    for kind, marks in MARKS.items():
        if all(_has(env, mark) for mark in ("step", *marks)):
            return None if kind is StableBaselines and may_be_single else kind
    if may_be_single:
        return None
    raise unrecognised(env, name)


def adapted(env: Any, kind: type[Adapted], name: str) -> Adapted:
    try:
        return kind(env)
    except EnvMistake as mistake:
        raise UsageError(f"{name} looks like {kind.convention}, but {mistake}.") from None


def unrecognised(env: Any, name: str) -> UsageError:
    """Says what each convention has, and what this env has."""
    expected = [f"  {kind.convention}: {', '.join(marks)}" for kind, marks in MARKS.items()]
    known = dict.fromkeys(["num_envs", "step", *(m for marks in MARKS.values() for m in marks)])
    found = ", ".join(mark for mark in known if _has(env, mark)) or "none of these"
    return UsageError(
        "\n".join(
            [
                f"{name} is a batched env whose convention is not recognised. Expected num_envs, "
                "step, and what one of these has:",
                *expected,
                f"Found a {type(env).__name__} with {found}. Follow one of these conventions, or "
                "subclass rlctl.envs.simulator.Simulator.",
            ]
        )
    )


def _has(env: Any, name: str) -> bool:
    return attribute(env, name) is not None
