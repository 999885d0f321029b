"""The Python policy, and recordings, which it scores."""

import math

import numpy as np
import pytest
import torch

import rlctl
from rlctl.deploy.scoring import SCORED_AT_ONCE
from tests.deploy.runs import (
    BREAKOUT,
    BRIEF,
    CARTPOLE,
    CLOCK,
    EVERYTHING,
    PENDULUM,
    TASKS,
    TAXI,
    TEAM,
)
from tests.deploy.tasks import Everything


def record(run, episodes, **options):
    result = rlctl.evaluate(run, episodes, trust=True, record="episodes.npz", **options)
    return result, rlctl.read_episodes("episodes.npz")


def test_a_loop_of_single_steps_matches_evaluation_and_its_recording(trained):
    run = trained(EVERYTHING)
    result, episodes = record(run, 4)
    policy, env = rlctl.load(run), Everything()
    for seed, episode in enumerate(episodes):
        policy.reset()
        (observation, info), done, rows = env.reset(seed=seed), False, []
        while not done:
            mask, step = info["action_mask"], len(rows)
            recorded = {key: episode[f"action.{key}"][step] for key in ("gear", "push")}
            value, log_prob = (
                policy.value(observation),
                policy.log_prob(observation, recorded, mask),
            )
            assert np.allclose(episode["obs.place"][step, -1], observation["place"])
            observation, reward, terminated, truncated, info = env.step(
                policy.act(observation, mask)
            )
            rows.append((reward, value, log_prob))
            done = terminated or truncated
        expected = np.stack([episode[name] for name in ("reward", "values", "log_probs")], 1)
        np.testing.assert_allclose(rows, expected, rtol=1e-4, atol=1e-4)
        assert episode["terminated"].tolist() == [False] * step + [terminated]
        assert episode["reward"].sum() == pytest.approx(result.returns[seed])


def test_targets_discount_each_stream_by_its_own_gamma(trained):
    _, (fallen,) = record(trained(EVERYTHING), 1)
    assert fallen["streams"][:, 1].tolist() == [1, 2, 3, 4]
    bonus = 1 + 0.5 * 2 + 0.25 * 3 + 0.125 * 4
    expected = fallen["reward"] @ 0.9 ** np.arange(4) + 0.5 * bonus
    assert fallen["targets"][0] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(
        fallen["advantages"], fallen["targets"] - fallen["values"], atol=1e-5
    )


def test_only_an_episode_that_was_cut_short_is_bootstrapped(trained):
    policy = rlctl.load(trained(CLOCK))
    episode = {"obs": [[0], [1], [2]], "action": [0, 1], "reward": [1, 3]}
    after = policy.model.gammas[0].item() * policy.value([2])
    assert abs(after) > 0.1
    assert policy.score(episode | {"terminated": True}).targets[-1] == pytest.approx(3, abs=1e-5)
    assert policy.score(episode | {"terminated": False}).targets[-1] == pytest.approx(3 + after)


def test_memory_carries_through_a_long_episode_and_a_switch_to_sampling(trained):
    run = trained((*BRIEF, f"env={TASKS}:Clock", "network.memory=4", "algo.lr=0.01"))
    _, (episode,) = record(run, 1, overrides={"env.kwargs.even": SCORED_AT_ONCE + 4})
    policy, values = rlctl.load(run), []
    for step, observation in enumerate(episode["obs"][:-1]):
        values.append(policy.value(observation))
        policy.act(observation, sample=step > 1)
    np.testing.assert_allclose(values, episode["values"], rtol=1e-5, atol=1e-5)  # they cross 0
    policy.reset()
    assert policy.value(observation) != pytest.approx(values[-1], rel=1e-4)


