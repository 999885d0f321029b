"""Opens a batch of envs on the back end that suits them."""

from rlctl.envs.backends.atari.games import can_thread
from rlctl.envs.backends.atari.threaded import ThreadedAtari
from rlctl.envs.backends.batched import BatchedEnvs
from rlctl.envs.backends.envpool import EnvPool
from rlctl.envs.backends.single import SingleEnvs
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.findings import Findings
from rlctl.envs.making import family_of, make_env
from rlctl.envs.protocol import EnvBatch
from rlctl.envs.settings import EnvSettings

THREADED_SPEED = 8  # about how many times faster than single envs


def open_envs(settings: EnvSettings, findings: Findings, plan: EpisodePlan, cores: int) -> EnvBatch:
    family, spaces = family_of(settings), findings.spaces
    if findings.is_simulator:
        if findings.instance:
            return BatchedEnvs(findings.instance.env, spaces, plan, family, borrowed=True)
        return BatchedEnvs(make_env(settings, render=plan.render), spaces, plan, family)
    # Evaluation needs a seed for each episode, which only single envs take.
    threaded = None if plan.episodes else threaded_simulator(settings)
    if threaded is None:
        return SingleEnvs(settings, findings, plan, cores)
    envs = BatchedEnvs(threaded(settings, spaces, cores), spaces, plan, family)
    envs.evaluation_slowness = THREADED_SPEED
    return envs


def threaded_simulator(settings: EnvSettings) -> type[EnvPool | ThreadedAtari] | None:
    """The C++ library that takes the place of single envs in training, if one does."""
    if settings.backend == "envpool":
        return EnvPool
    return ThreadedAtari if can_thread(settings) else None
