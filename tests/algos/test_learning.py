"""What the algorithms do with real rollouts."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlctl
from rlctl.algos.rollout import acted
from rlctl.errors import UsageError
from rlctl.imports import load_module
from rlctl.nets.distributions import Action
from tests.support import (
    ROOT,
    TESTS,
    make_learner,
    metrics,
    only_policy,
    run_cli,
    train,
)

TASKS = f"env={TESTS}/algos/tasks.py"
ONE = np.ones(1, np.float32)


class Uncaptured:
    """An engine that leaves a function as it is, so that it can look at its tensors."""

    def capture(self, function):
        return function


def iterate(learner, times):
    for _ in range(times):
        learner.collect()
        figures = learner.learn()
    return figures


def test_the_value_runs_on_past_a_time_limit():
    run = train(
        f"{TASKS}:Constant", "env.max_steps=5", "algo.gamma=0.9", "algo.horizon=32", "steps=2e4"
    )
    assert rlctl.load(run).value(ONE) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("algo", ["ppo", "actor_critic"])
@pytest.mark.parametrize("agents", [1, 2])
def test_a_simulators_value_runs_on_from_turn_to_turn_and_past_a_time_limit(algo, agents):
    task = (f"{TASKS}:Turns", f"env.kwargs.agents={agents}", f"algo={algo}")
    run = train(*task, "algo.gamma=0.9", "algo.horizon=32", "steps=3e4")
    assert rlctl.load(run).value(ONE) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("limit", ["env.max_steps=9", "env.max_steps=1"])
def test_termination_wins_over_a_time_limit_on_the_same_step(limit):
    run = train(f"{TASKS}:Constant", "env.kwargs.length=1", limit, "algo.horizon=16", "steps=2000")
    assert rlctl.load(run).value(ONE) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("ending", "rows"), [("env.kwargs.length=3", 15), ("env.max_steps=3", 20)])
def test_five_episodes_of_three_steps_count_as_fifteen(ending, rows):
    (row,) = metrics(
        train(f"{TASKS}:Constant", ending, "env.num_envs=1", f"algo.horizon={rows}", "steps=15")
    )
    assert (row["step"], row["episodes"]) == (15, 5)
    assert row["episode_return"] == row["episode_length"] == 3


@pytest.mark.parametrize("memory", [0, 4])
def test_a_minibatch_that_does_not_divide_uses_every_transition(memory):
    learner = make_learner(
        *(f"{TASKS}:Constant", "env.kwargs.length=1", "env.num_envs=3", "algo.horizon=11"),
        *("algo.minibatch=8", "algo.sequence=4", "algo.epochs=1", f"network.memory={memory}"),
    )
    ppo, used = only_policy(learner).algorithm, set()
    take_steps = ppo.take_gradient_steps
    note_rows = ppo.minibatches.capture(
        Uncaptured(), lambda batch: used.update(batch.rows.tolist())
    )
    ppo.take_gradient_steps = lambda starts: (note_rows(starts), take_steps(starts))
    iterate(learner, 2)  # in the second, all advantages are equal
    assert used == set(range(33))
    assert all(parameter.isfinite().all() for parameter in only_policy(learner).model.parameters())


def test_an_update_starts_from_the_policy_as_it_acted():
    learner = make_learner(
        *(f"{TASKS}:Everything", "network.memory=8", "algo.horizon=21", "algo.sequence=8"),
        *("algo.minibatch=64", "algo.lr=0.01"),
    )
    iterate(learner, 3)
    learner.collect()
    rollout, minibatches = only_policy(learner).rollout, only_policy(learner).algorithm.minibatches

    def compare(batch):
        output = batch.forward(only_policy(learner).model)
        log_probs = output.policy.log_prob_parts(batch.actions)
        torch.testing.assert_close(log_probs, batch.take(rollout.log_probs), atol=1e-4, rtol=0)
        raw = only_policy(learner).model.popart.to_raw(output.values)
        torch.testing.assert_close(raw, batch.take(rollout.values), atol=1e-4, rtol=0)

    assert rollout.memory[0].abs().max() > 0.01
    minibatches.capture(Uncaptured(), compare)(minibatches.valid_starts())


@pytest.mark.parametrize("algo", ["ppo", "ppo_cma", "actor_critic"])
def test_the_first_rollout_is_learnt_from_though_it_sets_the_normaliser(algo):
    learner = make_learner(f"{TASKS}:Aim", f"algo={algo}", "env.kwargs.offset=1000")
    learner.collect()
    rollout, update = only_policy(learner).rollout, only_policy(learner).algorithm.first_update

    def check_then_update(generator):
        assert only_policy(learner).model.inputs.readers[0].scale.mean.item() == pytest.approx(
            1000, abs=1
        )
        policy, _ = only_policy(learner).model.policy([acted(rollout.observations[0])], None, None)
        log_probs = policy.log_prob_parts(Action(*map(acted, rollout.action)))
        torch.testing.assert_close(log_probs, acted(rollout.log_probs))
        update(generator)

    only_policy(learner).algorithm.first_update = check_then_update
    assert "value_loss" in learner.learn()
    assert only_policy(learner).model.inputs.readers[0].scale.count == learner.step


@pytest.mark.parametrize("algo", ["ppo", "ppo_cma", "actor_critic"])
def test_any_scale_of_reward_or_observation_learns_as_well(algo):
    def score(scale=1, offset=0, spread=1):
        size = ["steps=3e4"] if algo == "actor_critic" else ["steps=1e4", "algo.horizon=32"]
        kwargs = f"env.kwargs={{scale: {scale}, offset: {offset}, spread: {spread}}}"
        run = train(f"{TASKS}:Aim", f"algo={algo}", *size, kwargs)
        return rlctl.evaluate(run, 50).mean_return / scale

    plain = score()
    assert plain > -0.6  # an untrained policy gets -1.6
    scaled = [score(scale=1000), score(scale=0.001), score(offset=1000, spread=0.01)]
    assert scaled == pytest.approx([plain] * 3, abs=0.05)


def test_the_actor_improves_when_q_is_exact():
    learner = make_learner(f"{TASKS}:Bandit", "algo=actor_critic", "algo.entropy=0", "algo.lr=0.01")
    iterate(learner, 2)
    model, scale = only_policy(learner).model, only_policy(learner).model.popart
    for _ in range(100):
        with torch.no_grad():
            model.value_head.weight.zero_()
            model.value_head.bias.copy_(scale.to_standard(torch.tensor([0.0, 1.0])))
        iterate(learner, 1)
        # With Q exact, the value that the advantages start from is the chance of the paying arm.
        paid = only_policy(learner).rollout.action.discrete[..., 0] == 1
        chance = only_policy(learner).rollout.log_probs[..., 0].exp()
        expected = chance.where(paid, 1 - chance)
        torch.testing.assert_close(
            only_policy(learner).rollout.values[..., 0], expected, atol=1e-4, rtol=0
        )
    assert only_policy(learner).episodes.means["episode_return"] > 0.75


class TestPpoCma:
    def learner(self, *overrides):
        return make_learner("algo=ppo_cma", "env=Pendulum-v1", "algo.horizon=16", *overrides)

    @pytest.mark.parametrize(
        ("stage", "network"),
        [("fit_critic", "critic"), ("fit_variance", "variance"), ("fit_mean", "actor")],
    )
    def test_each_loss_moves_only_its_own_network(self, stage, network):
        learner = self.learner()
        iterate(learner, 2)
        cma, groups = only_policy(learner).algorithm, only_policy(learner).model.networks()
        before = {name: [p.detach().clone() for p in group] for name, group in groups.items()}
        getattr(cma, stage)(cma.minibatches.valid_starts())
        moved = {name for name in groups if not all(map(torch.equal, groups[name], before[name]))}
        assert moved == {network}

    def test_the_variance_is_fitted_around_the_old_mean(self):
        learner = self.learner("algo.lr=0.01", "algo.epochs=300", "algo.start_sd=0.2")
        learner.collect()
        rollout = only_policy(learner).rollout
        # Only actions at exactly 0.5 are good. Around the new mean, their spread would be 0.
        good = (torch.arange(rollout.slots) % 2).float()
        rollout.observations[0].zero_()
        rollout.action.continuous[:] = 0.5 * good[:, None]
        rollout.reward[:], rollout.terminated[:] = good[:, None], True
        only_policy(learner).algorithm.update(np.random.default_rng(0))
        policy, _ = only_policy(learner).model.policy(
            [acted(rollout.observations[0])[:1]], None, None
        )
        assert policy.log_sd.exp().item() == pytest.approx(0.5, abs=0.05)
        assert policy.mean.item() > 0.2

    @pytest.mark.parametrize(("pretraining", "slack"), [(0, 1e-4), (1500, 0.05)])
    def test_it_starts_at_the_set_mean_and_sd(self, pretraining, slack):
        learner = self.learner(
            "algo.start_mean=-1", "algo.start_sd=0.5", f"algo.pretrain_steps={pretraining}"
        )
        learner.collect()
        only_policy(learner).statistics.update()
        if pretraining:
            learner.learn()
        policy, _ = only_policy(learner).model.policy(
            [acted(only_policy(learner).rollout.observations[0])], None, None
        )
        assert (policy.mean + 0.5).abs().max() < slack  # Pendulum's bounds are -2 and 2
        assert (policy.log_sd.exp() - 0.25).abs().max() < slack

    @pytest.mark.parametrize(
        ("override", "reason"), [("env=CartPole-v1", "discrete"), ("network.memory=8", "memory")]
    )
    def test_what_cannot_work_is_refused(self, override, reason):
        with pytest.raises(UsageError, match=f"{reason}.*algo=ppo"):
            self.learner(override)

    def test_unbounded_actions_are_refused(self):
        with pytest.raises(UsageError, match=r"unbounded.*algo=ppo"):
            self.learner("env.wrappers=[ClipAction]")

    def test_the_papers_example(self):
        example = load_module(f"{ROOT}/examples/cma_quadratic.py")
        means, sds, _ = example.trace("ppo_cma")
        widest = sds.max(1)
        assert widest[0] == pytest.approx(0.25)
        assert widest.max() > 0.3
        assert widest[-1] < 0.1
        assert np.linalg.norm(means[-1]) < 0.1


def test_a_new_algorithm_and_a_new_encoder_are_one_file_each(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = run_cli(
        *("train", "--config-dir", "examples/extending", "algo=reinforce", "network=pooled"),
        *(
            f"{TASKS}:Bandit",
            "env.kwargs.camera=12",
            "steps=8000",
            "algo.horizon=16",
            "algo.lr=0.2",
        ),
        f"checkpoint.path={tmp_path}/run",
    )
    assert "pooled.py:pooled" in result.stdout, result.stderr
    assert metrics(tmp_path / "run")[-1]["episode_return"] > 0.9


@pytest.mark.parametrize(
    ("ending", "gamma"),
    [("env.max_steps=25", 0.96), ("env.max_steps=3", 0.9), ("env.kwargs.length=25", 0.99)],
)
def test_the_discount_follows_a_short_time_limit(ending, gamma):
    run = train(f"{TASKS}:Constant", ending, "steps=3000")
    assert metrics(run)[-1]["gamma"] == pytest.approx(gamma)
    assert rlctl.load(run).model.gammas.tolist() == pytest.approx([gamma])


def test_a_broad_action_lowers_the_discount_that_the_critic_learns():
    """With a reward of 1 for ever, the value is 1 / (1 - γ)."""
    endless = (f"{TASKS}:Constant", "algo.horizon=64", "algo.epochs=2", "steps=4e4")
    runs = [train(*endless, f"env.kwargs.reals={continuous_size}") for continuous_size in (2, 64)]
    narrow, broad = (rlctl.load(run).value(ONE) for run in runs)
    assert broad == pytest.approx(1 / (1 - 0.993**2), rel=0.05) and broad < 0.7 * narrow
    assert broad == pytest.approx(1 / (1 - metrics(runs[1])[-1]["gamma"]), rel=0.05)


def test_the_sd_stays_above_its_floor_until_that_falls():
    def acting_sds(*overrides):
        task = (f"{TASKS}:Aim", "steps=1e4", "algo.horizon=32", "algo.lr=0.01")
        with closing(make_learner(*task, *overrides)) as learner:
            while learner.step < 10_000:
                learner.collect()
                learner.learn()
                yield only_policy(learner).model.log_sd.mean().exp().item()

    assert min(acting_sds("algo.schedule.min_sd.shape=constant")) == pytest.approx(0.4, abs=1e-4)
    assert list(acting_sds())[-1] < 0.24


@pytest.mark.parametrize(
    ("override", "low", "high"),
    [
        ("seed=0", 0.2, 0.25),
        ("algo.max_sd=0.4", 0.1, 0.125),
        ("algo.start_sd=1.6", 0.4, 0.5),
        ("env.wrappers=[ClipAction]", 0.8, 9),
    ],
)
def test_the_sd_of_bounded_actions_is_brought_down_by_the_end(override, low, high):
    run = train(f"{TASKS}:Aim", "steps=1e4", "algo.horizon=32", "algo.entropy=10", override)
    assert low < rlctl.load(run).model.log_sd.exp().item() < high
