"""The soft actor-critic: its formulas by hand, what it learns, and what it refuses."""

import math
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rlctl
from rlctl.algos.sac import pessimistic_mix, quantile_loss
from rlctl.errors import UsageError
from rlctl.nets.distributions import Action, SquashedGaussian
from rlctl.training import summary
from tests.deploy.exported import open_export
from tests.support import TESTS, Notices, make_learner, metrics, only_policy, train

TASKS = f"env={TESTS}/algos/tasks.py"
SAC = ("algo=sac", "algo.warm_up=32", "algo.minibatch=32", "env.num_envs=4", "algo.horizon=8")


def test_the_quantile_loss_and_its_gradient():
    quantiles = torch.tensor([[[0.0, 1.0]]], requires_grad=True)  # for the shares 1/4 and 3/4
    loss = quantile_loss(quantiles, torch.tensor([[[0.5, 3.0]]]), huber=1)
    # The errors are 0.5 and 3 for the first, and -0.5 and 2 for the second.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 4
    assert float(loss.detach()) == pytest.approx(expected)
    (gradient,) = torch.autograd.grad(loss, quantiles)
    assert gradient.flatten().tolist() == [-(0.125 + 0.25) / 4, -(-0.125 + 0.75) / 4]


@pytest.mark.parametrize(("pessimism", "expected"), [(0, [2, 5]), (0.5, [1.5, 4.5]), (1, [1, 4])])
def test_caution_leans_toward_the_critic_that_expects_less_in_all(pessimism, expected):
    # The second is higher in both streams, and so also in their sum at the weights 2 and -1.
    first, second = torch.tensor([[[1.0], [4.0]]]), torch.tensor([[[3.0], [6.0]]])
    for pair in [(first, second), (second, first)]:
        result = pessimistic_mix(*pair, torch.tensor([2.0, -1.0]), torch.tensor(pessimism))
        assert result.flatten().tolist() == expected
    flipped = pessimistic_mix(first, second, torch.tensor([1.0, -2.0]), torch.tensor(1))
    assert flipped.flatten().tolist() == [3, 6]


@pytest.mark.parametrize(
    ("override", "expected"),
    [("env.max_steps=2", 0), ("env.kwargs.length=2", 1), ("algo.pessimism=0.25", 0.25)],
)
def test_caution_is_for_envs_whose_episodes_can_terminate(override, expected):
    overrides = (f"{TASKS}:Constant", "env.kwargs.reals=1", *SAC, "engine=eager", override)
    with closing(make_learner(*overrides)) as learner:
        learner.collect()
        learner.learn()
        assert only_policy(learner).algorithm._pessimism() == expected


def test_the_squashed_gaussian_is_torchs():
    generator = torch.Generator().manual_seed(0)
    mean, log_sd, noise = torch.randn(3, 50, 2, generator=generator, dtype=torch.float64) / 2
    ours = SquashedGaussian(mean, log_sd, mean[:, :0], None, [])
    theirs = TransformedDistribution(Normal(mean, log_sd.exp()), TanhTransform())
    action, log_prob = ours.sample(noise)
    torch.testing.assert_close(log_prob, theirs.log_prob(action).sum(1))
    torch.testing.assert_close(ours.log_prob(Action(action, mean[:, :0].long())), log_prob)
    assert ours.sample(noise * 1e3)[1].isfinite().all()
    assert ours.log_prob(Action(action.sign(), mean[:, :0].long())).isfinite().all()


def test_the_first_steps_of_the_critic_and_the_actor_by_hand():
    """A new critic says 0, so only the rewards of 1 and the entropy are left."""
    overrides = (f"{TASKS}:Constant", "env.kwargs.reals=1", *SAC, "algo.gamma=0.5")
    overrides += ("algo.warm_up=1000", "algo.return_steps=3", "algo.start_sd=0.5")
    overrides += ("network.normalise_values=false",)
    with closing(make_learner(*overrides, "algo.lr=0", "algo.target_entropy=-1")) as learner:
        learner.collect()
        learner.learn()
        sac = only_policy(learner).algorithm
        sac.noise.fill_(1)  # with row 0, whose span is three steps
        sac.take_critic_step()
        sac.take_actor_step()
        figures = sac.meter.read()
    entropy = 0.5 + math.log(0.5 * math.sqrt(math.tau)) + math.log(1 - math.tanh(0.5) ** 2)
    bonus = 0.1 * (entropy + 1)
    assert figures["entropy"] == pytest.approx(entropy, rel=1e-4)
    assert figures["value"] == pytest.approx(1 + 0.5 + 0.25 + 0.125 * bonus, rel=1e-5)
    assert figures["policy_loss"] == pytest.approx(-bonus, rel=1e-4)
    assert float(sac.log_temperature) < math.log(0.1)  # the entropy is over its target


