import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import rlctl
from rlctl import evaluate
from rlctl.deploy.export import export
from rlctl.deploy.saved import load_model
from rlctl.envs.check.probe import probe
from rlctl.envs.spaces import action_at, describe, flat_mask
from rlctl.errors import UsageError
from rlctl.training.summary import summarise
from tests.envs.shortcuts import EVALUATED, SMALL, env_settings, learnt, quick, tiny
from tests.envs.tiny import SPACES, Echo
from tests.support import make_learner, metrics, resume, same_weights, train


def exported_actions(run, observations):
    """What a .pt2 export does for each observation, in the env's own space."""
    model, checkpoint = load_model(run, False, False)
    export(model, checkpoint, run / "policy.pt2", "pt2")
    inputs = [
        torch.from_numpy(np.array([leaf.pick(each) for each in observations], leaf.dtype))
        for leaf in model.spaces.observations
    ]
    outputs = torch.export.load(run / "policy.pt2").module()(*inputs)
    arrays = [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
    return [action_at(model.spaces.actions, arrays, row) for row in range(len(observations))]


@pytest.mark.parametrize("space", SPACES)
def test_each_space_is_learnt_as_observation_and_action_and_exported(space):
    env = Echo(space)  # which also asserts that each action of training is in its space
    run = quick(tiny("Echo", space=space), *EVALUATED, steps=5000)
    assert metrics(run)[-1]["eval_return"] > 0.8
    actions = exported_actions(run, env.values)
    for env.bit, action in enumerate(actions):
        assert env.action_space.contains(action)
        assert env.mark(action) > 0.7


@pytest.mark.parametrize("env", [("env=Blackjack-v1",), tiny("Echo", space="nested")])
def test_nested_spaces_resume_exactly_and_evaluate(env):
    scheduled = "lr", "entropy", "min_sd", "max_sd", "noise_correlation"
    steady = [f"algo.schedule.{name}.shape=constant" for name in scheduled]
    whole, half = (quick(env, *steady, steps=steps) for steps in (1024, 512))
    assert same_weights(whole, resume(half, "steps=1024"))
    assert evaluate(whole, 5).returns == evaluate(half, 5).returns


def test_blackjack_is_exported():
    run, hands = quick(["env=Blackjack-v1"], steps=2000), [(20, 5, 0), (6, 10, 0)]
    assert exported_actions(run, hands) == [rlctl.load(run).act(hand) for hand in hands]


@pytest.mark.parametrize("space", ["infinite", "one_sided"])
def test_an_algorithm_that_needs_bounds_says_so_at_the_start(space):
    with pytest.raises(UsageError, match="bound"):
        make_learner(*tiny("Echo", space=space), "algo=ppo_cma")


@pytest.mark.parametrize("env", [tiny("Worded"), ("env=minigrid:MiniGrid-DoorKey-5x5-v0",)])
def test_text_is_left_out_with_a_notice(env, tmp_path):
    assert summarise(make_learner(*env, *SMALL), tmp_path)["left out"] == "mission"


def test_a_graph_is_refused_with_the_key_that_drops_it():
    env = tiny("Worded", graph=True)
    with pytest.raises(UsageError, match=r"mission is a Graph.*env.drop=\[mission\]"):
        train(*env)
    assert learnt(env, "env.drop=[mission]", steps=2000) == 1


def test_a_misspelt_drop_gets_the_nearest_entry():
    with pytest.raises(UsageError, match="Did you mean mission"):
        probe(env_settings(*tiny("Worded"), "env.drop=[mision]"))


def test_dropping_a_dict_drops_all_that_is_in_it():
    spaces = describe(SPACES["nested"][0], Discrete(2), 1, ["arm"])
    assert [leaf.key for leaf in spaces.observations] == ["mode.0"]


@pytest.mark.parametrize("action", [gym.spaces.Text(3), Discrete(10**6), Dict()])
def test_an_action_space_that_cannot_be_used_is_refused(action):
    with pytest.raises(UsageError, match="action"):
        describe(Discrete(2), action, 1, [])


@pytest.mark.parametrize(
    "mask",
    [
        np.array([1, 0, 0, 1, 1, 1, 1]),
        [True, False, False, True, True, True, True],
        (np.int8([1, 0]), np.int8([0, 1, 1]), np.int8([1, 1])),
        (None, {"gears": ([1, 0], [0, 1, 1]), "horn": None}),
    ],
)
def test_a_mask_may_be_flat_per_branch_or_nested_like_the_action(mask):
    action = Tuple([Box(0, 1), Dict(gears=MultiDiscrete([2, 3]), horn=Discrete(2))])
    leaves = describe(Discrete(2), action, 1, []).actions
    assert flat_mask(mask, leaves).tolist() == [1, 0, 0, 1, 1, 1, 1]
