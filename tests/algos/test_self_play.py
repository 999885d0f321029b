"""The two pulls that keep self-play from going in circles, and the other defaults for games."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlctl
from rlctl.nets.names import acting_tensors
from tests.envs.shortcuts import game
from tests.support import TESTS, make_learner, only_policy, resume, train
from tests.training.tiny import differences, stopped

PENNIES = (f"env={TESTS}/algos/tasks.py:Pennies", "env.competitive=true", "env.num_envs=128")


def swing(*overrides):
    """How far the first player strays from the equilibrium, late in a run at a constant rate."""
    constant = ("algo.schedule.lr.final=1", "algo.horizon=16", "algo.minibatch=256", "steps=1e6")
    with closing(make_learner(*PENNIES, *constant, *overrides)) as learner:
        model, shares = only_policy(learner).model, []
        for _ in range(160):
            learner.collect()
            learner.learn()
            with torch.no_grad():
                policy, _ = model.policy([torch.zeros(1, 1)], None, None)
            shares.append(float(policy.log_probabilities[0][0, 0, 0].exp()))
    return np.abs(np.array(shares[100:]) - 1 / 3).max()


def test_self_play_stays_near_a_mixed_equilibrium_and_without_the_pulls_it_circles():
    assert swing() < 0.25 and swing("algo.reference_pull=0", "algo.uniform_pull=0") > 0.5


def test_the_reference_starts_as_the_policy_and_follows_it_slowly():
    with closing(make_learner(*game("Nim"), "algo.reference_rate=0.25", "engine=eager")) as learner:
        policy = only_policy(learner)
        average = policy.algorithm.reference.averages["actor/layer1/weight"]
        weight = acting_tensors(policy.model)["actor/layer1/weight"]
        first = weight.detach().clone()
        for _ in range(2):
            before = weight.detach().clone()
            learner.collect()
            learner.learn()
        assert not torch.equal(before, first)
        torch.testing.assert_close(average, 0.75 * first + 0.25 * before)
        assert not any(
            name.startswith(("critic", "obs")) for name in policy.algorithm.reference.averages
        )


def test_a_board_game_gets_convolutions_agrees_with_eager_torch_and_resumes_exactly():
    overrides = ("env=classic/connect_four_v3", "env.num_envs=2", "algo.horizon=16", "steps=160")
    overrides += ("env.workers=0",)
    whole = train(*overrides, "engine=check")
    assert rlctl.load(whole).model.design.inputs["observation"].encoder == "board"
    assert not differences(train(*overrides), resume(stopped(*overrides)))


@pytest.mark.parametrize(
    ("overrides", "pulls", "epochs"),
    [
        (game("Nim"), (0.3, 0.3), 2),
        (("env=shimmy:OpenSpielCompatibilityV0", "env.kwargs.game_name=kuhn_poker"), (0.3, 0.1), 2),
        (game("Payments", kind="zero-sum"), (0.3, 0), 10),
        ((), (0, 0), 10),
    ],
)
def test_each_pull_is_on_only_where_it_is_needed(overrides, pulls, epochs):
    with closing(make_learner(*overrides, "engine=eager")) as learner:
        settings = next(iter(learner.policies.values())).algorithm.settings
    assert (settings.reference_pull, settings.uniform_pull, settings.epochs) == (*pulls, epochs)
