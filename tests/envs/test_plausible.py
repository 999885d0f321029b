"""Envs written in ways that people really write them are trained, scored and resumed rightly."""

from pathlib import Path

import pytest

import rlctl
from rlctl import imports
from rlctl.envs.backends.batched import time_limits
from rlctl.envs.check.competition import is_competitive
from rlctl.envs.check.probe import probe
from rlctl.errors import RlctlError, UsageError
from tests.envs.shortcuts import env_settings
from tests.support import TESTS, resume, train
from tests.training.tiny import SMALL, differences, newest, stopped


def env(name):
    return f"env={TESTS / 'envs' / 'plausible.py'}:{name}"


def test_an_env_never_gets_another_folders_module_in_place_of_its_own():
    for folder in map(Path, "ab"):
        folder.mkdir()
        (folder / "env_parameters.py").write_text(f"NAME = '{folder}'")
        (folder / "task.py").write_text(
            "import env_parameters\ndef f(): return env_parameters.NAME"
        )
    assert imports.load("a/task.py:f")() == "a"
    with pytest.raises(UsageError, match=r"a/env_parameters.py in place of .*b/env_parameters.py"):
        imports.load("b/task.py:f")


def test_a_long_zero_sum_game_with_a_step_cost_is_competitive():
    settings = env_settings(env("Race"))
    assert is_competitive(settings, probe(settings))


def test_a_resumed_run_does_not_repeat_its_first_draws_from_the_global_generator():
    run = stopped(*SMALL, env("GlobalDraws"), "engine=eager", "env.num_envs=1")
    resume(run)
    episodes = checkpoint_scores(run)
    assert len(set(episodes)) == len(episodes) > 10


def checkpoint_scores(run):
    (state,) = newest(run).training.learner["policies"].values()
    return [episode["score"] for episode in state["episodes"]["recent"]]


def test_enums_and_defaultdicts_within_containers_resume_exactly():
    settings = (*SMALL, env("Curriculum"), "engine=eager", "algo.horizon=400", "steps=3200")
    settings += ("algo.epochs=1",)
    assert differences(resume(stopped(*settings, after=2)), train(*settings)) == []


def test_a_time_limit_wrapper_counts_without_a_registration():
    run = train(*SMALL, env("limited"), "engine=eager")
    assert newest(run).resolved["env.stagger"] is True


def test_a_workers_death_is_noticed_while_its_server_lives_on():
    with pytest.raises(RlctlError, match="died with exit code 7"):
        train(*SMALL, env("DiesBeforeItsServer"), "engine=eager", "env.workers=1")


def test_an_endless_episode_cuts_no_other_of_a_batched_evaluation(monkeypatch):
    monkeypatch.setattr(time_limits, "EVALUATION_CAP", 100)
    run = train(*SMALL, env("OneNeverEnds"), "engine=eager")
    assert rlctl.evaluate(run, episodes=4).returns == [100, 90, 100, 90]
