"""`env.workers=auto` starts workers where they pay, and never changes a result."""

import multiprocessing
import shutil
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
import torch
from msgspec.structs import replace as with_changes

from rlctl import imports
from rlctl.envs.backends.single import envs as single
from rlctl.envs.backends.single import worker_count
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.findings import Profile
from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.factory import Factory
from tests.envs.shortcuts import TINY, env_settings, step

TRAINING, EVALUATION = EpisodePlan(0), EpisodePlan(0, episodes=4000)
SEEDS = [TRAINING.seed_for(env_index, 4, 0) for env_index in range(4)]
WITH_A_WORKER = "4 envs, with 1 worker"


def new_copy():
    return imports.load_module(shutil.copy(TINY.with_name("costly.py"), f"m{uuid.uuid4().hex}.py"))


@contextmanager
def opened(module, name, workers="auto", plan=TRAINING, cores=2, factory=None, **kwargs):
    env = f"env={module.__file__}:{name}" if module else f"env={name}"
    options = (f"env.kwargs.{key}={value}" for key, value in kwargs.items())
    settings = env_settings(env, "env.num_envs=4", f"env.workers={workers}", *options)
    if factory:
        settings = with_changes(settings, id=factory.id, factory=factory)
    with closing(SingleEnvs(settings, probe(settings), plan, cores)) as envs:
        yield envs
    assert not multiprocessing.active_children()


def play(envs, steps=70, begins=True):
    """All that a learner would get from these steps."""
    if begins:
        envs.begin()
    buffers, seen = envs.buffers, []
    for _ in range(steps):
        generator = np.random.default_rng(buffers.tick[0])
        buffers.actions[0][:] = generator.integers(2, size=buffers.actions[0].shape)
        seen.append((step(envs), buffers.block.tobytes()))
    return seen


def compared(name, run=lambda module, envs: play(envs), prepare=lambda module: None, **options):
    """Checks that `auto` changes nothing, and returns its envs."""
    results = []
    for workers in (0, "auto"):
        prepare(module := new_copy())
        with opened(module, name, workers, **options) as envs:
            results.append((run(module, envs), module.SEEN))
    assert results[0] == results[1]
    return envs


def test_gymnasiums_own_envs_keep_their_workers():
    settings = env_settings("env=BipedalWalker-v3", "env.workers=auto")
    with closing(SingleEnvs(settings, probe(settings), TRAINING, cores=2)) as envs:
        play(envs, 2)
        assert envs.description == "16 envs, with 1 worker"


def test_a_slow_env_that_keeps_to_itself_keeps_its_worker():
    envs = compared("Slow")
    assert (envs.description, envs.notices) == (WITH_A_WORKER, [])


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("python", "global random generators"),
        ("numpy", "global random generators"),
        ("iterator", ".NUMBERS"),
        ("closure", ".count_up"),
        ("list", ".SEEN"),
        ("cache", ".cached_tally"),
    ],
)
def test_a_workers_env_that_turns_to_shared_state_late_is_taken_back(way, reason):
    envs = compared("Rarely", way=way, first=SEEDS[3])
    assert len(envs.notices) == 1
    assert reason in envs.notices[0] and "changes no result" in envs.notices[0]


