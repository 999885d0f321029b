"""Each feature has a tiny env that is solved with it, and not without."""

import pytest

from rlctl import evaluate
from rlctl.training.summary import summarise
from tests.envs.shortcuts import EVALUATED, QUICK, SMALL, TINY, learnt, opened, quick, step, tiny
from tests.support import Notices, make_learner, metrics, only_policy, resume, same_weights, train


@pytest.mark.parametrize("feature", ["network.memory=16", "env.stack=6"])
def test_a_cue_is_recalled_for_a_masked_choice(feature):
    assert learnt(tiny("Cue"), feature, steps=8000) > 0.9


def test_the_actor_critic_recalls_the_cue_too():
    settings = ("algo=actor_critic", "algo.horizon=6", "algo.lr=3e-3", "network.memory=16")
    run = train(*tiny("Cue"), *SMALL, *EVALUATED, *settings, "steps=10_000")
    assert metrics(run)[-1]["eval_return"] > 0.9


def test_without_memory_the_cue_is_lost():
    assert learnt(tiny("Cue"), steps=8000) < 0.7


@pytest.mark.parametrize(("weight", "action"), [(None, 0), (1, 1), (0.05, 0)])
def test_a_reward_stream_counts_by_its_weight_and_not_in_the_return(weight, action):
    streams = [f"env.streams.bonus.weight={weight}"] if weight else []
    assert learnt(tiny("Bonus"), *streams, steps=3000) == pytest.approx(0.2 * (action == 0))


def test_each_stream_has_its_own_discount_and_value():
    streams = ("env.streams.reward.gamma=0.5", "env.streams.tick={gamma:0.8}")
    learner = make_learner(*tiny("Counter", pace=0), *QUICK, *streams, "algo.gae_lambda=1")
    for _ in range(15):
        learner.collect()
        learner.learn()
    assert only_policy(learner).rollout.values.mean((0, 1)).tolist() == pytest.approx(
        [2, 5], rel=0.15
    )


@pytest.mark.parametrize("name", ["bonus", "bonsu"])
def test_a_stream_that_never_shows_is_pointed_out(name):
    display = Notices()
    quick(tiny("Bonus"), f"env.streams.{name}.weight=1", steps=500, display=display)
    doubt = "env.streams.bonsu has not been in the env's info so far. Did you mean bonus?"
    assert display.messages == [doubt] * (name == "bonsu")


def test_a_heuristic_teaches_what_chance_cannot_find_and_is_not_reported():
    assert learnt(tiny("Lock")) == 0
    rows = metrics(quick(tiny("Lock"), f"env.heuristic={TINY}:combination", *EVALUATED))
    assert rows[0]["episode_return"] == rows[0]["info/is_success"] == 0
    assert rows[-1]["eval_return"] == 1
    assert rows[-1]["info/is_success"] == rows[-1]["episode_return"] > 0


def test_repeated_actions_solve_what_needs_a_steady_hand():
    assert learnt(tiny("Fickle"), "env.action_repeat=12", steps=2000) == 1
    assert metrics(quick(tiny("Fickle"), steps=2000))[-1]["episode_return"] == 0


def test_stack_repeat_and_time_limit_work_together():
    settings = ("env.stack=3", "env.action_repeat=2", "env.max_steps=5")
    with opened(*tiny("Counter"), *settings) as envs:
        buffers, seen, finished = envs.buffers, [], []
        for _ in range(4):
            finished += step(envs)
            seen.append((buffers.observations[0].ravel().tolist(), buffers.reward[0, 0]))
            assert not buffers.terminated[0]
    assert seen == [([0, 0, 2], 2), ([0, 2, 4], 2), ([2, 4, 5], 1), ([0, 0, 0], 0)]
    assert [(episode.score, episode.length) for episode in finished] == [(5, 3)]


@pytest.mark.parametrize("limit", [3, 250])
def test_max_steps_replaces_a_registered_limit(limit):
    with opened("env=Pendulum-v1", f"env.max_steps={limit}") as envs:
        assert [each.length for _ in range(limit) for each in step(envs)] == [limit]


def test_a_wrapper_can_show_what_the_env_hides():
    assert learnt(tiny("Cue"), "env.wrappers=[{_target_:FrameStackObservation,stack_size:6}]") > 0.9


@pytest.mark.parametrize("tidy", [True, False], ids=["tidy", "keeps finished agents"])
def test_agents_join_and_leave_and_their_returns_are_their_own(tidy):
    run = quick(tiny("Relay", tidy=tidy), *EVALUATED)
    last = metrics(run)[-1]
    assert (last["eval_return"], last["episode_length"]) == (1, 2)
    assert last["episode_return"] > 0.9
    assert 0 <= last["step"] - 2 * last["episodes"] <= 2 * 8  # filler rows are not steps


def test_only_a_truncated_agent_has_a_future():
    with opened(*tiny("Relay")) as envs:
        ends = [(e.slot, envs.buffers.terminated[e.slot]) for _ in range(5) for e in step(envs)]
    assert ends == [(0, True), (1, True), (2, False)]


def test_a_team_resumes_exactly():
    constant = (f"algo.schedule.{key}.shape=constant" for key in ("lr", "entropy", "novelty"))
    env = (*tiny("Relay"), *constant)
    whole, half = (quick(env, "network.memory=8", steps=steps) for steps in (1200, 600))
    assert same_weights(whole, resume(half, "steps=1200"))
    assert len(evaluate(half, 3).returns) == 3


def test_the_summary_says_what_was_understood(tmp_path):
    learner = make_learner(*tiny("Robot"), *SMALL, "network.memory=8", "env.streams.bonus.weight=2")
    summary = summarise(learner, tmp_path)
    assert summary["sees"] == (
        "front: uint8[20, 24, 3] (simple_cnn, read as hwc); joints: float32[1] (normalised); "
        "wrist: uint8[1, 20, 20] (simple_cnn, read as chw)"
    )
    assert summary["does"] == "force: float32[1]; tool: one of 4"
    assert summary["masks"] == 'from info["action_mask"]'
    assert summary["rewards"] == "reward x 1 + bonus x 2"
    assert "LSTM 8" in summary["learns"]
    assert summary["runs on"].startswith("cpu")
