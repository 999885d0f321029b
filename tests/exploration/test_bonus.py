"""The exploration bonuses: what they pay, when they end, and what they make learnable."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlctl
from rlctl.exploration import landmarks
from rlctl.exploration.goals import Goals
from rlctl.exploration.rarity import Rarity
from tests.support import TESTS, make_learner, metrics, only_policy, resume, train
from tests.training.tiny import differences, newest, stopped

LOCK, LEDGE = (f"env={TESTS}/exploration/mazes.py:{name}" for name in ("Lock", "Ledge"))
QUICK = ("algo.horizon=32", "algo.epochs=4", "algo.lr=3e-3")


def one_slot(rows, *overrides):
    """The policy of a run with one env, whose rollout is empty and whose inputs are unscaled."""
    sizes = ("env.num_envs=1", f"algo.horizon={rows - 1}", "network.normalise_observations=false")
    with closing(make_learner(LEDGE, *sizes, *overrides)) as learner:
        policy = only_policy(learner)
    policy.rollout.valid[:] = True
    return policy


def distances(places, firsts=(), absent=()):
    """Each place's distance from the landmarks. The first begins an episode, as do `firsts`."""
    policy = one_slot(len(places) + 1)
    rollout = policy.rollout
    rollout.observations[0][1:, 0, 0] = torch.tensor(places)
    rollout.first[1:][[0, *firsts]] = True
    rollout.valid[1:][list(absent)] = False
    return policy.bonus.make_places().landmarks.measure()[1][:, 0].tolist()


def test_novelty_is_the_distance_to_the_nearest_earlier_observation_of_the_episode():
    found = distances([5, 8, 7, 8, 20, 2, 8, 30, 29], firsts=[5], absent=[7])
    assert found[1:5] == [3, 1, 0, 12]
    assert found[6] == 6  # the 8 of the earlier episode is forgotten
    assert found[8] == 21  # and padding left no landmark


def test_the_least_novel_landmark_gives_way(monkeypatch):
    monkeypatch.setattr(landmarks, "LANDMARKS", 3)
    assert distances([0, 10, 11, 30, 11, 0])[1:] == [10, 1, 19, 1, 0]


def test_the_bonus_is_standardised_and_sized_by_the_largest_reward():
    policy = one_slot(4)
    rollout = policy.rollout
    rollout.observations[0][1:, 0, 0] = torch.tensor([0.0, 1, 4])  # at distances of 1 and 3
    rollout.first[1] = True
    rollout.reward[:] = -50
    policy.bonus.add(0.1, 0, np.random.default_rng(0))
    assert rollout.reward[1:].flatten().tolist() == pytest.approx([-50, -55, -45])


def test_an_unlikely_discrete_action_earns_more():
    policy = one_slot(3)
    policy.rollout.log_probs[:2, 0, 0] = torch.tensor([-3.0, -1])
    policy.rollout.reward[:] = -10
    policy.bonus.add(0.1, 0, np.random.default_rng(0))
    assert policy.rollout.reward[1:].flatten().tolist() == pytest.approx([-9.5, -10.5])


def test_the_pull_pays_for_being_near_where_reward_was_paid_twice_in_a_row():
    policy = one_slot(8)
    rollout, places = policy.rollout, torch.tensor([7.0, 4, 0, 2, 9, 3, 6])
    rollout.observations[0][1:, 0, 0] = places
    rollout.reward[1:, 0, 0] = paid = torch.tensor([0.0, 1, 0, 0, 1, 1, 0])
    policy.bonus.places = policy.bonus.make_places()
    goals = policy.bonus.places.goals
    goals.load_state_dict({"points": [100.0], "stays": [1.0], "longest": 1})  # found earlier
    policy.bonus.add(0, 0.5, np.random.default_rng(0))
    assert goals.points.flatten().tolist() == [3, 100]
    away = (places - 3).abs()
    expected = paid - policy.bonus.weights["goal_pull"] * (away - away.mean()) / away.std(False)
    torch.testing.assert_close(rollout.reward[1:, 0, 0], expected)
    assert 0.49 < policy.bonus.weights["goal_pull"] < 0.5


