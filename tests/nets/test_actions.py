import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from rlctl.envs.spaces import action_at, describe
from rlctl.nets.actions import ActionCodec
from rlctl.nets.distributions import Action

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
REALS = st.sampled_from([np.float16, np.float32, np.float64])
WHOLES = st.sampled_from([np.int8, np.uint8, np.int32, np.uint16, np.int64])
REAL_BOUNDS = st.sampled_from([(-0.1, 0.3), (2, 2), (-np.inf, np.inf), (5, np.inf), (-np.inf, -1)])
LEAVES = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(MultiBinary, st.sampled_from([1, 3, [2, 2]])),
    st.just(MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]])),
    st.builds(lambda bounds, *rest: Box(*bounds, *rest), REAL_BOUNDS, SHAPES, REALS),
    st.builds(Box, st.integers(0, 3), st.integers(3, 127), SHAPES, WHOLES),
    st.builds(
        Box, st.just(-np.inf), st.just(np.inf), SHAPES, st.sampled_from([np.int32, np.int64])
    ),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


def codec_for(space):
    return ActionCodec(describe(Discrete(2), space, 1, []).actions)


def decoded(space, *continuous_size):
    action = Action(
        torch.tensor(continuous_size)[:, None],
        torch.zeros(len(continuous_size), 0, dtype=torch.int64),
    )
    return codec_for(space).decode(action)[0].flatten().tolist()


@settings(max_examples=100)
@given(SPACES, st.sampled_from([0.5, 3, 1e4]))
def test_every_action_is_in_its_space_and_survives_a_round_trip(space, spread):
    spaces, generator = describe(Discrete(2), space, 1, []), np.random.default_rng(0)
    codec = ActionCodec(spaces.actions)
    real = generator.uniform(-spread, spread, (8, spaces.continuous_size)).astype(np.float32)
    choice = (generator.random((8, len(spaces.branches))) * spaces.branches).astype(np.int64)
    values = codec.decode(Action(torch.from_numpy(real), torch.from_numpy(choice)))
    for row in range(8):
        assert space.contains(action_at(spaces.actions, [v.numpy() for v in values], row))
    for again, value in zip(codec.decode(codec.encode(values)), values, strict=True):
        np.testing.assert_allclose(again, value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(10, 14), [10, 10, 12, 13, 14]),
        (Box(-np.inf, np.inf), [-3, -1, 0, 0.5, 3]),
        (Box(np.finfo("f").min, np.finfo("f").max), [-3, -1, 0, 0.5, 3]),
        (Box(5, np.inf), [5, 5, 6, 6.5, 9]),
    ],
)
def test_minus_one_and_one_are_the_bounds_where_there_are_two(space, expected):
    assert decoded(space, -3.0, -1.0, 0.0, 0.5, 3.0) == expected


def test_each_whole_number_has_an_equal_share():
    numbers = decoded(Box(0, 3, dtype=np.int32), *np.linspace(-0.99, 0.99, 100, dtype="f"))
    assert np.bincount(numbers).tolist() == [25] * 4
