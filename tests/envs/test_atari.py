import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rlctl.envs import atari
from rlctl.envs.board import Board
from rlctl.envs.games import AtariGame, Plan
from rlctl.envs.spaces import describe
from tests.envs.shortcuts import env_settings, opened

# Three lives, and aliens that are worth 5 to 30 points.
INVADERS = ("env=ALE/SpaceInvaders-v5", "env.kwargs.repeat_action_probability=0")


def play(threads):
    """One game of random actions, and the start of the next."""
    generator, steps, finished = np.random.default_rng(0), [], []
    with opened(*INVADERS, f"env.atari_threads={threads}") as envs:
        board = envs.board
        assert ("threaded" in envs.description) == threads
        while not finished:
            board.actions[0][:] = generator.integers(6)
            finished += envs.step()
            steps.append((board.observations[0][0].copy(), board.reward[0, 0], board.terminated[0]))
        if not board.first[0]:
            envs.step()
        return *map(np.array, zip(*steps, strict=True)), finished[0], board.observations[0][0]


@pytest.fixture(scope="module")
def games():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atari, "MOST_NOOPS", 0)  # the two draw them from different generators
        return play(threads=True), play(threads=False)


def test_the_threaded_and_the_single_env_play_the_same_game(games):
    (frames, rewards, ends, game, start), single = games
    assert np.array_equal(frames[:-1], single[0][:-1])
    assert np.array_equal(rewards, single[1])
    assert np.array_equal(ends, single[2])
    assert (game.score, game.length) == (single[3].score, single[3].length)
    assert np.array_equal(start, single[4])


def test_learning_sees_lives_and_clipped_rewards_and_the_score_sees_neither(games):
    for _, rewards, ends, game, _ in games:
        assert (ends.sum(), rewards.max(), game.length) == (3, 1, len(ends))
        assert game.score >= 5 * rewards.sum()


def test_a_step_is_four_frames(games):
    game = games[1][3]
    assert game.info["episode_frame_number"] == pytest.approx(4 * game.length, abs=4)


@pytest.mark.parametrize("threads", [True, False])
def test_frame_size_stack_and_time_limit_apply(threads):
    settings = ("env.atari_size=42", "env.stack=2", "env.max_steps=10")
    with opened("env=pong", f"env.atari_threads={threads}", *settings) as envs:
        assert envs.board.observations[0].shape == (1, 2, 42, 42)
        assert [each.length for _ in range(10) for each in envs.step()] == [10]
        assert not envs.board.terminated[0]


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
    board, finished = Board(describe(Discrete(1), Discrete(1), 1, []), envs=1, streams=1), []
    game = AtariGame(ThreeLives(), env_settings("env=pong"), Plan(0), board, 0, finished)
    game.begin(0)
    for _ in range(3):
        board.events.fill(0)
        game.step()
        assert (board.reward[0, 0], board.terminated[0]) == (1, True)
    assert [(each.score, each.length) for each in finished] == [(21, 3)]