@pytest.mark.parametrize("way", ["generator", "global", "class", "dict", "array"])
def test_the_same_holds_when_the_trainers_own_envs_do_so_in_that_step(way):
    assert "changes no result" in compared("Rarely", way=way).notices[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_an_env_that_uses_torch_needs_one_thread_and_may_not_draw_from_it(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        envs = compared("RarelyWithTorch", first=SEEDS[3])
    finally:
        torch.set_num_threads(before)
    assert ("random generators" if threads == 1 else "it uses torch") in envs.description


def test_the_envs_of_several_workers_and_with_several_agents_are_taken_back():
    assert compared("RarelyInPairs", cores=4, way="python", first=SEEDS[2]).notices


@pytest.mark.parametrize("way", ["numpy", "iterator"])
def test_a_constructor_that_uses_shared_state_gets_no_worker(way):
    envs = compared("AtFirst", way=way)
    assert "no workers, since" in envs.description and not envs.notices


def test_a_callback_that_changes_a_global_reaches_all_envs():
    def run(module, envs):
        before = play(envs, 20)
        module.BONUS = 3.0
        return before, play(envs, 20, begins=False)

    assert ".BONUS" in compared("Slow", run).notices[0]


def test_so_does_one_that_changes_an_environment_variable(monkeypatch):
    def run(module, envs):
        before = play(envs, 20)
        with monkeypatch.context() as patch:
            patch.setenv("SLOW_BONUS", "3")
            return before, play(envs, 20, begins=False)

    assert "environment variables" in compared("Configured", run).notices[0]


def late_extra(self):
    return self.steps > 45


@pytest.mark.parametrize(
    "patch",
    [
        lambda module: setattr(module.Slow, "extra", late_extra),
        lambda module: setattr(module, "LATE", 60),
        lambda module: module.SETTINGS["names"].add("up"),
        lambda module: module.TABLE.put(2, 1),
    ],
    ids=["method", "constant", "set", "array"],
)
def test_a_patch_in_this_process_keeps_the_envs_here(patch):
    assert "is not the same in a new process" in compared("Slow", prepare=patch).description


def test_an_env_that_plays_otherwise_in_a_worker_gets_none():
    assert "plays differently" in compared("KnowsItsProcess").description


def test_an_env_that_does_not_repeat_gets_no_worker():
    with opened(new_copy(), "Unseeded") as envs:
        assert "depend on more than their seeds" in envs.description


def test_a_closure_gets_no_worker():
    module, made = new_copy(), []
    factory = Factory.of(lambda: made.append(1) or module.Slow())
    with opened(module, "Slow", factory=factory) as envs:
        assert "the calling program's objects" in envs.description


def test_an_env_that_only_this_process_has_registered_gets_no_worker(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("OnlyHere-v0", new_copy().Slow)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with opened(None, spec.id) as envs:
        play(envs, 2)
        assert "no workers, since" in envs.description


def test_a_worker_that_cannot_make_its_envs_is_done_without():
    assert "no licence here" in compared("FailsInAWorker", how="start").description


def test_a_worker_that_dies_is_done_without():
    assert "exit code 3" in compared("FailsInAWorker", how="die").notices[0]


def test_a_daemonic_process_does_without_workers(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert "daemonic" in compared("Slow").description


def test_an_envs_own_error_comes_as_it_would_without_workers():
    with opened(new_copy(), "Fails", seed=SEEDS[3]) as envs, pytest.raises(ZeroDivisionError):
        play(envs)


@pytest.mark.parametrize(("name", "kwargs"), [("Slow", {}), ("Rarely", {"way": "python"})])
def test_evaluations_are_the_same_too(name, kwargs):
    def run(module, envs):
        evaluations = []
        for _ in range(2):
            envs.start_over()
            evaluations.append(play(envs, 55))
        assert evaluations[0] == evaluations[1]
        return evaluations

    envs = compared(name, run, plan=EVALUATION, **kwargs)
    assert (envs.description == WITH_A_WORKER) == (name == "Slow")


def test_evaluations_get_a_worker_once_they_add_up_to_enough():
    # On paper a step takes 10 ms, and a worker's start 3 s.
    measured = {"step_seconds": 0.01, "making_seconds": 0, "loading_seconds": 3}
    settings = env_settings(f"env={new_copy().__file__}:Slow", "env.num_envs=4", "env.workers=auto")
    findings = probe(settings)
    findings = replace(findings, profile=replace(findings.profile, **measured))
    evaluations, descriptions = [], []
    with closing(SingleEnvs(settings, findings, EpisodePlan(0, episodes=4), 2)) as envs:
        for _ in range(3):
            envs.start_over()
            evaluations.append(play(envs, 200))
            descriptions.append(envs.description)
    assert evaluations[0] == evaluations[2]
    assert "too short" in descriptions[1] and descriptions[2] == WITH_A_WORKER


def test_a_machine_with_no_shared_memory_does_without_workers(monkeypatch):
    monkeypatch.setattr(single, "shared_memory", Mock(side_effect=PermissionError))
    assert "no memory can be shared" in compared("Slow").description


@pytest.mark.parametrize(("first", "then"), [(0, "auto"), ("auto", 0)])
def test_a_resume_is_exact_with_another_choice_of_workers(first, then):
    options = {"way": "python", "first": SEEDS[3]}
    with opened(new_copy(), "Rarely", first, **options) as envs:
        play(envs, 30)
        state, rest = envs.state_dict(), play(envs, 40, begins=False)
    with opened(new_copy(), "Rarely", then, **options) as envs:
        assert envs.load_state_dict(state) is None
        assert (envs.description == WITH_A_WORKER) == (then == "auto")
        assert play(envs, 40, begins=False) == rest


def test_a_resume_whose_replay_draws_from_a_global_generator_goes_on_without_workers():
    with opened(new_copy(), "Rarely", 0, way="python") as envs:
        play(envs, 50)
        state = envs.state_dict()
    with opened(new_copy(), "Rarely", way="python") as envs:
        envs.load_state_dict(state)
        assert "global random generators" in envs.description and play(envs, 2, begins=False)


def test_a_short_run_a_single_core_and_a_full_memory_start_nothing(monkeypatch):
    with opened(new_copy(), "Slow", plan=EpisodePlan(0, steps=8)) as envs:
        assert "too short" in envs.description
    with opened(new_copy(), "Slow", cores=1) as envs:
        assert envs.description == "4 envs"
    monkeypatch.setattr(worker_count.machine, "ram", lambda: 2**20)
    with opened(new_copy(), "Slow") as envs:
        assert "too little memory" in envs.description


@pytest.mark.parametrize(
    ("step_seconds", "steps", "cores", "workers"),
    [
        (10e-6, 10**9, 64, 0),
        (125e-6, 125, 2, 0),
        (125e-6, 6250, 2, 1),
        (125e-6, 6250, 64, 7),
        (10e-3, 6250, 64, 15),
        (10e-3, 6250, 7, 5),  # a sixth would leave the largest share as it is
    ],
)
def test_the_count_follows_the_cost_of_a_step(step_seconds, steps, cores, workers):
    profile = Profile(step_seconds, 0.01, 0, 0.1, None, [], None, None, print)
    assert worker_count.best_estimate(profile, 16, steps, cores - 1).workers == workers
    slow_to_load = replace(profile, loading_seconds=1e9)
    assert not worker_count.best_estimate(slow_to_load, 16, steps, cores - 1).workers
