"""Tries an env once, to learn its spaces and masks and to refuse what cannot be trained."""

import inspect
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace

from rlctl import imports
from rlctl.envs.making import is_team, make_env
from rlctl.envs.seat import mask_method
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Spaces, describe
from rlctl.errors import UsageError

OLD_API = (
    "{} follows the old Gym API. Import gymnasium in place of gym; let reset(seed=None, "
    "options=None) return (observation, info), and step return (observation, reward, terminated, "
    "truncated, info)."
)


def probe(settings: EnvSettings) -> Spaces:
    if settings.heuristic:
        imports.load(settings.heuristic)
    try:
        env = make_env(settings)
    except ModuleNotFoundError as error:
        if error.name == "gym":
            raise UsageError(OLD_API.format(settings.id)) from None
        raise
    _check_api(env, settings.id)
    with closing(env):
        first = env.reset(seed=0)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
            raise UsageError(OLD_API.format(settings.id))
        return (_probe_team if is_team(env) else _probe_solo)(env, settings, *first)


def _check_api(env: Any, name: str) -> None:
    if hasattr(env, "agent_iter"):
        raise UsageError(
            f"{name} is a turn-based (AEC) PettingZoo env, and rlctl needs agents that act at "
            "once. Name its parallel_env, or wrap it in pettingzoo.utils.aec_to_parallel."
        )
    for needed in ("reset", "step", "close", "observation_space", "action_space"):
        if not hasattr(env, needed):
            raise UsageError(f"{name} is not a Gymnasium or PettingZoo env: it has no {needed}.")
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError(f"{name} is a vector env. Name a single env, and set env.num_envs.")
    takes = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    seedable = any(each.name == "seed" or each.kind == each.VAR_KEYWORD for each in takes)
    if not seedable or type(env.action_space).__module__.startswith("gym."):
        raise UsageError(OLD_API.format(name))


def _probe_solo(env: Any, settings: EnvSettings, observation: Any, info: Any) -> Spaces:
    spaces = describe(env.observation_space, env.action_space, settings.frames, settings.drop)
    _check_shapes(spaces, observation)
    spaces = _with_mask(spaces, env, observation, info)
    if not spaces.mask:  # with a mask, a random action may be an illegal one
        env.action_space.seed(0)
        outcome = env.step(env.action_space.sample())
        if len(outcome) != 5:
            raise UsageError(OLD_API.format(settings.id))
        if not isinstance(outcome[4], Mapping):
            raise UsageError(f"{settings.id}: step must return a dict as its info, if only {{}}.")
        spaces = _with_mask(spaces, env, outcome[0], outcome[4])
    return spaces


def _probe_team(env: Any, settings: EnvSettings, observations: Any, infos: Any) -> Spaces:
    agents = list(env.possible_agents)
    spaces, *others = (
        describe(env.observation_space(a), env.action_space(a), settings.frames, settings.drop)
        for a in agents
    )
    for agent, other in zip(agents[1:], others, strict=True):
        try:
            spaces.check_same(other, f"agent {agents[0]}")
        except UsageError as error:
            difference = str(error).split(". Use")[0]
            raise UsageError(
                f"One policy is shared by all agents, but for {agent}, {difference}. Pad them to "
                "one space, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
            ) from None
    spaces = replace(spaces, agents=len(agents))
    for agent in list(env.agents)[:1]:
        _check_shapes(spaces, observations[agent])
        spaces = _with_mask(spaces, env, observations[agent], infos.get(agent, {}))
    return spaces


def _check_shapes(spaces: Spaces, observation: Any) -> None:
    for leaf in spaces.observations:
        expected = leaf.shape[1:] if spaces.stack > 1 else leaf.shape
        try:
            shape = np.shape(leaf.pick(observation))
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"The env's observation lacks {leaf.name('obs')}.") from None
        if shape != expected and not np.prod(shape) == np.prod(expected) == 1:
            raise UsageError(
                f"The env gave {leaf.name('obs')} the shape {shape}, but its observation_space "
                f"says {expected}. Make the two agree."
            )


def _with_mask(spaces: Spaces, env: Any, observation: Any, info: Any) -> Spaces:
    if not spaces.branches:
        return spaces
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return replace(spaces, mask="observation")
    if MASK_KEY in info:
        return replace(spaces, mask="info")
    return replace(spaces, mask="method") if mask_method(env) else spaces
