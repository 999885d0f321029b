"""The default's rules: their switches, their formulas, and PPO without them."""

import itertools
import signal
from contextlib import closing
from pathlib import Path

import pytest
import torch

import rlctl
from rlctl import machine
from rlctl.algos.rollout import acted
from rlctl.config.compose import compose
from rlctl.envs.protocol import Episode
from rlctl.errors import Stopped, UsageError
from rlctl.schema import flattened
from rlctl.training import rules
from rlctl.training.episodes import EpisodeWindow
from rlctl.training.summary import summarise
from tests.support import ROOT, TESTS, make_learner, metrics, only_policy, resume, train
from tests.training.tiny import After, newest, stopped

TASKS = f"env={TESTS}/algos/tasks.py"
PAPER = ("experiment=ppo_paper", "algo.horizon=128")


def rules_shown(*overrides):
    with closing(make_learner(*overrides, "engine=eager")) as learner:
        return summarise(learner, Path())["rules"].split(", ")


def test_every_rule_is_on_by_default_off_in_the_paper_and_explained():
    paper, manual = flattened(compose("experiment=ppo_paper")), ROOT / "docs/algorithms.md"
    assert rules_shown("env=Ant-v5") == [rule.name for rule in rules.RULES]
    assert rules_shown("env=Pendulum-v1", "experiment=ppo_paper") == ["none"]
    for rule in rules.RULES:
        assert paper[rule.key] == rule.off
        assert f"`{rule.key}=" in manual.read_text()


def test_the_summary_leaves_out_the_rules_that_do_not_apply():
    shown = rules_shown("algo=actor_critic", "algo.gamma=0.9")
    assert "novelty bonus" in shown
    assert not {"automatic discount", "recomputed advantages", "correlated noise"} & set(shown)


def test_the_rules_move_from_a_narrow_action_to_a_broad_one_and_then_stay():
    def chosen(size):
        return rules.entropy(size), rules.actor_rate(size), rules.weight_decay(size)

    assert chosen(1) == chosen(6) == (0.01, 1, 0)
    assert chosen(7) == pytest.approx((0.01 / 2.25, 2 / 3, 0.05))
    assert chosen(8) == chosen(40) == (0.0025, 0.5, 0.1)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], 16),
        (["steps=128_000"], 32),
        (["steps=1e6"], 64),
        (["steps=1e6", "env.num_envs=3"], 3),
        (["steps=1e6", "algo.horizon=8"], 16),
        (["steps=1e6", "algo=actor_critic"], 16),
        (["steps=1e6", f"{TASKS}:Bandit", "env.kwargs.camera=20"], 16),
    ],
)
def test_a_long_ppo_run_gets_more_envs(overrides, expected):
    with closing(make_learner(*overrides, "engine=eager", "env.workers=0")) as learner:
        assert learner.envs.buffers.num_envs == expected


