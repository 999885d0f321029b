import math

import numpy as np
import pytest
import torch

import rlctl
from rlctl import evaluate
from rlctl.deploy.export import export
from rlctl.deploy.saved import load_model
from rlctl.errors import RlctlError
from rlctl.storage import checkpoint
from rlctl.storage.folder import find_checkpoint
from tests.envs.shortcuts import EVALUATED, learnt, quick, tiny
from tests.support import metrics, only_policy, resume


@pytest.mark.parametrize("by", ["info", "observation", "method"])
def test_each_convention_is_honoured_in_training_and_evaluation(by):
    last = metrics(quick(tiny("Needle", by=by), *EVALUATED, steps=500))[-1]
    assert last["episode_return"] == last["eval_return"] == 1


def test_without_its_mask_the_same_env_is_not_solved():
    assert learnt(tiny("Needle", by="nothing"), steps=2000) < 0.3


def test_illegal_actions_with_far_higher_logits_are_never_taken(tmp_path):
    run = quick(tiny("Needle", actions=3000, moving=False), "env.num_envs=2", steps=128)
    file, saved = find_checkpoint(run, False, print)
    only_policy(saved).model["actor/head/bias"] = np.float32([0] * 3 + [1e4] * 2997)
    checkpoint.write(file, saved)

    for options in ({}, {"sample": True}, {"video": tmp_path / "needle.gif"}):
        assert evaluate(run, 8, **options).returns == [1] * 8
    mask = np.arange(3000) < 3
    assert rlctl.load(run).act([0], mask=mask, sample=True) < 3
    export(*load_model(run, False, False), tmp_path / "policy.pt2", "pt2")
    exported = torch.export.load(tmp_path / "policy.pt2").module()
    assert exported(torch.zeros(1, 1), torch.from_numpy(mask[None])) < 3
    last = metrics(resume(run, "steps=256"))[-1]
    assert last["episode_return"] == 1
    assert 0 < last["entropy"] <= math.log(3) + 1e-5


def test_no_legal_action_is_an_error_that_names_env_and_step():
    with pytest.raises(RlctlError, match=r"Cornered, at step 16: .*forbids every action"):
        quick(tiny("Cornered", at=2))


@pytest.mark.parametrize("truncate", [False, True])
def test_no_legal_action_is_accepted_on_the_last_observation(truncate):
    assert learnt(tiny("Cornered", at=3, truncate=truncate), steps=3000) == 1
