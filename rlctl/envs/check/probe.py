"""Tries an env before a run, to learn its spaces and behaviour and to refuse what cannot work."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace as replace_field
from typing import Any

from gymnasium.spaces import Dict
from msgspec.structs import replace

from rlctl import imports
from rlctl.envs.backends.envpool import EnvPool, has_twin
from rlctl.envs.backends.single.agent import mask_method
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.check import contract
from rlctl.envs.check.findings import Findings
from rlctl.envs.check.simulator_check import examine_simulator, simulator_spaces
from rlctl.envs.check.single_check import examine
from rlctl.envs.conventions.base import attribute, own_object, wrapped
from rlctl.envs.conventions.foreign_spaces import inferred
from rlctl.envs.conventions.recognising import unrecognised
from rlctl.envs.instance import Instance
from rlctl.envs.making import family_of, is_pettingzoo, takes_turns
from rlctl.envs.policies import group_agents
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator
from rlctl.envs.spaces import MASK_KEY, Spaces, describe, entry_names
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
    """Makes the env, and returns its spaces and the results of the start-up check.

    The caller closes the findings, which may hold the env that was tried. A simulator is always
    kept, since making one can take minutes, and its constructor's draws from the global generators
    follow from `seed`. `with_state` adds a PettingZoo env's state to the spaces.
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
            needs_second = evaluates or settings.count > 1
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
        return Findings((simulator_spaces(pool, settings),), is_simulator=True)


def _single_findings(
    instance: Instance, settings: EnvSettings, needs_second: bool, with_state: bool
) -> Findings:
    try:
        policies = _policies(instance, settings)
    except UsageError:
        if attribute(instance.env, "num_envs") not in (None, 1):
            raise unrecognised(instance.env, settings.id) from None
        raise
    if with_state:
        state = _state_space(instance.env, settings)
        policies = tuple(spaces.with_state(state) for spaces in policies)
    if family_of(settings).is_known and not settings.wrappers:
        return Findings(policies, repeats=True)
    metadata = getattr(instance.env, "metadata", None) if is_pettingzoo(instance.env) else None
    hides = bool(metadata and metadata.get("hidden_information"))
    findings = examine(settings, policies, instance, second=needs_second)
    return replace_field(findings, hides_information=hides)


def _policies(instance: Instance, settings: EnvSettings) -> tuple[Spaces, ...]:
    first, env = instance.reset(seed=0), instance.env
    if takes_turns(env):
        if settings.repeats > 1:
            raise UsageError(f"{settings.id} is turn-based, so it cannot take env.action_repeat.")
        mover = env.agent_selection
        return _pettingzoo_policies(env, settings, {mover: env.observe(mover)}, env.infos)
    contract.check_reset(first, settings.id)
    if is_pettingzoo(env):
        return _pettingzoo_policies(env, settings, *first)
    if settings.policies != "auto":
        raise UsageError(f"env.policies needs a PettingZoo env, and {settings.id} is not one.")
    return (_gymnasium_spaces(env, settings, *first),)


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


def _pettingzoo_policies(
    env: Any, settings: EnvSettings, observations: Any, infos: Any
) -> tuple[Spaces, ...]:
    """`observations` are those of the agents that act first."""
    agents = {str(each): each for each in getattr(env, "possible_agents", None) or env.agents}
    observed = {name: env.observation_space(agent) for name, agent in agents.items()}
    entries = {name: entry_names(space) for name, space in observed.items()}
    anyones = set().union(*entries.values())
    by_agent = {}
    for name, agent in agents.items():
        drop = [key for key in settings.drop if key in entries[name] or key not in anyones]
        by_agent[name] = describe(observed[name], env.action_space(agent), settings.frames, drop)

    policies, acting = [], [agent for agent in env.agents if agent in observations]
    for spaces in group_agents(by_agent, settings):
        if own := [agent for agent in acting if str(agent) in spaces.agent_names]:
            _check_observation(spaces, observations[own[0]], settings.id)
            spaces = _with_mask(spaces, env, observations[own[0]], infos.get(own[0], {}))
        else:  # it has seen nothing yet, so its space and the others' infos must tell
            keys = dict.fromkeys(entries[spaces.agent_names[0]])
            spaces = _with_mask(spaces, env, keys, {key for each in infos.values() for key in each})
        policies.append(replace(spaces, takes_turns=takes_turns(env)))
    return tuple(policies)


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