def test_each_agent_has_its_own_episode_in_a_recording(trained):
    _, episodes = record(trained(TEAM), 3)
    assert [(e["episode"][0], e["agent"][0]) for e in episodes] == list(np.ndindex(3, 2))
    early, late = episodes[-2:]
    assert (early["reward"].tolist(), late["reward"].tolist()) == ([1] * 3, [10] * 3)
    assert (early["terminated"][-1], late["terminated"][-1]) == (True, False)
    assert late["obs"][..., 0].tolist() == [[2, 2], [2, 3], [3, 4], [4, 5]]
    np.testing.assert_array_equal(late["values"], episodes[1]["values"])
    with np.load("episodes.npz") as flat:
        assert flat["lengths"].tolist() == [3] * 6
        assert (len(flat["obs"]), len(flat["final_obs"])) == (18, 6)


def test_a_lost_life_ends_the_targets_but_not_the_recorded_game(trained):
    _, (game,) = record(trained(BREAKOUT), 1, sample=True, overrides={"env.max_steps": 80})
    lost = np.flatnonzero(game["terminated"])[0]
    assert lost < len(game["reward"]) - 1 and game["obs"].dtype == np.uint8
    assert game["targets"][lost] == pytest.approx(game["streams"][lost, 0], abs=1e-5)


def test_a_whole_stack_may_be_given_in_place_of_its_newest_entry(trained):
    policy = rlctl.load(trained(TEAM))
    assert policy.value([[4], [4]]) == policy.value([4]) == policy.value(4)
    policy.act([4])
    assert policy.value([[4], [1]]) == policy.value([1]) != policy.value([[1], [1]])


def test_samples_follow_log_prob_and_repeat_for_a_seed(trained):
    policy, observation = rlctl.load(trained(PENDULUM)), np.float32([1, 0, 0])

    def draw(count):
        policy.reset(seed=1)
        return np.ravel([policy.act(observation, sample=True) for _ in range(count)])

    samples, greedy = draw(4000), policy.act(observation)
    assert draw(5).tolist() == samples[:5].tolist()
    share = np.mean(abs(samples - greedy) < 0.4)  # a width of 0.4, as the bounds are -2 and 2
    assert share == pytest.approx(0.4 * math.exp(policy.log_prob(observation, greedy)), rel=0.2)


def test_a_policy_that_never_met_a_mask_obeys_one(trained):
    policy, observation = rlctl.load(trained(CARTPOLE)), np.zeros(4)
    free = policy.act(observation)
    assert [policy.act(observation, mask) for mask in ([1, 0], [0, 1], None)] == [0, 1, free]


def test_loading_leaves_the_callers_random_numbers_alone(trained):
    run = trained(EVERYTHING)
    before = torch.get_rng_state()
    rlctl.load(run)
    assert torch.equal(before, torch.get_rng_state())


EPISODE = {"obs": np.zeros((2, 4)), "action": [0, 1], "reward": [1, 1], "terminated": True}


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        (CARTPOLE, lambda p: p.act(np.zeros((2, 4))), r"shape \(2, 4\), not \(4,\)"),
        (CARTPOLE, lambda p: p.act([0, 0, math.nan, 0]), "NaN"),
        (CARTPOLE, lambda p: p.log_prob(np.zeros(4), 2), "action is not in its space"),
        (CARTPOLE, lambda p: p.score(EPISODE | {"terminated": False}), "last observation"),
        (CARTPOLE, lambda p: p.score(EPISODE | {"obs": np.zeros((4, 2))}), "obs has the shape"),
        (CARTPOLE, lambda p: p.score(EPISODE | {"action": [0, 5]}), "not in its space"),
        (CARTPOLE, lambda p: p.score({"reward": [1]}), "lacks terminated"),
        (TAXI, lambda p: p.act(0), "needs mask="),
        (TAXI, lambda p: p.act(0, [0] * 6), "forbids every action"),
        (TAXI, lambda p: p.act(0, [1] * 5), "5 entries"),
        (PENDULUM, lambda p: p.act([1, 0, 0], [1]), "no discrete actions"),
    ],
)
def test_mistakes_are_named(trained, settings, call, message):
    with pytest.raises(ValueError, match=message):
        call(rlctl.load(trained(settings)))
