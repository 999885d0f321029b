"""Envs that are untidy, out of date or broken."""

import numpy as np
import pytest

from rlctl.envs.check.probe import probe
from rlctl.errors import RlctlError, UsageError
from rlctl.storage import checkpoint
from tests.envs.shortcuts import TINY, env_settings, quick, tiny
from tests.support import metrics, only_policy, same_weights


def test_reused_arrays_lists_and_odd_numbers_train_as_clean_values_do():
    clean = quick(tiny("Walk"), steps=800)
    for style in ("reused", "lists", "scalars", "arrays"):
        untidy = quick(tiny("Walk", style=style), steps=800)
        assert same_weights(clean, untidy), style
        assert metrics(clean) == metrics(untidy), style


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (tiny("OldReset"), r"old Gym API.*reset\(seed=None"),
        (tiny("OldStep"), "old Gym API.*terminated, truncated"),
        (tiny("Misshapen"), r"obs the shape \(1,\), but its observation_space says \(3,\)"),
        ((*tiny("turn_based"), "env.action_repeat=2"), "turn-based.*env.action_repeat"),
        (["env=builtins:dict"], "not a Gymnasium or PettingZoo env"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_a_remedy(env, message):
    with pytest.raises(UsageError, match=message):
        probe(env_settings(*env))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "env 0 gave reward = nan"),
        ("observation", r"env 0 gave obs\[0\] = inf"),
        ("stream", "env 0 gave bonus = nan"),
        ("pair", r"in env 0, the reward must be one number, not \[1.0, 2.0\]"),
    ],
)
def test_a_bad_number_stops_the_run_naming_env_step_and_field(fault, message, tmp_path):
    with pytest.raises(RlctlError, match=f"Faulty, at step 320: {message}"):
        quick(tiny("Faulty", fault=fault), "env.streams.bonus={}")
    saved = [checkpoint.read(file) for file in tmp_path.glob("*/checkpoints/*.ckpt")]
    assert max(each.step for each in saved) == 256
    assert all(
        np.isfinite(array).all() for each in saved for array in only_policy(each).model.values()
    )


def test_a_heuristic_that_gives_no_action_is_named():

    with pytest.raises(
        RlctlError, match=r"env\.heuristic \(shrug\) gave None, which is not an action"
    ):
        quick(tiny("Lock"), f"env.heuristic={TINY}:shrug")
