"""Units, outliers, image sizes and action bounds must not decide whether a task is learnt."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rlctl
from tests.cli.commands import rlctl as command
from tests.deploy.exported import open_export
from tests.envs.shortcuts import EVALUATED, awkward, learnt, quick
from tests.support import Notices, metrics, train

BEST = 6
PICTURES = ("algo.lr=1e-3", "eval.episodes=30")


@pytest.mark.parametrize("side", [24, 27])
def test_the_last_row_and_column_of_a_picture_are_seen(side):
    assert learnt(awkward("Corner", side=side), *PICTURES, steps=2000) == BEST


@pytest.mark.parametrize(("low", "axis"), [(0, 2), ("-inf", 2), ("-inf", 1)])
def test_channels_and_columns_in_unlike_units_each_count(low, axis):
    assert learnt(awkward("Ledger", low=low, axis=axis), *PICTURES, steps=2000) > 0.95 * BEST


@settings(max_examples=12)
@given(
    dtype=st.sampled_from(["float32", "float64", "int64"]),
    exponent=st.integers(-15, 15),
    offset=st.floats(-1, 1),
    glitch=st.sampled_from([None, 1e3, -1e6, 1e9]),
)
@example(dtype="float64", exponent=0, offset=1.0, glitch=None)
@example(dtype="int64", exponent=0, offset=1.0, glitch=None)
@example(dtype="float32", exponent=-12, offset=0.0, glitch=None)
@example(dtype="float32", exponent=0, offset=0.0, glitch=1e6)
def test_shifts_scales_and_rare_outliers_do_not_change_what_is_learnt(
    dtype, exponent, offset, glitch
):
    """The offset goes up to what the dtype can still resolve, and a glitch is in steps of scale."""
    scale = 10.0 ** (abs(exponent) % 4 if dtype == "int64" else exponent)
    offset = round(offset * (1e5 if dtype == "float32" else 1e12)) * scale
    wild = "null" if glitch is None else offset + glitch * scale
    run = quick(awkward("Scaled", offset=offset, scale=scale, dtype=dtype, glitch=wild), steps=2500)
    assert rlctl.evaluate(run, 30, overrides={"env.kwargs.glitch": None}).mean_return == BEST


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_an_export_centres_wide_numbers_before_it_rounds_them(kind):
    run = quick(awkward("Scaled", offset=1e12, dtype="int64"), steps=2500)
    assert command("export", run, "--format", kind).status == 0
    _, act = open_export(run / f"policy.{kind}")
    assert act({"obs": 10**12 + np.eye(3, dtype=np.int64)})["action"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("wild", [{"reading": 65535}, {"reading": -3e38}, {"reward": -1e9}])
def test_one_wild_number_leaves_a_trained_policy_as_good(wild, tmp_path):
    notices = Notices()
    run = quick(awkward("Jolted", **wild), *EVALUATED, steps=4000, display=notices)
    assert (tmp_path / "struck").exists()
    rows = metrics(run)
    assert rows[-1]["eval_return"] == BEST and rows[-1]["episode_return"] > 5.5
    assert rlctl.load(run).value(np.float32([1, 0, 0])) == pytest.approx(3.5, abs=1.5)
    if "reward" in wild:
        assert min(row["episode_return"] for row in rows) < -1e6  # what is reported stays raw
        assert ["a reward of -1e+09" in message for message in notices.messages] == [True]


def test_huge_rewards_that_keep_coming_count_in_full():
    run = quick(awkward("Jackpot"), *EVALUATED, "env.num_envs=2", "algo.horizon=16", steps=2500)
    assert metrics(run)[-1]["eval_return"] > 0.9e6
    assert rlctl.load(run).value(np.float32([1, 0, 0])) > 0.5e6


def test_an_input_that_never_varied_has_no_sway():
    policy = rlctl.load(quick(awkward("Dial"), steps=2500))
    for colour, shown in enumerate(np.eye(3)):
        usual = policy.value([*shown, 0.3, -0.3])
        for setting in (0.301, -5):
            assert policy.act([*shown, setting, -setting]) == colour
            assert policy.value([*shown, setting, -setting]) == usual


@pytest.mark.parametrize(("top", "dtype"), [(2e9, "float64"), (1e20, "float32"), (1e12, "int64")])
def test_an_action_is_scaled_to_wide_bounds(top, dtype):
    usual = learnt(awkward("Throttle", top=1, dtype="float32"), steps=2500)
    wide = learnt(awkward("Throttle", top=top, dtype=dtype), steps=2500)
    assert wide == pytest.approx(usual, rel=1e-3) and usual > 0.9 * BEST  # untrained gives 0.7


def test_a_network_too_large_to_train_is_refused_before_it_takes_memory(monkeypatch):
    monkeypatch.setattr("rlctl.machine.ram", lambda: 2**28)
    for size in ("network.hidden=[2048,2048]", "network.memory=1024"):
        with pytest.raises(rlctl.errors.UsageError, match=r"would take .* Lower network\.hidden"):
            train(size, "steps=1", "env.num_envs=1", "algo.horizon=1", "algo.epochs=1")
