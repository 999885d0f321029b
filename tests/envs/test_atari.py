from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Discrete

from rlctl.envs.backends.atari.games import make_threaded
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.findings import Findings
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import make_env
from rlctl.envs.spaces import describe
from tests.envs.shortcuts import env_settings, opened, step

# Three lives, and aliens that are worth 5 to 30 points.
INVADERS = ("env=ALE/SpaceInvaders-v5", "env.kwargs.repeat_action_probability=0")


def reset_to_frame(threaded, frame):
    """Resets ALE's threaded env until its random start ends on that frame of the game."""
    for _ in range(500):
        observations, info = AtariVectorEnv.reset(threaded)
        if info["episode_frame_number"][0] == frame:
            return observations, info
    pytest.fail(f"The threaded env never starts on frame {frame}.")


def play(envs):
    """One game of random actions, and the first observation of the next."""
    generator, buffers, steps, finished = np.random.default_rng(0), envs.buffers, [], []
    while not finished:
        buffers.actions[0][:] = generator.integers(6)
        finished += step(envs)
        steps.append(
            (buffers.observations[0][0].copy(), buffers.reward[0, 0], buffers.terminated[0])
        )
    if not buffers.first[0]:
        step(envs)
    return *map(np.array, zip(*steps, strict=True)), finished[0], buffers.observations[0][0]


@pytest.fixture(scope="module")
def games():
    """A threaded and a single game, with starts of equal length, and the frame where those end."""
    with opened(*INVADERS, "env.atari_threads=false") as envs:
        assert "threaded" not in envs.description
        frame = envs.local_envs.adapters[0].env.unwrapped.ale.getEpisodeFrameNumber()
        single = play(envs)

    def with_the_same_start(*arguments):
        threaded = make_threaded(*arguments)
        threaded.reset(seed=0)
        threaded.reset = lambda seed: reset_to_frame(threaded, frame)
        return threaded

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlctl.envs.backends.atari.threaded.make_threaded", with_the_same_start)
        with opened(*INVADERS) as envs:
            assert "threaded" in envs.description
            return play(envs), single, frame


def test_the_threaded_and_the_single_env_play_the_same_game(games):
    (frames, rewards, ends, game, start), single, _ = games
    assert np.array_equal(frames[:-1], single[0][:-1])
    assert np.array_equal(rewards, single[1])
    assert np.array_equal(ends, single[2])
    assert (game.score, game.length) == (single[3].score, single[3].length)
    for stack in (start, single[4]):
        assert stack.any() and (stack == stack[0]).all()


@pytest.mark.parametrize(("game", "count"), [("Breakout", 29), ("Freeway", 30), ("Backgammon", 29)])
def test_the_threaded_and_the_single_env_have_the_same_starts(game, count):
    """Breakout waits for FIRE, Freeway has no FIRE, and Backgammon has no NOOP."""
    settings = env_settings(
        f"env=ALE/{game}-v5", "env.kwargs.repeat_action_probability=0", "env.num_envs=1"
    )
    single, threaded = make_env(settings), make_threaded(settings, 1)
    single.reset(seed=0)
    threaded.reset(seed=0)
    single_starts, threaded_starts = {}, {}  # the opening frames, by the length of the start
    for _ in range(150):
        first, info = single.reset()
        if (frame := info["episode_frame_number"]) not in single_starts:
            single_starts[frame] = [first, *(single.step(2)[0] for _ in range(5))]
        first, info = threaded.reset()
        if (frame := int(info["episode_frame_number"][0])) not in threaded_starts:
            stacks = [first, *(threaded.step(np.array([2]))[0] for _ in range(5))]
            threaded_starts[frame] = [stack[0, -1] for stack in stacks]
    assert len(threaded_starts) == count
    np.testing.assert_equal(single_starts, threaded_starts)


def test_the_seed_decides_the_start():
    env = make_env(env_settings("env=breakout"))
    first, other, again = (env.reset(seed=seed)[1]["episode_frame_number"] for seed in (0, 1, 0))
    assert first == again != other


def test_learning_sees_lives_and_clipped_rewards_and_the_score_sees_neither(games):
    for _, rewards, ends, game, _ in games[:2]:
        assert (ends.sum(), rewards.max(), game.length) == (3, 1, len(ends))
        assert game.score >= 5 * rewards.sum()


def test_a_step_is_four_frames(games):
    _, (*_, game, _), start = games
    assert game.info["episode_frame_number"] - start == pytest.approx(4 * game.length, abs=4)


@pytest.mark.parametrize("threads", [True, False])
def test_frame_size_stack_and_time_limit_apply(threads):
    settings = ("env.atari_size=42", "env.stack=2", "env.max_steps=10")
    with opened("env=pong", f"env.atari_threads={threads}", *settings) as envs:
        assert envs.buffers.observations[0].shape == (1, 2, 42, 42)
        assert [each.length for _ in range(10) for each in step(envs)] == [10]
        assert not envs.buffers.terminated[0]


class ThreeLives(gymnasium.Env):
    """Scores 7 and loses a life on each step. It is its own emulator."""

    ale = property(lambda self: self)

    def lives(self):
        return self.left

    def reset(self, seed):
        self.left = 3
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 7.0, self.left == 0, False, {}


def test_three_lives_of_seven_points_are_one_game_of_21():
    env, finished = ThreeLives(), []
    instance = SimpleNamespace(env=env, reset=env.reset, attributes=None)
    findings = Findings((describe(Discrete(1), Discrete(1), 1, []),), "alone", instance=instance)
    settings = env_settings("env=pong", "env.num_envs=1")
    with closing(SingleEnvs(settings, findings, EpisodePlan(0), cores=1)) as envs:
        envs.begin()
        for _ in range(3):
            finished += step(envs)
            assert (envs.buffers.reward[0, 0], envs.buffers.terminated[0]) == (1, True)
    assert [(each.score, each.length) for each in finished] == [(21, 3)]
