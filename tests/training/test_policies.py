"""Several policies in one run."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import rlctl
from rlctl.envs.check.probe import probe
from rlctl.errors import UsageError
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder
from tests.cli.commands import report
from tests.cli.commands import rlctl as command
from tests.envs.shortcuts import SMALL, env_settings, game, quick
from tests.support import make_learner, metrics, resume, train
from tests.training.tiny import differences, newest, stopped

OPPOSITES = (*game("Opposites"), "engine=eager")
ALIKE = (*game("Opposites", unlike=False), "engine=eager")
TEAMS = ("env.policies.left=[left_0,left_1]", "env.policies.right=right_0")


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (OPPOSITES, {"left": ("left_0", "left_1"), "right": ("right_0",)}),
        (ALIKE, {"default": ("left_0", "right_0", "left_1")}),
        (game("Opposites", names="[al,eve,bo]"), {"al_bo": ("al", "bo"), "eve": ("eve",)}),
        (game("Opposites", names="[a0,a1,a2]"), {"a0": ("a0", "a2"), "a1": ("a1",)}),
    ],
)
def test_auto_gives_agents_with_the_same_spaces_one_policy(env, expected):
    policies = probe(env_settings(*env)).policies
    assert {spaces.policy: spaces.agent_names for spaces in policies} == expected


@pytest.mark.parametrize(
    ("env", "policies", "message"),
    [
        (ALIKE, "{a:[left_0,left_1]}", "leaves out right_0"),
        (ALIKE, "{a:[left_0,left_1],b:[right_0,left_1]}", "names left_1 twice"),
        (ALIKE, "{a:[left_0,left_1],b:rihgt_0}", "no agent rihgt_0. Did you mean right_0"),
        (ALIKE, "{a:[left_0,left_1,right_0],b:[]}", "policies.b has no agents"),
        (ALIKE, "{a/b:[left_0,left_1,right_0]}", "letters, digits"),
        (OPPOSITES, "{a:[left_0,right_0],b:left_1}", r"for right_0, obs is float32\[2\]"),
        ((), "{a:b}", "needs a PettingZoo env"),
    ],
)
def test_a_mapping_that_does_not_fit_the_agents_is_refused(env, policies, message):
    with pytest.raises(UsageError, match=message):
        train(*env, f"env.policies={policies}")


@pytest.mark.parametrize("algo", ["ppo", "ppo_cma", "actor_critic"])
def test_teams_that_look_alike_learn_opposite_things(algo):
    settings = {
        "ppo": "algo.epochs=4",
        "ppo_cma": "algo.epochs=4",
        "actor_critic": "algo.horizon=4",
    }
    overrides = (f"algo={algo}", settings[algo], "algo.lr=1e-2", "steps=3000")
    run = train(*ALIKE, *TEAMS, *SMALL, *overrides)
    left, right = (rlctl.load(run, policy=name).act([0.5]) for name in ("left", "right"))
    assert left < -0.2 and right > 0.2


def test_each_policy_has_its_own_returns_everywhere():
    typed = ("env.num_envs=8", "algo.horizon=16", "algo.lr=1e-2", "steps=700", "eval.mode=greedy")
    trained = command("train", *OPPOSITES, *typed, "checkpoint.path=run")
    assert "left return" in trained.out and "right return" in trained.out
    row = metrics(Path("run"))[-1]
    assert row["step"] == 2 * 3 * 8 * 16
    for key in ("episode_return", "eval_return"):
        left, right = row[f"policies/left/{key}"], row[f"policies/right/{key}"]
        assert right > 2 * left > 0 and row[key] == pytest.approx((2 * left + right) / 3)

    own = {"left": left, "right": right}
    evaluated = command("eval", "run", "--json", "--episodes", 10, "--seed", row["eval_seed"])
    assert json.loads(evaluated.out)["policies"] == own == report("run")[0]["policies"]
    assert "right return" in command("report", "run").out
    assert "return of right" in command("eval", "run").out


def test_a_policy_is_loaded_and_exported_by_name():
    run = quick(OPPOSITES, "network.central_critic=true", steps=1)
    with pytest.raises(UsageError, match=r"left and right. Pick one"):
        rlctl.load(run)
    assert "Did you mean right" in command("export", run, "--policy", "rihgt").err
    assert command("export", run, "--policy", "right", "--format", "pt2").status == 0
    exported, policy = torch.export.load(run / "policy-right.pt2"), rlctl.load(run, policy="right")
    assert exported.module()(torch.ones(1, 2)).item() == pytest.approx(policy.act([1, 1]).item())
    assert policy.value([1, 1], state=[0]) != policy.value([1, 1], state=[1])
    with pytest.raises(UsageError, match="one policy"):
        rlctl.evaluate(run, record="both.npz")


def test_a_run_with_several_resumes_exactly_also_with_a_worker():
    overrides = (*OPPOSITES, "env.num_envs=2", "algo.horizon=3", "network.memory=4", "steps=90")
    assert differences(resume(stopped(*overrides), "env.workers=1"), train(*overrides)) == []


def first_weights(run):
    return checkpoint.read(RunFolder(run).steps()[0]).policies


def test_init_from_goes_by_name_and_one_policy_can_start_them_all():
    shared = quick(ALIKE, steps=1)
    teams = quick(ALIKE, *TEAMS, f"init_from={shared}", steps=1)
    swapped = quick(ALIKE, *reversed(TEAMS), f"init_from={teams}", steps=1)
    for name in ("left", "right"):
        for before, after in [("default", teams), (name, swapped)]:
            origin = newest(shared if before == "default" else teams).policies[before].model
            start = first_weights(after)[name].model
            assert np.array_equal(start["actor/head/bias"], origin["actor/head/bias"])
    with pytest.raises(UsageError, match="policy default, but those in the checkpoint are left"):
        quick(ALIKE, f"init_from={teams}")


def test_a_policy_whose_agents_had_no_turn_waits_for_its_first_update():
    overrides = ("env.policies={early:[a,b],late:c}", "algo.horizon=2", "engine=eager")
    with closing(make_learner(*game("Script"), *overrides)) as learner:
        for expected in ([1, 0], [2, 1]):
            learner.collect()
            learner.learn()
            assert [policy.updates for policy in learner.policies.values()] == expected
