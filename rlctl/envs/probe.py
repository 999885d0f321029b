"""Tries an env before a run, to learn its spaces and behaviour and to refuse what cannot work."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace as replace_field
from typing import Any

from gymnasium.spaces import Dict
from msgspec.structs import replace

from rlctl import imports
from rlctl.envs import contract
from rlctl.envs.backends.agent import mask_method
from rlctl.envs.backends.envpool import EnvPool, has_twin
from rlctl.envs.behaviour import examine
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.conventions.base import attribute, own_object, wrapped
from rlctl.envs.conventions.foreign_spaces import inferred
from rlctl.envs.conventions.recognising import unrecognised
from rlctl.envs.findings import Findings
from rlctl.envs.instance import Instance
from rlctl.envs.making import family_of, is_pettingzoo
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator
from rlctl.envs.simulator_check import examine_simulator, simulator_spaces
from rlctl.envs.spaces import MASK_KEY, Spaces, describe, shared_name
from rlctl.envs.surroundings import own_global_generators, seed_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.envs.view import View
from rlctl.errors import UsageError


def probe(
    settings: EnvSettings,
    *,
    evaluates: bool = True,
    render: bool = False,
    seed: int = 0,
    with_state: bool = False,
) -> Findings:
    """The caller closes the findings, which may hold the env that was tried.

    A simulator is always kept, since making one can take minutes. Its constructor's draws from the
    global generators follow from `seed`. `with_state` adds a PettingZoo env's state to the spaces.
    """
    if settings.heuristic:
        imports.load(settings.heuristic)
    if with_state and settings.backend != "gymnasium":
        raise _has_no_state(settings)
    if settings.backend == "envpool" and not has_twin(settings):
        return _pool_findings(settings)
    with own_global_generators(), ExitStack() as stack:
        seed_global_generators(seed)
        try:
            instance = Instance(settings, render=render)
        except ModuleNotFoundError as error:
            if error.name == "gym":
                raise contract.old_api(settings.id) from None
            raise
        except UsageError:
            if settings.backend != "envpool":
                raise
            return _pool_findings(settings)  # the twin needs a package, or lacks an argument
        stack.callback(instance.close)
        if with_state and not is_pettingzoo(instance.env):
            raise _has_no_state(settings)
        flattened = _flattened_entries(instance.env)
        if isinstance(instance.env, Simulator):
            findings = examine_simulator(instance, settings, evaluates=evaluates)
        else:
            needs_second = evaluates or settings.num_envs > 1
            findings = _single_findings(instance, settings, needs_second, with_state)
            # Only an env in this process can be filmed.
            is_filmed_here = findings.arrangement == "apart" and render
            if findings.arrangement != "alone" and not is_filmed_here:
                return replace_field(findings, flattened=flattened)
            instance.restore({}, first_seed=0)
        stack.pop_all()
        return replace_field(findings, instance=instance, flattened=flattened)


def _flattened_entries(env: Any) -> tuple[str, ...]:
    for layer in wrapped(own_object(env)):
        if type(layer).__name__ == "FlattenObservation":
            space = attribute(layer.env, "observation_space")
            return tuple(space.spaces) if isinstance(space, Dict) else ()
    return ()


def _pool_findings(settings: EnvSettings) -> Findings:
    with closing(EnvPool(replace(settings, num_envs=1), None, cores=1)) as pool:
        return Findings(simulator_spaces(pool, settings), is_simulator=True)


def _single_findings(
    instance: Instance, settings: EnvSettings, needs_second: bool, with_state: bool
) -> Findings:
    try:
        first = instance.reset(seed=0)
        contract.check_reset(first, settings.id)
        find_spaces = _pettingzoo_spaces if is_pettingzoo(instance.env) else _gymnasium_spaces
        spaces = find_spaces(instance.env, settings, *first)
    except UsageError:
        if attribute(instance.env, "num_envs") not in (None, 1):
            raise unrecognised(instance.env, settings.id) from None
        raise
    if with_state:
        spaces = spaces.with_state(_state_space(instance.env, settings))
    if family_of(settings).is_known and not settings.wrappers:
        return Findings(spaces, repeats=True)
    return examine(settings, spaces, instance, second=needs_second)


def _gymnasium_spaces(env: Any, settings: EnvSettings, observation: Any, info: Any) -> Spaces:
    spaces = describe(env.observation_space, env.action_space, settings.frames, settings.drop)
    _check_observation(spaces, observation, settings.id)
    spaces = _with_mask(spaces, env, observation, info)
    if not spaces.mask:  # with a mask, a random action may be an illegal one
        env.action_space.seed(0)
        outcome = env.step(env.action_space.sample())
        contract.check_step(outcome, settings.id)
        spaces = _with_mask(spaces, env, outcome[0], outcome[4])
    return spaces


def _pettingzoo_spaces(env: Any, settings: EnvSettings, observations: Any, infos: Any) -> Spaces:
    agents = list(env.possible_agents)
    spaces, *others = (
        describe(env.observation_space(a), env.action_space(a), settings.frames, settings.drop)
        for a in agents
    )
    for agent, other in zip(agents[1:], others, strict=True):
        if difference := spaces.difference_from(other, f"agent {agents[0]}"):
            raise UsageError(
                f"One policy is shared by all agents, but for {agent}, {difference}. Pad them to "
                "one space, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
            )
    spaces = replace(spaces, agents=len(agents), policy=shared_name(agents))
    for agent in list(env.agents)[:1]:
        _check_observation(spaces, observations[agent], settings.id)
        spaces = _with_mask(spaces, env, observations[agent], infos.get(agent, {}))
    return spaces


def _state_space(env: Any, settings: EnvSettings) -> Any:
    """The space of what `state()` gives. Many envs declare none."""
    try:
        state = env.state()
    except (NotImplementedError, AttributeError):
        raise UsageError(
            f"{settings.id} does not implement state(), which network.central_critic needs."
        ) from None
    declared = getattr(env, "state_space", None)
    return inferred(state) if declared is None else declared


def _has_no_state(settings: EnvSettings) -> UsageError:
    return UsageError(
        f"network.central_critic needs a PettingZoo env, and {settings.id} is not one. Put what "
        "the critic should see in an observation entry, and name that in network.critic_only."
    )


def _check_observation(spaces: Spaces, observation: Any, name: str) -> None:
    try:
        View(StepBuffers(spaces, num_envs=1, streams=1), 0).write_observation(
            observation, first=True
        )
    except EnvMistake as mistake:
        raise UsageError(
            f"{name}, on its first reset: {mistake}. Make the observation and its space agree."
        ) from None


def _with_mask(spaces: Spaces, env: Any, observation: Any, info: Any) -> Spaces:
    if not spaces.branches:
        return spaces
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return replace(spaces, mask="observation")
    if MASK_KEY in info:
        return replace(spaces, mask="info")
    return replace(spaces, mask="method") if mask_method(env) else spaces
