"""Observation statistics, against NumPy's and on batches with outliers."""

import numpy as np
import pytest
import torch

from rlctl.nets.normalisers import ObservationScale
from rlctl.nets.settings import Scaling
from rlctl.training.rewards import RewardLimiter


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def take_in(scale, x, valid=None):
    valid = torch.ones(len(x), dtype=torch.bool) if valid is None else valid
    scale.find_suspects(x, valid)
    if scale.suspect.any():
        scale.bound_outliers(x, valid)
    scale.update(x, valid)


def scale_of(*batches):
    size = batches[0].shape[1]
    scale = ObservationScale(size, Scaling("float64", size, limit=10, floor=0, least_sd=0.2))
    for batch in batches:
        take_in(scale, batch)
    return scale


def test_statistics_equal_those_of_all_valid_rows():
    x, valid = 1000 + 0.01 * torch.randn(900, 2), torch.rand(900) < 0.8
    x[~valid] = -5e6
    scale = scale_of(x[:100][valid[:100]])
    for rows in torch.arange(100, 900).split(300):
        take_in(scale, x[rows], valid[rows])
    np.testing.assert_allclose(scale.mean, x[valid].double().mean(0))
    np.testing.assert_allclose(scale.variance, x[valid].double().var(0, correction=0))


@pytest.mark.parametrize("rows", [80, 2048])
@pytest.mark.parametrize("struck", [[0], [7], range(10)], ids=["first", "later", "every batch"])
def test_outliers_of_any_size_change_almost_nothing(rows, struck):
    batches = torch.randn(10, rows, 1)
    clean = scale_of(*batches)
    for number in struck:
        batches[number, 5:8, 0] = torch.tensor([60, -65535, 3e38])
    spoilt = scale_of(*batches)
    assert spoilt.sd().item() == pytest.approx(clean.sd().item(), rel=0.15)
    assert spoilt.mean.item() == pytest.approx(clean.mean.item(), abs=0.1)


@pytest.mark.parametrize("reading", [65535, -999])
@pytest.mark.parametrize("length", [40, 1000])
def test_a_stuck_sensor_leaves_the_scale_at_the_same_order(reading, length):
    batches = torch.randn(4, 2048, 1)
    batches[2, :length] = reading
    assert 0.9 < scale_of(*batches).sd().item() < 3  # counted in full, it would be 69 to 21,000


@pytest.mark.parametrize("share", [1, 0.05])
def test_real_drift_is_followed_at_once(share):
    before, after = torch.randn(2, 2048, 1)
    after[: int(share * 2048)] += 1e4
    everything = torch.cat([before, after]).double()
    assert scale_of(before, after).sd().item() == pytest.approx(everything.std(correction=0).item())


def test_a_constant_gives_zeros_and_a_rare_flag_is_heard():
    batch = torch.tensor([0.1, 0.0], dtype=torch.float64).repeat(2047, 1)
    batch[100, 1] = 1e-3
    outputs = scale_of(batch, batch)(torch.tensor([[0.2, 0], [-7, 1e-3]], dtype=torch.float64))
    assert outputs.flatten().tolist() == pytest.approx([0, 0, 0, 5])


def test_a_glitch_does_not_drown_a_number_that_only_later_begins_to_vary():
    still = torch.zeros(2048, 1)
    still[9] = 65535
    assert scale_of(still, torch.randn(2048, 1)).sd().item() == pytest.approx(0.5**0.5, rel=0.05)


def limited(limiter, *rewards):
    """What becomes of these rewards, in a rollout whose others are 0."""
    rollout = torch.zeros(2048, 1)
    rollout[: len(rewards), 0] = torch.tensor(rewards)
    limiter.limit(rollout)
    return rollout[: len(rewards), 0].tolist()


def test_only_a_reward_far_past_all_others_is_limited_and_only_while_it_is_rare():
    limiter = RewardLimiter(streams=1)
    assert limited(limiter, 2.0, -1e9, 1.0) == [2, -200, 1]
    assert limited(limiter, 1e4) == [1e4]
    assert [limited(limiter, 2.0**40) for _ in range(4)] == [[1e6], [1e6], [2**40], [2**40]]


def test_a_first_sparse_reward_and_a_new_common_scale_count_in_full():
    limiter = RewardLimiter(streams=1)
    assert [limited(limiter, reward) for reward in (0.0, 1e3)] == [[0], [1e3]]
    assert limited(limiter, *[2.0**40] * 100) == [2**40] * 100
