"""The start-up check of a batched env: what it shows, and whether evaluation can have its own."""

from contextlib import closing, suppress

import numpy as np
from gymnasium.spaces import Dict
from msgspec.structs import replace

from rlctl.envs.backends.batched.envs import BatchedEnvs
from rlctl.envs.check.findings import Findings
from rlctl.envs.conventions.base import own_object
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.instance import Instance
from rlctl.envs.making import family_of, make_env
from rlctl.envs.random_actions import choose_at_random
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import MASK_KEY, Spaces, as_policy_name, describe
from rlctl.envs.surroundings import own_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.errors import UsageError, brief

STEPS = 3  # of each play
NEIGHBOURS_ENVS = 2


def examine_simulator(instance: Instance, settings: EnvSettings, *, evaluates: bool) -> Findings:
    """Checks the simulator. If the run `evaluates`, it tries a second one beside it."""
    try:
        spaces = simulator_spaces(instance.env, settings)
        # A step would use up the first episodes of a simulator that cannot be reset.
        usual = _play(instance.env, spaces, settings) if instance.env.can_reset else None
    except EnvMistake as mistake:
        raise UsageError(f"{settings.id}, on its first steps: {mistake}.") from None
    count, obstacle = instance.env.num_envs, None
    if settings.is_one_object:
        obstacle = "it was given as one object"
    elif instance.env.exists_once:
        obstacle = "such a simulator can exist only once in a process"
    elif evaluates:
        obstacle = _obstacle_to_second(instance, spaces, settings, usual)
    if obstacle:
        return Findings((spaces,), "alone", obstacle, num_envs=count, is_simulator=True)
    return Findings((spaces,), num_envs=count, is_simulator=True)


def simulator_spaces(simulator: Simulator, settings: EnvSettings) -> Spaces:
    """Resets the simulator, to see whether it has masks."""
    observed = simulator.observation_space
    spaces = describe(observed, simulator.action_space, 1, settings.drop)
    first = simulator.reset(0)
    if not isinstance(first, Step):
        raise UsageError(f"{settings.id}: a Simulator's reset must return a Step.")
    if first.mask is not None and spaces.branches:
        is_entry = isinstance(observed, Dict) and MASK_KEY in observed.spaces
        spaces = replace(spaces, mask="observation" if is_entry else "info")
    return replace(
        spaces.with_roles(simulator.roles),
        agents=simulator.agents,
        policy=as_policy_name(simulator.policy) or "default",
        takes_turns=simulator.takes_turns,
        resets_within_step=simulator.resets_within_step,
    )


def _obstacle_to_second(
    instance: Instance, spaces: Spaces, settings: EnvSettings, usual: list[bytes] | None
) -> str | None:
    repeats = usual is not None and usual == _play(instance.env, spaces, settings)
    try:
        second = make_env(replace(settings, num_envs=min(settings.count, NEIGHBOURS_ENVS)))
    except (Exception, SystemExit) as error:
        return f"a second cannot be made ({brief(error)})"
    if own_object(second) is own_object(instance.env):
        return "the factory gives the same object each time"
    with suppress(Exception):
        with closing(BatchedEnvs(second, spaces, EpisodePlan(1), family_of(settings))) as neighbour:
            beside = _play(instance.env, spaces, settings, neighbour)
        after = _play(instance.env, spaces, settings)  # closing one may end the other
        if not repeats or beside == after == usual:
            return None
    with suppress(Exception):
        instance.close()
    instance.remake()
    return "two of them disturb each other"


def _play(
    simulator: Simulator,
    spaces: Spaces,
    settings: EnvSettings,
    neighbour: BatchedEnvs | None = None,
) -> list[bytes]:
    """All that the simulator shows over its first steps, with a neighbour's steps between them."""
    envs = BatchedEnvs(simulator, spaces, EpisodePlan(0), family_of(settings), borrowed=True)
    trace = []
    envs.begin()
    for step in range(STEPS):
        if neighbour:
            with own_global_generators():  # sharing those harms no env
                if step == 0:
                    neighbour.begin()
                _step_at_random(neighbour, step)
        _step_at_random(envs, step)
        trace.append(envs.buffers.block.tobytes())
    envs.start_over()
    return trace


def _step_at_random(envs: BatchedEnvs, step: int) -> None:
    choose_at_random(envs.buffers, np.random.default_rng([envs.plan.seed, step]), gently=True)
    envs.send()
    envs.receive()
