"""A policy that needs chance is evaluated, loaded and exported with it."""

import json

import numpy as np
import pytest

import rlctl
from rlctl.errors import RlctlError
from tests.cli.commands import rlctl as command
from tests.deploy.exported import open_export
from tests.deploy.runs import EVERYTHING
from tests.envs.shortcuts import EVALUATED, QUICK, awkward, quick
from tests.support import metrics, resume

FOG = (*awkward("Fog"), *QUICK, "steps=2000", "eval.every=1000", "eval.episodes=10")
STUCK = -50


def evaluated(run, *flags):
    return json.loads(command("eval", run, "--json", "--trust", *flags).out)


def test_evaluation_finds_that_it_must_sample_and_everything_follows(trained):
    run = trained(FOG)
    row = metrics(run)[-1]
    assert row["eval_return"] > -8 and row["eval_sampled"] == 1
    repeated = evaluated(run, "--episodes", 10, "--seed", 1_000_000)
    assert (repeated["mode"], repeated["mean_return"]) == ("sample", row["eval_return"])
    assert evaluated(run, "--greedy")["mean_return"] == STUCK
    policy = rlctl.load(run)
    assert {policy.act(0) for _ in range(100)} == {0, 1}
    assert len({policy.act(0, sample=False) for _ in range(100)}) == 1


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_an_export_samples_unless_it_is_told_not_to(trained, kind, tmp_path):
    run, file, blank = trained(FOG), tmp_path / f"policy.{kind}", {"obs": np.zeros(4000, np.int64)}
    assert "the sampling policy" in command("export", run, "-o", file).out
    description, act = open_export(file)
    assert description["mode"] == "sample"
    chance = np.exp(rlctl.load(run).log_prob(0, 1))
    assert act(blank)["action"].mean() == pytest.approx(chance, abs=0.05)
    assert not np.array_equal(act(blank)["action"], act(blank)["action"])
    assert command("export", run, "-o", file, "--greedy").status == 0
    assert np.ptp(open_export(file)[1](blank)["action"]) == 0


def test_a_sampling_export_takes_masks_memory_and_mixed_actions(trained, tmp_path):
    ended = command("export", trained(EVERYTHING), "--sample", "-o", tmp_path / "policy.onnx")
    assert ended.status == 0, ended.err


def test_the_self_check_notices_a_file_that_does_not_sample(trained):
    from rlctl.deploy.export_check import check_export
    from rlctl.deploy.exported import ExportedPolicy

    sampling = ExportedPolicy(rlctl.load(trained(FOG)).model, samples=True)
    with pytest.raises(RlctlError, match="exported action differs"):
        check_export(sampling, lambda inputs: {"action": np.zeros_like(inputs["obs"])})


def test_a_policy_that_plays_as_well_greedily_stays_greedy():
    run = quick(awkward("Match"), *EVALUATED, steps=2500)
    assert metrics(run)[-1]["eval_sampled"] == 0 and evaluated(run)["mode"] == "greedy"


def test_the_mode_can_be_set():
    run = quick(FOG, "eval.mode=greedy", steps=1000)
    assert metrics(run)[-1]["eval_return"] == STUCK and evaluated(run)["mode"] == "greedy"
    resume(run, "eval.mode=sample", "eval.every=0", "steps=1500")
    assert evaluated(run)["mode"] == "sample"


def test_episodes_that_repeat_do_not_narrow_the_interval():
    run = quick(awkward("FewLevels"), steps=1)
    few, many = (evaluated(run, "--episodes", count) for count in (20, 500))
    assert set(many["returns"]) == {0, 6, 12}
    assert np.ptp(many["ci95"]) == pytest.approx(np.ptp(few["ci95"]), rel=0.25)
    assert many["distinct"] == 3 and "of which 3 differ" in command("eval", run).out


def test_different_episodes_with_equal_returns_all_count():
    result = rlctl.evaluate(quick(awkward("Match"), steps=1), 40)
    assert len(set(result.returns)) <= 7 and result.distinct > 35
