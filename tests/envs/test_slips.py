"""Ordinary ways of writing an env that must not go wrong in silence."""

import gymnasium
import pytest
from gymnasium import spaces

import rlctl
from rlctl.errors import RlctlError, UsageError
from tests.envs.shortcuts import env_settings, opened
from tests.support import Notices, metrics, resume, train

HERE = f"env={__file__}:Slips"


class Slips(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(4, start=1), spaces.Discrete(2)

    def __init__(self, doors=(), stray=1, masks_from=None):
        self.doors, self.stray, self.masks_from = doors, stray, masks_from

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 1, {}

    def step(self, action):
        self.time += 1
        info = {"action_mask": [1, 0]} if self.time == self.masks_from else {}
        return self.stray if self.time == 3 else 4, 0.0, False, False, info


def test_each_copy_gets_its_own_arguments():
    with opened(HERE, "env.kwargs.doors=[0,1]", "env.num_envs=2") as envs:
        first, second = (game.env for game in envs.local_envs.adapters)
        first.doors.reverse()
        assert second.doors == [0, 1]


@pytest.mark.parametrize("stray", [0, 5])
def test_an_observation_outside_its_discrete_space_stops_the_run(stray):
    with pytest.raises(RlctlError, match=f"obs = {stray}, outside 1 to 4"):
        train(HERE, f"env.kwargs.stray={stray}")
    with pytest.raises(ValueError, match=f"obs = {stray}, outside 1 to 4"):
        rlctl.load(train(HERE, "steps=1")).act(stray)


def test_a_mask_that_comes_late_is_not_ignored():
    with pytest.raises(RlctlError, match="reset must give one too"):
        train(HERE, "env.kwargs.masks_from=5")


@pytest.mark.parametrize("env", [HERE, "env=Pendulum-v1"])
def test_wrappers_see_the_time_limit(env):
    run = train(env, "env.max_steps=250", "env.wrappers=[TimeAwareObservation]", "steps=5000")
    assert metrics(run)[-1]["episode_length"] == 250


def test_the_discount_follows_a_time_limit_that_a_resume_shortens():
    run = resume(train(HERE, "env.max_steps=20", "steps=3000"), "env.max_steps=10", "steps=9000")
    assert metrics(run)[-1]["gamma"] == pytest.approx(0.9)


def test_episodes_that_never_end_are_pointed_out():
    notices = Notices()
    train(HERE, "env.num_envs=1", "steps=4000", display=notices)
    assert any("No episode has ended" in message for message in notices.messages)


def test_pythons_none_is_not_taken_for_text():
    with pytest.raises(UsageError, match=r"env\.kwargs\.doors=null"):
        env_settings("env.kwargs.doors=None")