@pytest.mark.parametrize("kwargs", ["{}", "{scale: 1e6, offset: 1e9}", "{scale: 1e-6}"])
def test_it_learns_in_any_units(kwargs):
    run = train(f"{TASKS}:Aim", f"env.kwargs={kwargs}", *SAC, "steps=4000")
    scale = rlctl.load(run).config["env"]["kwargs"].get("scale", 1)
    assert rlctl.evaluate(run, 20).mean_return / scale > -0.25  # doing nothing scores -1.6


@pytest.mark.parametrize(("limit", "value"), [("env.max_steps=1", 2), ("env.kwargs.length=1", 1)])
def test_values_go_on_past_a_time_limit_but_not_past_an_end(limit, value):
    overrides = (f"{TASKS}:Constant", "env.kwargs.reals=1", limit, "algo.gamma=0.5")
    policy = rlctl.load(train(*overrides, *SAC, "steps=4000"))
    assert policy.value(np.ones(1)) == pytest.approx(value, abs=0.1)


def test_each_stream_has_its_own_value_and_the_weights_decide_the_action():
    overrides = (f"{TASKS}:Tug", "env.streams.other={weight: -3, gamma: 0}", "algo.gamma=0")
    policy = rlctl.load(train(*overrides, *SAC, "network.spread_units=true", "steps=2000"))
    action = policy.act(np.ones(1))[0]  # the reward is the action, and so is the other stream
    assert action < -0.6 and policy.value(np.ones(1)) == pytest.approx(-2 * action, abs=0.2)


def test_updates_per_step_sets_the_gradient_steps():
    overrides = (f"{TASKS}:Aim", *SAC, "algo.warm_up=0", "engine=eager")
    with closing(make_learner(*overrides, "algo.updates_per_step=0.25")) as learner:
        sac, calls = only_policy(learner).algorithm, []
        sac.take_critic_step = lambda: calls.append("critic")
        sac.take_actor_step = lambda: calls.append("actor")
        learner.collect()
        learner.learn()
    assert (learner.step, calls.count("critic"), calls.count("actor")) == (32, 8, 4)


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_an_export_gives_the_policys_action_without_the_critics_entries(kind):
    overrides = (f"{TASKS}:Everything", "env.kwargs.smooth=true", "network.critic_only=[kind]")
    run = train(*overrides, *SAC, "steps=200")
    description, exported = open_export(Path(rlctl.export(run, format=kind)))
    place = np.array([0.3, -0.2, 0.9], np.float32)
    action = exported({"obs.place": place[None]})["action.push"][0]
    assert list(description["inputs"]) == ["obs.place"]
    np.testing.assert_allclose(action, rlctl.load(run).act({"place": place})["push"], atol=1e-5)
    rlctl.export(run, format=kind, sample=True)  # which checks itself


def test_a_recording_and_the_metrics_hold_finite_figures():
    run = train(f"{TASKS}:Aim", *SAC, "steps=200")
    rlctl.evaluate(run, 2, sample=True, record="own.npz")
    assert all(np.isfinite(column).all() for column in rlctl.read_episodes("own.npz")[0].values())
    assert {"value", "entropy", "temperature", "value_loss"} <= metrics(run)[-1].keys()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (("env=CartPole-v1",), "action is discrete. Use algo=ppo"),
        (("env=Pendulum-v1", "network.memory=8"), "network.memory. Use algo=ppo"),
        (("env=Pendulum-v1", "network.shared=true"), "network.shared. Use algo=ppo"),
        (("env=Pendulum-v1", "algo.replay_size=50"), "algo.replay_size must be at least"),
        (("env=Pendulum-v1", "algo.replay_size=1e12"), "Lower algo.replay_size"),
    ],
)
def test_what_it_cannot_do_is_refused_before_a_folder_is_made(overrides, cause):
    with pytest.raises(UsageError, match=cause):
        train("algo=sac", *overrides, "checkpoint.path=run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("overrides", "slow_step", "times"),
    [
        (("env=Pendulum-v1",), 0, 1),
        (("env=Pendulum-v1",), summary.SLOW_STEP, 0),
        (("env=CartPole-v1",), 0, 0),
        (("env=Pendulum-v1", "network.memory=4"), 0, 0),
        (("env=Pendulum-v1", "algo=sac"), 0, 0),
    ],
)
def test_ppo_suggests_it_once_on_a_slow_env_that_it_suits(overrides, slow_step, times, monkeypatch):
    monkeypatch.setattr(summary, "SLOW_STEP", slow_step)
    monkeypatch.setattr(summary, "PATIENCE", 0)
    notices = Notices()
    train(*overrides, "steps=200", "algo.horizon=4", "engine=eager", display=notices)
    assert sum("algo=sac" in message for message in notices.messages) == times


@pytest.mark.parametrize(("components", "expected"), [(6, (0.995, 5)), (20, (0.990025, 3))])
def test_a_broad_action_looks_less_far_ahead(components, expected):
    overrides = (f"{TASKS}:Constant", f"env.kwargs.reals={components}", *SAC, "engine=eager")
    with closing(make_learner(*overrides)) as learner:
        settings = only_policy(learner).algorithm.settings
    assert (settings.gamma, settings.return_steps) == pytest.approx(expected)
