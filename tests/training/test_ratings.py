"""The rating of a competitive run."""

from pathlib import Path

import pytest

import rlctl
from rlctl.storage.checkpoint import Snapshot
from rlctl.storage.folder import RunFolder
from rlctl.training.ratings import fit_rating, points, with_snapshot
from tests.cli.commands import report
from tests.cli.commands import rlctl as command
from tests.envs.games import perfect
from tests.envs.shortcuts import QUICK, game
from tests.support import metrics, resume, train
from tests.training.tiny import differences, newest, stopped

TINY = (*game("Nim"), "env.num_envs=2", "algo.horizon=7", "network.hidden=[8]", "engine=eager")
RATED = (*TINY, "algo.epochs=1", "algo.lr=0.05", "eval.every=14", "eval.episodes=4")


def test_points_go_by_stakes():
    assert points([2, 2, 0, -2]) == 2.5
    assert points([0, 0]) == 1
    assert points([1, 1, -6]) == 0.75  # a quarter of what was at stake


def test_a_rating_is_elos():
    # With the added draw, 7.5 of 10 points are odds of 3, and 400 log10(3) is 190.8.
    assert fit_rating([100], [[1] * 7 + [-1] * 2]) == 290.8
    assert fit_rating([0, 200], [[1, 1, -1], [1, -1, -1]]) == 100
    assert fit_rating([0], [[1] * 49]) == 798.3  # odds of 99


def test_a_full_pool_keeps_the_strongest_and_the_newest_and_stays_spread():
    pool = [Snapshot(*each, {}) for each in [(10, 0), (11, 90), (20, 5), (22, 6)]]
    assert [each.step for each in with_snapshot(pool, Snapshot(23, 7, {}))] == [10, 11, 20, 23]


def test_self_play_learns_nim_and_is_ranked_by_its_rating():
    typed = (*game("Nim"), *QUICK, "steps=4000", "eval.every=1000", "eval.episodes=100")
    shown = command("train", *typed, "checkpoint.path=runs/learning").out
    assert "  rating " in shown and "  return " not in shown and "\nRating " in shown
    rows = metrics(run := Path("runs/learning"))
    ratings = [row["rating"] for row in rows if "eval_return" in row]
    assert {row["episode_return"] for row in rows} == {0} and rows[0]["rating"] is None
    assert ratings[-1] > 150 and RunFolder(run).read_best().score == max(ratings)
    # It wins whenever it moves first, which is all that can be had.
    assert rlctl.evaluate(run, 20, opponent=perfect, sample=False).outcomes == [1, -1] * 10

    train(*typed, "algo.lr=0", "engine=eager", "algo.epochs=1", "checkpoint.path=runs/idle")
    best, idle = report("runs")
    assert (best["measure"], best["mean_return"]) == ("rating", ratings[-1])
    assert abs(idle["mean_return"]) < 60


@pytest.mark.parametrize("teams", ["auto", "{first:player_0,second:player_1}"])
def test_a_resume_is_exact_with_a_pool_that_stays_bounded(teams):
    overrides = (*RATED, f"env.policies={teams}", "network.memory=4", "steps=98")
    run = resume(stopped(*overrides, after=5))
    assert differences(run, train(*overrides)) == []
    pool = newest(run).training.pool
    assert len(pool) == 4 and pool[-1].step == 98


def test_another_game_starts_the_pool_anew():
    run = resume(train(*RATED, "steps=28"), "steps=42", "env.kwargs.prize=2")
    assert [each.step for each in newest(run).training.pool] == [42]
