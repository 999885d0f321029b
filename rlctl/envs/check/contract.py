"""Refuses an object that does not keep to Gymnasium's or PettingZoo's API, naming the remedy."""

import inspect
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator
from rlctl.errors import UsageError

# They keep running statistics that no checkpoint or export would hold.
NORMALISERS = {"NormalizeObservation", "NormalizeReward", "VecNormalize"}
LIBRARIES = ("gymnasium.", "gym.", "stable_baselines3.")


def check_env(layers: Sequence[Any], name: str) -> None:
    """`layers` are the env's wrappers, outermost first, and then the env itself."""
    env = layers[0]
    check_not_normalising(layers, name)
    if inspect.isclass(env) or (callable(env) and not hasattr(env, "reset")):
        kind = "a class" if inspect.isclass(env) else "a function"
        raise UsageError(
            f"{name} returns {kind}, not an env. Name a function that calls it and returns the "
            "env, as in: def make(): return make_env()()"
        )
    if env is None:
        raise UsageError(f"{name} returns None, not an env. Does it lack a return statement?")
    if _is_like_rllibs(env):
        raise UsageError(
            f"{name} is a multi-agent env in RLlib's style (MultiAgentEnv), and rlctl takes "
            "PettingZoo's parallel API. Make it a pettingzoo.ParallelEnv: list possible_agents, "
            "keep those still playing in agents, and make observation_space(agent) and "
            "action_space(agent) methods. reset and step can stay as they are."
        )
    for needed in ("reset", "step", "close", "observation_space", "action_space"):
        if not hasattr(env, needed):
            raise UsageError(f"{name} is not a Gymnasium or PettingZoo env: it has no {needed}.")
    takes = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    seedable = any(each.name == "seed" or each.kind == each.VAR_KEYWORD for each in takes)
    if not seedable or type(env.action_space).__module__.startswith("gym."):
        raise old_api(name)


def check_simulator(simulator: Simulator, settings: EnvSettings) -> None:
    for needed in ("num_envs", "observation_space", "action_space"):
        if not hasattr(simulator, needed):
            raise UsageError(f"{settings.id} is a Simulator, and must set self.{needed}.")
    if refused := settings.for_single_envs:
        raise UsageError(f"{settings.id} is a batched env, which cannot take {refused[0]}.")
    max_steps = settings.max_steps or simulator.max_steps
    if max_steps not in (None, simulator.time_limit) and not simulator.can_restart:
        raise UsageError(
            f"{settings.id} cannot reset only some of its envs, which env.max_steps or a "
            "registered max_episode_steps needs. Let it count its own time limit."
        )


def check_reset(outcome: Any, name: str) -> None:
    if outcome is None:
        raise UsageError(f"{name}: reset returns None. Let it return (observation, {{}}).")
    if not (isinstance(outcome, tuple) and len(outcome) == 2):
        raise old_api(name)
    if not isinstance(outcome[1], Mapping):
        raise UsageError(
            f"{name}: reset returns {reprlib.repr(outcome[1])} as its info. Let it return "
            "(observation, info), where info is a dict, which may be empty."
        )


def check_step(outcome: Any, name: str) -> None:
    if outcome is None:
        raise UsageError(f"{name}: step returns None. Does it lack a return statement?")
    if len(outcome) != 5:
        raise old_api(name)
    if np.size(outcome[1]) > 1:
        raise UsageError(f"{name}: the reward must be one number, not {reprlib.repr(outcome[1])}.")
    if not isinstance(outcome[4], Mapping):
        raise UsageError(f"{name}: step must return a dict as its info. It may be empty.")


def old_api(name: str) -> UsageError:
    return UsageError(
        f"{name} follows the old Gym API. Import gymnasium in place of gym; let reset(seed=None, "
        "options=None) return (observation, info), and step return (observation, reward, "
        "terminated, truncated, info)."
    )


def check_not_normalising(layers: Sequence[Any], name: str) -> None:
    for kind in (kind for layer in layers for kind in type(layer).__mro__):
        if kind.__name__ in NORMALISERS and kind.__module__.startswith(LIBRARIES):
            raise UsageError(
                f"{name} is wrapped in {kind.__name__}, whose running statistics would differ in "
                "evaluation and be missing from exports. Remove it: rlctl normalises observations "
                "and returns by itself, and saves that with the policy."
            )


def _is_like_rllibs(env: Any) -> bool:
    if any(kind.__name__ == "MultiAgentEnv" for kind in type(env).__mro__):
        return not callable(getattr(env, "observation_space", None))
    has_spaces = hasattr(env, "observation_space") or hasattr(env, "observation_spaces")
    is_method = callable(getattr(env, "observation_space", None))
    return hasattr(env, "possible_agents") and has_spaces and not is_method
