"""Works out how many workers pay, from what the start-up check has measured."""

import math
from dataclasses import replace
from typing import NamedTuple

import psutil

from rlctl import machine
from rlctl.envs.check.findings import Findings, Profile
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.factory import is_importable
from rlctl.envs.settings import EnvSettings

# What workers add to a step of all envs: the exchange and its checks, and each one's messages.
EXCHANGE_SECONDS, MESSAGE_SECONDS = 60e-6, 20e-6
START_SECONDS = 0.3  # for Python and rlctl's imports, in all workers at once
SPAWN_SECONDS = 0.02  # for each worker, one after another
LEAST_GAIN = 0.25  # as a share of a step's time, since the measurement is rough
START_MARGIN = 2  # workers must save this many times what their start takes
USUAL_TIME_LIMIT = 200  # for an evaluation of an env that states none
MOST_STEPS = 10**12  # for a run with no budget
TOO_SHORT = "the run is too short to repay their start"


class Estimate(NamedTuple):
    workers: int = 0
    step_saving: float = 0.0  # seconds, in each step of all envs
    start_seconds: float = 0.0  # until the workers are ready


def choose(
    settings: EnvSettings, findings: Findings, plan: EpisodePlan, cores: int, steps_taken: int = 0
) -> tuple[Estimate, str]:
    """The workers that `auto` starts. Where a slow env gets none, also why not.

    Envs that have `steps_taken` already are expected to take as many again, and must be made anew.
    """
    profile, num_envs = findings.profile, settings.count
    if settings.workers != "auto" or not profile:
        return Estimate(), ""
    if not best_estimate(profile, num_envs, MOST_STEPS, cores - 1).workers:
        return Estimate(), ""
    if not findings.repeats:
        return Estimate(), "its episodes depend on more than their seeds"
    if findings.closing_disturbs:
        return Estimate(), "its envs share something that each one's close frees"
    if not is_importable(settings.id):
        return Estimate(), "it has no name to import, and may use the calling program's objects"
    steps = steps_taken or _expected_steps(plan, profile, num_envs, findings.actions_per_tick)
    if steps_taken:
        loading_seconds = profile.loading_seconds + num_envs / 2 * profile.making_seconds
        profile = replace(profile, making_seconds=0, loading_seconds=loading_seconds)
    if not best_estimate(profile, num_envs, steps, cores - 1).workers:
        return Estimate(), TOO_SHORT
    estimate = best_estimate(profile, num_envs, steps, min(cores - 1, _workers_that_fit()))
    return estimate, "" if estimate.workers else "too little memory is free"


def best_estimate(profile: Profile, num_envs: int, steps: float, most_workers: int) -> Estimate:
    """The workers that get through this many `steps` of all envs soonest."""
    best, most_saved = Estimate(), 0.0
    for workers in range(1, min(most_workers, num_envs - 1) + 1):
        share = math.ceil(num_envs / (workers + 1))
        messages = EXCHANGE_SECONDS + workers * MESSAGE_SECONDS
        step_saving = (num_envs - share) * profile.step_seconds - messages
        start = START_SECONDS + workers * SPAWN_SECONDS + profile.loading_seconds
        making_saved = (num_envs - share) * profile.making_seconds
        saved = steps * step_saving + making_saved - START_MARGIN * start
        if saved > most_saved and step_saving >= LEAST_GAIN * num_envs * profile.step_seconds:
            best = Estimate(workers, step_saving, start + share * profile.making_seconds)
            most_saved = saved
    return best


def _expected_steps(plan: EpisodePlan, profile: Profile, num_envs: int, actions: int) -> float:
    """How often all envs will be stepped. An evaluation's episodes may take half their limit."""
    if plan.episodes:
        return math.ceil(plan.episodes / num_envs) * (profile.time_limit or USUAL_TIME_LIMIT) / 2
    return (plan.steps or MOST_STEPS) / (num_envs * actions)


def _workers_that_fit() -> int:
    """How many would take half of the free memory, if each grew as large as this process."""
    size = machine.resident_bytes()
    return min(int(psutil.virtual_memory().available), machine.ram() - size) // (2 * size)
