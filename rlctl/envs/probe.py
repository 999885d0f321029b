"""Tries an env before a run, to learn its spaces and behaviour and to refuse what cannot work."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace as replace_field
from typing import Any

from msgspec.structs import replace

from rlctl import imports
from rlctl.envs import contract
from rlctl.envs.backends.agent import mask_method
from rlctl.envs.behaviour import examine
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.findings import Findings
from rlctl.envs.instance import Instance
from rlctl.envs.making import family_of, is_pettingzoo
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import MASK_KEY, Spaces, describe
from rlctl.envs.surroundings import own_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.envs.view import View
from rlctl.errors import UsageError


def probe(settings: EnvSettings, *, evaluates: bool = True, render: bool = False) -> Findings:
    """The caller closes the findings, which may hold the env that was tried."""
    if settings.heuristic:
        imports.load(settings.heuristic)
    with own_global_generators(), ExitStack() as stack:
        try:
            instance = Instance(settings, render=render)
        except ModuleNotFoundError as error:
            if error.name == "gym":
                raise contract.old_api(settings.id) from None
            raise
        stack.callback(instance.close)
        if isinstance(instance.env, Simulator):
            findings = _simulator_findings(instance.env, settings)
        else:
            findings = _single_findings(instance, settings, evaluates or settings.num_envs > 1)
        # Only an env in this process can be filmed.
        if findings.arrangement == "alone" or (findings.arrangement == "apart" and render):
            if not findings.is_simulator:
                instance.restore({}, first_seed=0)
            stack.pop_all()
            return replace_field(findings, instance=instance)
        return findings


def _single_findings(instance: Instance, settings: EnvSettings, needs_second: bool) -> Findings:
    first = instance.reset(seed=0)
    contract.check_reset(first, settings.id)
    find_spaces = _pettingzoo_spaces if is_pettingzoo(instance.env) else _gymnasium_spaces
    spaces = find_spaces(instance.env, settings, *first)
    if family_of(settings).is_known and not settings.wrappers:
        return Findings(spaces, repeats=True)
    return examine(settings, spaces, instance, second=needs_second)


def _simulator_findings(simulator: Simulator, settings: EnvSettings) -> Findings:
    """A simulator states how it behaves, so it is only reset, to see whether it has masks."""
    spaces = describe(simulator.observation_space, simulator.action_space, 1, settings.drop)
    first = simulator.reset(0)
    if not isinstance(first, Step):
        raise UsageError(f"{settings.id}: a Simulator's reset must return a Step.")
    spaces = replace(
        spaces.with_roles(simulator.roles),
        mask="info" if first.mask is not None and spaces.branches else None,
        agents=simulator.agents,
        policy=simulator.policy,
        takes_turns=simulator.takes_turns,
        resets_within_step=simulator.resets_within_step,
    )
    findings = Findings(spaces, num_envs=simulator.num_envs, is_simulator=True)
    if simulator.exists_once or settings.is_one_object:
        return replace_field(findings, arrangement="alone", obstacle="it exists only once")
    return findings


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
    spaces = replace(spaces, agents=len(agents), policy=_shared_name(agents))
    for agent in list(env.agents)[:1]:
        _check_observation(spaces, observations[agent], settings.id)
        spaces = _with_mask(spaces, env, observations[agent], infos.get(agent, {}))
    return spaces


def _shared_name(agents: list[Any]) -> str:
    """The name of these agents' policy: `adversary` for `adversary_0` and `adversary_1`."""
    stems = {re.sub(r"[\W_]*\d+$", "", str(agent)) for agent in agents}
    return (stems.pop() if len(stems) == 1 else "") or "default"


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
