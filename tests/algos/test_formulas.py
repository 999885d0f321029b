"""Hand-worked numbers through the real functions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from rlctl.algos.actor_critic import actor_loss
from rlctl.algos.advantages import Transitions, gae, standardised
from rlctl.algos.losses import average, value_errors
from rlctl.algos.optimisers import Adam, RmsProp, minimise
from rlctl.algos.ppo import clipped_objective
from rlctl.algos.ppo_cma import mean_loss, mean_targets, variance_loss
from rlctl.algos.settings import Schedule


def advantages(reward, values, terminated, valid, gamma, lam, final_values=None, waiting=None):
    """One slot's GAE. `final_values` maps each truncated row to its last observation's value."""
    reward, values = (tensor(x, dtype=torch.float32)[:, None, None] for x in (reward, values))
    terminated, valid = (tensor(x, dtype=torch.bool)[:, None] for x in (terminated, valid))
    next_values, truncated = values[1:].clone(), torch.zeros_like(valid)
    for row, value in (final_values or {}).items():
        next_values[row], truncated[row] = value, True
    if waiting is not None:
        waiting = tensor(waiting, dtype=torch.bool)[:, None]
    steps = Transitions(reward, values[:-1], next_values, terminated, truncated, valid, waiting)
    return gae(steps, tensor([gamma]), lam).flatten().tolist()


def test_a_time_limit_takes_the_value_of_the_last_observation():
    # Rows: the step, the filler that shows its last observation, the next episode's first.
    assert advantages([1, 0], [2, 5, 100], [0, 0], [1, 0], 0.9, 0.95) == [3.5, 0]


@pytest.mark.parametrize("waiting", [None, [0] * 4])
def test_a_time_limit_with_no_filler_takes_the_final_value_and_stops_the_sum(waiting):
    # δ is 1 + 4/2 - 2 = 1, then 3 + 10/2 - 4 = 4, and in the next episode 5 + 8/2 - 100 = -91.
    result = advantages([1, 3, 5], [2, 4, 100, 8], [0] * 3, [1] * 3, 0.5, 0.5, {1: 10}, waiting)
    assert result == [1 + 4 / 4, 4, -91]


@pytest.mark.parametrize(
    ("terminated", "final_values", "first"),
    # The first turn earns 1 + 2 + 4 and is valued at 3. The second has δ = 8 + 20/2 - 6 = 12.
    [(0, None, 7 + 6 / 2 - 3 + 12 / 4), (1, None, 7 - 3), (0, {2: 10}, 7 + 10 / 2 - 3)],
    ids=["the next turn", "termination", "a time limit"],
)
def test_a_waiting_slot_adds_up_its_rewards_and_discounts_once(terminated, final_values, first):
    reward, values, waiting = [1, 2, 4, 8], [3, 100, 100, 6, 20], [0, 1, 1, 0, 0]
    ended, valid = [0, 0, terminated, 0], [1, 0, 0, 1]
    result = advantages(reward, values, ended, valid, 0.5, 0.5, final_values, waiting)
    assert result == [first, 0, 0, 12]


def test_an_action_whose_next_turn_lies_past_the_rollout_has_no_advantage():
    result = advantages([1, 2, 4], [3, 6, 9, 9], [0] * 3, [1, 1, 0], 0.5, 0.5, waiting=[0, 0, 1, 1])
    assert result == [1 + 6 / 2 - 3, 0, 0]


def test_termination_takes_no_value():
    assert advantages([1, 7], [2, 100, 0], [1, 0], [1, 1], 0.9, 0.95)[0] == -1


def test_a_reward_on_the_last_step_reaches_all_the_others():
    assert advantages([0, 0, 0, 1], [0] * 5, [0] * 4, [1] * 4, 1.0, 1.0) == [1, 1, 1, 1]


@given(st.integers(1, 70), st.integers(0, 1000))
def test_gae_equals_its_recursion(length, seed):
    generator = np.random.default_rng(seed)
    reward, values = generator.normal(size=length), generator.normal(size=length + 1)
    ended, valid = generator.random(length) < 0.1, generator.random(length) < 0.9
    expected = [0.0]
    for t in reversed(range(length)):
        ahead = 0 if ended[t] else 0.9 * (values[t + 1] + 0.8 * expected[0])
        expected.insert(0, (reward[t] + ahead - values[t]) * valid[t])
    result = advantages(reward, values, ended, valid, 0.9, 0.8)
    assert result == pytest.approx(expected[:-1], abs=1e-5)


def test_standardising_ignores_filler_and_survives_equal_advantages():
    valid = tensor([True, True, False])
    assert standardised(tensor([1e-6, 3e-6, 9]), valid, centre=True).tolist() == pytest.approx(
        [-1, 1, 0]
    )
    assert standardised(tensor([1.0, 3, 9]), valid, centre=False).tolist() == pytest.approx(
        [1, 3, 0]
    )
    assert standardised(tensor([2.0, 2, 2]), valid, centre=True).tolist() == [0, 0, 0]


def test_ppo_clips_only_the_changes_that_would_gain():
    ratio = tensor([[1.5], [0.5], [1.5], [0.5], [1.1]], requires_grad=True)
    objective = clipped_objective(ratio, tensor([2.0, 2, -2, -2, 2]), tensor(0.2))
    assert objective.tolist() == pytest.approx([2.4, 1, -3, -1.6, 2.2])
    assert torch.autograd.grad(objective.sum(), ratio)[0].flatten().tolist() == [0, 2, -2, 0, 2]


def test_ratios_per_component_are_clipped_and_then_averaged():
    assert clipped_objective(tensor([[1.5, 1]]), tensor([2.0]), tensor(0.2)) == pytest.approx(2.2)


def test_value_clipping_takes_the_worse_error():
    values, old, targets = tensor([[3.0], [-1.0]]), torch.zeros(2, 1), tensor([[4.0], [4.0]])
    assert value_errors(values, old, targets, None).tolist() == [1, 25]
    assert value_errors(values, old, targets, tensor(0.5)).tolist() == [12.25, 25]
    assert value_errors(values, old, targets, None, l1=True).tolist() == [1, 5]


def test_a_column_is_not_averaged_against_a_row():
    with pytest.raises(AssertionError):
        average(torch.ones(3, 1), torch.ones(3))


def test_the_actor_loss():
    assert actor_loss(tensor([-1.0, -2, -9]), tensor([3.0, -1, 5]), tensor([1.0, 1, 0])) == 0.5


def test_the_variance_loss():
    loss = variance_loss(tensor([[2.0, 1]]).log(), tensor([[2.0, 1]]), tensor([3.0]))
    assert loss.item() == pytest.approx(3 * (0.5 + math.log(2) + 0.5))


@pytest.mark.parametrize(
    ("negatives", "second_row"),
    # The mirror image of (1, 0) is (-1, 0), and ψ is the mean of exp(-1/2) and exp(0).
    [("mirror", 4 * (math.exp(-0.5) + 1) / 2 * 1.125), ("positive", 0), ("signed", -4 * 0.125)],
)
def test_the_mean_loss(negatives, second_row):
    action, zeros = tensor([[1.0, 0], [1.0, 0]]), torch.zeros(2, 2)
    goals, pull = mean_targets(action, zeros, zeros, tensor([2.0, -4]), negatives)
    loss = mean_loss(tensor([[0.5, 0], [0.5, 0]]), goals, pull)
    assert loss.item() == pytest.approx((2 * 0.125 + second_row) / 2)


def test_adam_with_clipping_matches_torch():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(3, 5), (7,)]]
    theirs = [torch.nn.Parameter(each.detach().clone()) for each in ours]
    adam, reference = (
        Adam(ours, max_norm=torch.tensor(0.5), lr_width=None, fan_ins={}),
        torch.optim.Adam(theirs, 0.01, eps=1e-5),
    )
    for _ in range(20):
        minimise(sum(each.sin().sum() for each in ours), [adam], tensor(0.01))
        reference.zero_grad()
        sum(each.sin().sum() for each in theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs, 0.5)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_rmsprop_divides_by_a_corrected_average():
    weight = torch.nn.Parameter(torch.zeros(1))
    rmsprop = RmsProp([weight], max_norm=None, lr_width=None, fan_ins={})
    for gradient in (2, 1):
        minimise(gradient * weight.sum(), [rmsprop], tensor(0.1))
    mean_square = (0.99 * 4 + 1) / 1.99
    assert weight.item() == pytest.approx(-0.1 - 0.1 / math.sqrt(mean_square), rel=1e-4)


def test_wide_layers_take_smaller_steps():
    weights = [torch.nn.Parameter(torch.zeros(5)) for _ in range(4)]
    fan_ins = dict(zip(weights, [16, 256, 1024], strict=False))  # the last is a bias
    adam = Adam(weights, None, lr_width=64, fan_ins=fan_ins)
    minimise(sum(each.sum() for each in weights), [adam], tensor(1.0))
    assert [-each.mean().item() for each in weights] == pytest.approx([1, 0.5, 0.25, 1], rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (Schedule("constant"), [1, 1, 1]),
        (Schedule("linear", final=0.2), [1, 0.8, 0.2]),
        (Schedule("polynomial", power=2), [1, 0.5625, 0]),
        (Schedule("cosine"), [1, (1 + math.sqrt(0.5)) / 2, 0]),
        (Schedule("linear", steps=50), [1, 0.5, 0]),
        (Schedule("linear", share=0.5, steps=80), [1, 0.5, 0]),
    ],
)
def test_schedules(schedule, factors):
    assert [schedule.factor(step, 100) for step in (0, 25, 120)] == pytest.approx(factors)


def test_weight_decay_shrinks_matrices_and_spares_biases():
    matrix, bias = torch.nn.Parameter(torch.ones(2, 2)), torch.nn.Parameter(torch.ones(2))
    adam = Adam([matrix, bias], None, lr_width=None, fan_ins={})
    adam.decay_weights(0.5)
    adam.step([torch.zeros(2, 2), torch.zeros(2)], torch.tensor(0.5))
    assert (matrix.unique().tolist(), bias.unique().tolist()) == ([0.75], [1])
