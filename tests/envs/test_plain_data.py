import random
from collections import Counter, OrderedDict, defaultdict, deque

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlctl.envs.state.plain_data import Encoder, decode

SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**130), 2**130), st.floats(), st.text(), st.binary()
)
KEYS = st.integers() | st.text() | st.tuples(st.integers(), st.booleans())
ARRAYS = st.builds(
    lambda dtype, shape: np.arange(np.prod(shape)).reshape(shape).astype(dtype),
    st.sampled_from(["bool", "int8", "float32", "U3", "datetime64[s]"]),
    st.sampled_from([(), (0,), (2, 3)]),
)
VALUES = st.recursive(
    SCALARS | ARRAYS | st.sampled_from([np.float32(0.1), np.int8(3), "\udc80"]),
    lambda inner: st.one_of(
        st.lists(inner),
        st.tuples(inner, inner),
        st.sets(KEYS, max_size=1),
        st.builds(deque, st.lists(inner), st.sampled_from([None, 2])),
        st.builds(Counter, st.lists(KEYS)),
        st.dictionaries(KEYS, inner).flatmap(
            lambda items: st.sampled_from([items, OrderedDict(items), defaultdict(list, items)])
        ),
    ),
    max_leaves=8,
)


def stored(value):
    return decode(msgspec.msgpack.decode(msgspec.msgpack.encode(Encoder(np.inf).encode(value))))


@given(VALUES)
def test_plain_values_come_back_as_they_were(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize("kind", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(kind):
    generator = kind(1)
    generator.random()
    assert stored(generator).random() == generator.random()
