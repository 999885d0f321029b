"""Each of ALE's arguments is honoured, alike in training and evaluation, or refused."""

import inspect
from contextlib import closing

import ale_py
import numpy as np
import pytest

from rlctl.envs.backends.single import adapters
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import make_env
from rlctl.errors import UsageError
from tests.envs.shortcuts import env_settings, opened, step

LIMIT = "env.kwargs.max_num_frames_per_episode"


def made(*overrides):
    env = make_env(env_settings("env=pong", *overrides))
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize(
    ("overrides", "lengths"),
    [
        (f"{LIMIT}=0", []),
        (f"{LIMIT}=null", []),
        (f"{LIMIT}=4e1", [10]),
        (f"{LIMIT}=41", [11]),
        (f"{LIMIT}=40 env.max_steps=12", [10]),
        (f"{LIMIT}=0 env.max_steps=12", [12]),
        ("env.max_steps=1e12", []),
    ],
)
def test_the_frame_limit_counts_the_agents_frames(threads, overrides, lengths):
    with opened("env=pong", f"env.atari_threads={threads}", *overrides.split()) as envs:
        assert [each.length for _ in range(15) for each in step(envs)] == lengths


@pytest.mark.parametrize(
    ("overrides", "frames"),
    [
        ("env.kwargs.frameskip=4", 4),
        ("env.kwargs.frameskip=null", 4),
        ("env.kwargs.frameskip=2 env.action_repeat=2", 2),
        ("env.kwargs.frameskip=1 env.action_repeat=3", 3),
        ("env.kwargs.frameskip=2 env.kwargs.obs_type=ram", 2),
    ],
)
def test_a_frameskip_that_agrees_with_the_settings_is_taken(overrides, frames):
    env = made(*overrides.split())
    before, after = (env.step(0)[4]["episode_frame_number"] for _ in range(2))
    assert after - before == frames


@pytest.mark.parametrize(
    ("obs_type", "shape"), [("grayscale", (4, 84, 84)), ("rgb", (4, 84, 84, 3)), ("ram", (128,))]
)
def test_obs_type_decides_what_is_seen(obs_type, shape):
    with opened("env=pong", f"env.kwargs.obs_type={obs_type}") as envs:
        step(envs)
        (observation,) = envs.buffers.observations[0]
        assert observation.shape == shape and observation.any()


def test_continuous_actions_move_the_paddle():
    screens = []
    for angle in (0, np.pi):
        env = made("env.kwargs.continuous=true")
        screens.append([env.step(np.array([1, angle, 0], np.float32))[0] for _ in range(20)])
    assert not np.array_equal(*screens)


@pytest.mark.parametrize("key", ["mode", "difficulty"])
def test_a_variant_changes_the_game(key):
    memories = [made(f"env.kwargs.{key}={value}").unwrapped.ale.getRAM() for value in (0, 1)]
    assert not np.array_equal(*memories)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("frameskip=2", "Set env.action_repeat=2"),
        ("frameskip=1", "Set env.action_repeat=1"),
        ("frameskip=[2,5]", "cannot be a range"),
        ("frameskip=0", "frameskip must be a whole number from 1"),
        ("obs_type=grey", "obs_type must be grayscale or"),
        ("sound_obs=true", "keeps only the screen"),
        ("mode=7", "pong has no mode 7. It has 0, 1."),
        ("difficulty=9", "It has 0, 1, 2, 3."),
        ("mode=hard", "mode must be a whole number"),
        ("game=combat", "no one-player game called combat"),
        ("repeat_action_probability=25", "must be a number from 0 up to 1"),
        ("full_action_space=maybe", "must be true or false"),
        ("max_num_frames_per_episode=-1", "must be a whole number from 0"),
        ("max_episode_steps=100", "Set env.max_steps"),
        ("render_mode=ansi", "render_mode must be human or rgb_array"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(override, message):
    with pytest.raises(UsageError, match=message):
        probe(env_settings("env=pong", f"env.kwargs.{override}"))


def test_a_window_with_no_display_is_refused(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "none")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    with pytest.raises(UsageError, match="cannot open a window"):
        made("env.kwargs.render_mode=human")


@pytest.mark.parametrize("name", inspect.signature(ale_py.AtariEnv).parameters)
def test_every_argument_of_ale_is_checked(name):
    with pytest.raises(UsageError, match=f"env.kwargs.{name} must be"):
        probe(env_settings("env=pong", f"env.kwargs.{name}=[1,2,3]"))


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_game_seen_through_its_ram_has_its_arguments_checked_too(env):
    ram = (f"env={env}", "env.kwargs.obs_type=ram")
    with pytest.raises(UsageError, match="pong has no mode 7"):
        probe(env_settings(*ram, "env.kwargs.mode=7"))
    with pytest.raises(UsageError, match="low < high"):
        probe(env_settings(*ram, "env.kwargs.frameskip=[5,2]"))
    game = make_env(env_settings(*ram, "env.kwargs.frameskip=[2,5]"))
    game.reset(seed=0)
    assert set(np.diff([game.step(0)[4]["frame_number"] for _ in range(40)])) == {2, 3, 4}


@pytest.mark.parametrize(("limit", "length"), [(0, 5), (40, 10)])
def test_evaluation_caps_only_a_game_with_no_frame_limit(monkeypatch, limit, length):
    """A greedy policy that never serves would play Breakout for ever."""
    monkeypatch.setattr(adapters, "EVALUATION_CAP", 5)
    settings = env_settings("env=breakout", "env.num_envs=1", f"{LIMIT}={limit}")
    with closing(SingleEnvs(settings, probe(settings), EpisodePlan(0, episodes=1), 1)) as envs:
        envs.begin()
        assert [each.length for _ in range(15) for each in step(envs)] == [length]
