"""Opens a batch of envs on the back end that suits them."""

from typing import Any

from rlctl.envs.backends.atari.games import can_thread
from rlctl.envs.backends.atari.threaded import ThreadedAtari
from rlctl.envs.backends.batched.envs import BatchedEnvs
from rlctl.envs.backends.envpool import EnvPool
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.findings import Findings
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import family_of, make_env
from rlctl.envs.protocol import EnvBatch
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError

BATCH_SPEED = 8  # about how many times faster a step is in a large batch than in an evaluation's


def open_envs(
    settings: EnvSettings, findings: Findings, plan: EpisodePlan, cores: int, device: Any = None
) -> EnvBatch:
    """A simulator's arrays are kept on the torch `device`, if one is given."""
    # Evaluation needs a seed for each episode, which only single envs take.
    uses_single_envs = bool(plan.episodes) or not threaded_simulator(settings)
    if not findings.is_simulator and uses_single_envs:
        return SingleEnvs(settings, findings, plan, cores)
    family, (spaces,) = family_of(settings), findings.policies
    borrowed = findings.instance is not None
    if findings.instance:
        simulator = findings.instance.env
    elif settings.backend == "envpool":
        if spaces.mask and not findings.is_simulator:
            raise UsageError(
                "env.backend=envpool does not take this env's masks. Use env.backend=gymnasium."
            )
        simulator = EnvPool(settings, spaces, cores, plan.render)
    elif findings.is_simulator:
        simulator = make_env(settings, render=plan.render)
    else:
        simulator = ThreadedAtari(settings, spaces, cores)
    envs = BatchedEnvs(simulator, spaces, plan, family, borrowed=borrowed, device=device)
    envs.evaluation_slowness = BATCH_SPEED
    return envs


def can_stagger(settings: EnvSettings, findings: Findings) -> bool:
    """Whether training can end the envs' first episodes at different times."""
    if findings.is_simulator and findings.instance:
        return bool(findings.instance.env.can_restart or findings.instance.env.can_age)
    if threaded := threaded_simulator(settings):
        return threaded.can_restart
    return bool(settings.max_steps or (findings.profile and findings.profile.time_limit))


def threaded_simulator(settings: EnvSettings) -> type[EnvPool | ThreadedAtari] | None:
    """The C++ library that takes the place of single envs in training, if one does."""
    if settings.backend == "envpool":
        return EnvPool
    return ThreadedAtari if can_thread(settings) else None
