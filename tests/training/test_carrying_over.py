"""What a run keeps of the weights, statistics and scores that it starts from or ends with."""

import errno
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rlctl
from rlctl.errors import RlctlError
from rlctl.storage.status import read_status
from tests.cli.commands import rlctl as command
from tests.support import make_learner, metrics, only_policy, resume, train, weights
from tests.training.tiny import SMALL, WALK, contents, stopped

PENDULUM = (*SMALL, "env=Pendulum-v1", "engine=eager")


def test_the_sd_of_loaded_weights_is_not_raised_to_the_floor():
    source = train(*PENDULUM, "algo.start_sd=0.05")
    run = train(*PENDULUM, f"init_from={source}")
    assert np.exp(weights(run)["log_sd"]) < 0.06


def test_a_jump_of_the_sd_is_not_counted_as_a_large_update():
    source = train(*PENDULUM, "algo.start_sd=0.05")
    run = train(*PENDULUM, f"init_from={source}", "algo.start_sd=0.4")
    first, second = metrics(run)[:2]
    assert first["kl"] < 0.1 and second["entropy"] > first["entropy"] + 1


def test_loaded_weights_are_not_pretrained():
    settings = (*PENDULUM, "algo=ppo_cma", "algo.pretrain_steps=20")
    source = train(*settings)
    assert "mean_loss" not in metrics(source)[0]
    assert "mean_loss" in metrics(train(*settings, f"init_from={source}"))[0]


def test_a_checkpoint_that_cannot_be_read_just_now_is_not_set_aside(monkeypatch):
    run, opened = stopped(*WALK, "checkpoint.every=1"), Path.open
    before = contents(run)

    def fail_on_checkpoints(path, *arguments, **options):
        if path.suffix == ".ckpt":
            raise OSError(errno.ESTALE, "Stale file handle")
        return opened(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fail_on_checkpoints)
        with pytest.raises(RlctlError, match=r"Cannot read .*: Stale file handle"):
            resume(run)
    assert contents(run) == before


def test_a_report_has_the_final_evaluation_of_a_run_that_a_callback_ended(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = rlctl.train("CartPole-v1", path="~/run", callback=lambda _: True, progress=False)
    assert read_status(run.path).score == run.score == run.last_row["eval_return"]
    assert rlctl.load("~/run").act(np.zeros(4)) in (0, 1)


def test_a_report_names_a_run_that_it_leaves_out_for_its_seed():
    for name in ("a", "b"):
        train(*WALK, f"checkpoint.path={name}")
    assert "the same settings and seed: a" in command("report", "a", "b").out


def test_while_the_actor_of_a_shared_body_waits_the_value_head_learns():
    with closing(make_learner(*PENDULUM, "network.shared=true")) as learner:
        policy = only_policy(learner)
        before = policy.model.actor.layers[0].weight.clone()
        learner.collect()
        policy.algorithm.slow_actor(0)
        learner.learn()
    assert policy.model.actor.layers[0].weight.equal(before)
    assert policy.model.value_head.weight.any() and not policy.model.policy_head.weight.any()