def test_envs_that_would_fill_the_memory_stay_few(monkeypatch):
    resident = itertools.count(step=machine.ram() // 100)
    monkeypatch.setattr(machine, "resident_bytes", lambda: next(resident))
    with closing(make_learner("steps=1e6", "engine=eager", "env.workers=0")) as learner:
        assert learner.envs.buffers.num_envs == 16


def test_an_extended_run_keeps_its_envs():
    run = stopped("steps=128_000", "algo.epochs=1", "engine=eager", "env.workers=0", after=1)
    with pytest.raises(Stopped):
        resume(run, "steps=1e6", display=After(2, lambda: signal.raise_signal(signal.SIGINT)))
    assert newest(run).resolved["env.num_envs"] == 32


def test_clipping_is_lifted_by_the_first_termination_and_stays_so_after_a_resume():
    with closing(make_learner("env=Pendulum-v1", "engine=eager", "algo.epochs=1")) as learner:
        ppo, limits = only_policy(learner).algorithm, []
        for terminates in (False, True, False):
            learner.collect()
            ppo.rollout.terminated[5, 0] = terminates
            learner.learn()
            limits.append(ppo.state_dict()["own"]["max_gradient_norm"].item())
    assert limits == [0.5, 100, 100]


def test_the_papers_update_is_the_textbook_one():
    """One step on the whole rollout, against the loss written with torch's own parts."""
    task = (f"{TASKS}:Aim", "env.kwargs.offset=3", "algo.minibatch=128", "algo.epochs=1")
    with closing(make_learner(*PAPER, *task)) as learner:
        policy = only_policy(learner)
        model, rollout = policy.model, policy.rollout
        for _ in range(3):
            learner.collect()
            learner.learn()
        learner.collect()
        seen, valid = acted(rollout.observations[0]), acted(rollout.valid)
        values = model.value_head(model.critic.layers(seen.float()))[
            valid, 0
        ]  # of raw observations
        errors = rollout.advantages(rollout.values, torch.tensor([0.99]), 0.95)[valid, 0]
        entropy = torch.distributions.Normal(0, model.log_sd.exp()).entropy().sum()
        torch.testing.assert_close(values, acted(rollout.values)[valid, 0])  # in raw reward
        expected = {"value_loss": errors.square().mean().item(), "entropy": entropy.item()}
        row = learner.learn()
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert row["loss"] == pytest.approx(0.5 * row["value_loss"], rel=1e-4)
    assert (row["lr"], row["gamma"], row["novelty"]) == (3e-4, 0.99, 0)


def test_without_the_normaliser_an_image_is_divided_by_255_and_the_run_keeps_that():
    task = (f"{TASKS}:Bandit", "env.kwargs.camera=20", "steps=1", "engine=eager")
    run = train(*PAPER, *task, "algo.epochs=1")
    image = torch.full((1, 20, 20, 3), 51, dtype=torch.uint8)
    assert rlctl.load(run).model.inputs([image])[0].unique().tolist() == pytest.approx([0.2])
    with pytest.raises(UsageError, match=r"network\.normalise_observations=false"):
        train(*task, f"init_from={run}")


def test_target_kl_ends_an_update_at_the_first_minibatch_past_it():
    def kls(*overrides):
        with closing(make_learner("algo.lr=0.03", "algo.horizon=64", *overrides)) as learner:
            ppo, seen = only_policy(learner).algorithm, []
            take_steps = ppo.take_gradient_steps
            ppo.take_gradient_steps = lambda rows: (
                take_steps(rows),
                seen.append(ppo.latest_kl.item()),
            )
            learner.collect()
            return learner.learn()["loss"], seen

    _, (*within, last) = kls("algo.target_kl=0.002")
    assert max(within) <= 0.003 < last and len(within) < 39
    loss, every_step = kls("algo.target_kl=100")
    assert len(every_step) == 40 and loss == kls()[0]


def time_limit(*batches):
    """Each episode is its length, which is negative if it ended by itself."""
    window = EpisodeWindow()
    for batch in batches:
        window.add([[Episode(0, 0, 0.0, abs(length), length < 0) for length in batch]])
    return window.time_limit


def test_a_time_limit_takes_several_episodes_to_show_and_then_only_rises():
    assert time_limit([25]) is None
    assert time_limit([25, 9, 14, 30, 21, 17]) is None  # as when a robot leaves its arena
    assert time_limit([25] * 4 + [-9] * 5) is None
    assert time_limit([25, 25, -9], [25, 24]) == 25
    assert time_limit([25] * 4, [20] * 40) == 25
    assert time_limit([25] * 4, [60]) == 60  # so the others were cut for another reason


def test_outliers_count_in_full_when_their_rule_is_off():
    with closing(make_learner("algo.clip_outliers=false", "engine=eager", "algo.epochs=1")) as run:
        run.collect()
        reward = only_policy(run).rollout.reward
        reward[5, 0] = 1e6
        run.learn()
    assert reward.max() == 1e6


def test_the_sd_has_no_ceiling_when_that_rule_is_off():
    task = (f"{TASKS}:Aim", "steps=4000", "algo.horizon=32", "algo.entropy=10")
    assert metrics(train(*task, "algo.max_sd=null"))[-1]["entropy"] > 1.25  # an sd of 0.8 gives 1.2