def test_a_longer_stay_in_the_goal_drives_out_the_brief_ones():
    goals, points = Goals(1, torch.device("cpu")), torch.arange(6.0).view(6, 1, 1)

    def kept_after(*in_goal):
        goals.update(points, torch.tensor(in_goal).bool()[:, None], np.random.default_rng(0))
        return sorted(goals.points.flatten().tolist())

    assert kept_after(0, 0, 0, 0, 0, 1) == [5]
    assert kept_after(1, 1, 1, 1, 0, 0) == [0, 1, 2]  # which stayed for 4, 3 and 2 steps
    assert kept_after(0, 0, 0, 0, 1, 0) == [0, 1, 2]


def test_the_pull_returns_when_the_goal_is_lost():
    rollout, rarity = one_slot(201, "engine=eager").rollout, Rarity(1)

    def weight_after(reward):
        for _ in range(300):
            rarity.update(rollout, torch.full((200, 1), reward))
        return rarity.in_steps

    assert [weight_after(0.0), weight_after(1.0)] == pytest.approx([1, 0], abs=0.1)
    assert weight_after(0.0) > 0.9


@pytest.mark.parametrize(
    ("rewards", "terminates", "rarity"),
    [
        ([0, 0, 0, 0, 0, 0], True, 1),  # as by falling into a pit
        ([-1, -1, -1, -1, -1, -1], False, 1),
        ([-1, -1, -1, -1, -1, -1], True, 0),
        ([0, 0, 0, 0, 5, 0], False, 1 - 1 / 3 / 0.9),
        ([-1, 0, -1, -1, 0, -1], False, 1 - 2 / 3 / 0.9),
    ],
)
def test_rarity_follows_the_share_of_rewarded_episodes(rewards, terminates, rarity):
    rollout, measure = one_slot(7, "engine=eager").rollout, Rarity(1)
    (rollout.terminated if terminates else rollout.truncated)[2::2] = True
    measure.update(rollout, torch.tensor(rewards).float()[:, None])
    assert measure.tally.in_episodes == pytest.approx(rarity)
    rollout.terminated[:], rollout.truncated[2::2] = False, True
    measure.update(rollout, torch.full((6, 1), measure.tally.usual))
    assert measure.tally.in_episodes == pytest.approx(rarity)  # it does not rise again


@pytest.mark.parametrize(
    "task",
    [
        ("env.kwargs.shown_as=vector",),
        ("env.kwargs.shown_as=grid",),
        ("env.kwargs.shown_as=image",),
        ("env.kwargs.prize=1e-3",),
        ("env.kwargs.toll=-1", "steps=3e4"),
    ],
    ids=lambda task: task[0].partition("=")[2],
)
def test_novelty_opens_a_lock_that_chance_does_not_and_then_ends(task):
    run = train(LOCK, *QUICK, "steps=2e4", *task)
    assert rlctl.evaluate(run, 1).lengths == [9]
    rows = metrics(run)
    assert rows[0]["novelty"] == 0.01 and rows[-2]["novelty"] == 0
    assert "landmarks" not in newest(run).training.learner["policies"]["default"]["bonus"]


def test_without_novelty_the_lock_stays_shut_and_with_it_no_return_holds_the_bonus():
    assert metrics(train(LOCK, *QUICK, "steps=2e4", "algo.novelty=0"))[-1]["episode_return"] == 0
    rows = metrics(train(LOCK, *QUICK, "steps=2000", "env.kwargs.cells=30", "env.kwargs.toll=-1"))
    assert all(row["novelty"] > 0 and row["episode_return"] == -20 for row in rows)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_common_reward_gets_no_bonus(env):
    task = (f"env={env}", "steps=4000", "algo.epochs=1", "engine=eager")
    off = train(*task, "algo.novelty=0", "algo.goal_pull=0")
    assert metrics(train(*task)) == metrics(off)


@pytest.mark.parametrize("algo", ["ppo", "actor_critic"])
def test_a_run_resumes_exactly_while_both_bonuses_are_paid(algo):
    task = (LEDGE, f"algo={algo}", "algo.horizon=6", "steps=600", "network.hidden=[8]")
    unbroken, run = train(*task), stopped(*task, after=3)
    assert all(metrics(unbroken)[3][key] > 0 for key in ("novelty", "goal_pull"))
    assert differences(resume(run), unbroken) == []
