"""Over generated spaces: every action is legal, and an export gives the policy's."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rlctl.config.compose import compose
from rlctl.deploy.export import export
from rlctl.deploy.policy import Policy
from rlctl.envs.spaces import action_at, describe
from rlctl.nets.model import Model
from rlctl.nets.readings import choose_readings
from rlctl.nets.settings import Heads
from rlctl.training.settings import resolve
from tests.deploy.exported import open_export
from tests.nets.test_normalisers import take_in

FLOATS = ["float16", "float32", "float64"]
WHOLES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
BATCH = 7

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from(FLOATS * 2 + WHOLES))
    if dtype in FLOATS:
        bounds = [(-1, 1), (0.1, 0.3), (999, 1001), (0, np.inf), (-np.inf, 5), (-np.inf, np.inf)]
    else:
        bounds = [(0, 1)] if dtype == "bool" else [(0, 1), (3, 3), (2, 127)]
        bounds += [(-128, 5)] * dtype.startswith("int")
    shape = draw(shapes)
    return gym.Box(*(np.full(shape, b, dtype) for b in draw(st.sampled_from(bounds))), dtype=dtype)


def multi_discrete(shape, start, dtype):
    counts = np.arange(np.prod(shape)).reshape(shape) % 3 + 2
    return gym.MultiDiscrete(counts, dtype, start=np.full(shape, start))


def nested(leaves):
    def level(parts):
        lists = st.lists(parts, min_size=1, max_size=3)
        named = lists.map(lambda each: gym.Dict(list(zip(["z", "a b", "é"], each, strict=False))))
        return lists.map(gym.Tuple) | named

    return st.recursive(leaves, level, max_leaves=4)


starts, sides = st.integers(-2, 2), shapes.filter(len)
leaves = st.one_of(
    boxes(),
    st.builds(gym.Discrete, st.integers(1, 5), start=starts),
    st.builds(multi_discrete, sides, starts, st.sampled_from(["int64", "int8"])),
    st.builds(gym.MultiBinary, sides),
)
images = st.builds(
    lambda shape, dtype: gym.Box(0, 255 if dtype == "uint8" else 1, shape, dtype),
    st.sampled_from([(20, 24, 3), (2, 20, 20), (32, 32)]),
    st.sampled_from(["uint8", "bool", *FLOATS]),
)
cases = st.fixed_dictionaries(
    {
        "observation": nested(leaves | images),
        "action": nested(leaves),
        "masked": st.booleans(),
        "memory": st.sampled_from([0, 3]),
        "stack": st.sampled_from([1, 2]),
    }
)
ODD_DTYPES = {
    "observation": gym.Tuple(
        [gym.Box(0, 1, (2,), dtype) for dtype in FLOATS + WHOLES]
        + [gym.Box(0, 1, (20, 20, 1), np.float64), multi_discrete((2, 2), -1, "int8")]
    ),
    "action": gym.Tuple(
        [gym.Box(0, 1 if dtype == "bool" else 9, (2,), dtype) for dtype in FLOATS + WHOLES]
        + [gym.MultiBinary(2), multi_discrete((2, 2), -1, "int8")]
    ),
    "masked": True,
    "memory": 3,
    "stack": 1,
}


def examples(count):
    """Not shrunk, since each costs an export."""
    phases = [Phase.explicit, Phase.generate]
    return settings(max_examples=count, phases=phases, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def run_settings():
    return resolve(compose("network.hidden=[8]", "engine=eager"))


def as_checkpoint(config):
    policies = {"default": SimpleNamespace(resolved={})}
    return SimpleNamespace(
        config=config, policies=policies, step=0, mode="greedy", mode_for=lambda _: "greedy"
    )


def make_policy(run_settings, case, engine):
    """With random weights, large enough to reach the bounds, and statistics from samples."""
    case["observation"].seed(0)
    torch.manual_seed(0)
    spaces = describe(case["observation"], case["action"], case["stack"], ())
    spaces = replace(spaces, mask="info" if case["masked"] and spaces.branches else None)
    network = replace(run_settings.network, memory=case["memory"])
    model = Model(
        spaces, network, Heads((1.0,), hidden=[8], inputs=choose_readings(spaces, network))
    ).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(std=0.1 if parameter.numel() > 1000 else 0.5)
    stacks = [[case["observation"].sample() for _ in range(spaces.stack)] for _ in range(BATCH)]
    feed = {
        leaf.name("obs"): np.array(
            [[leaf.pick(each) for each in stack] for stack in stacks], leaf.dtype
        ).reshape(BATCH, *leaf.shape)
        for leaf in spaces.observations
    }
    seen = [torch.from_numpy(array.astype(float).repeat(9, 0)) for array in feed.values()]
    for scale, rows, valid in model.inputs.samples(seen, torch.ones(9 * BATCH, dtype=torch.bool)):
        take_in(scale, rows, valid)
    if spaces.mask:
        random = np.random.default_rng(0)
        draws = [random.random((BATCH, choices)) for choices in spaces.branches]
        feed["action_mask"] = np.hstack([d >= np.median(d, 1, keepdims=True) for d in draws])
    return Policy(model, as_checkpoint(run_settings.as_data() | {"engine": engine})), feed


def actions_of(policy, feed, sample=False):
    """One episode's first action for each row."""
    leaves = policy.model.spaces.observations
    for row in range(BATCH):
        observation = action_at(leaves, [feed[leaf.name("obs")] for leaf in leaves], row)
        policy.reset(seed=row)
        yield policy.act(observation, feed.get("action_mask", [None] * BATCH)[row], sample)


def assert_legal(space, spaces, feed, actions):
    for row, action in enumerate(actions):
        assert space.contains(action)
        if spaces.mask:
            parts = [np.ravel(e.pick(action)) - e.low for e in spaces.actions if e.discrete]
            offsets = np.cumsum([0, *spaces.branches[:-1]])
            assert feed["action_mask"][row, offsets + np.concatenate(parts).astype(int)].all()


def assert_export_agrees(run_settings, case, kind):
    policy, feed = make_policy(run_settings, case, "eager")
    spaces, file = policy.model.spaces, Path(tempfile.mkdtemp(dir="."), f"policy.{kind}")
    export(policy.model, as_checkpoint(policy.config), file, kind)
    if case["memory"]:
        feed["memory"] = np.zeros((BATCH, 2 * case["memory"]), np.float32)
    outputs = open_export(file)[1](feed)
    arrays = [outputs[leaf.name("action")] for leaf in spaces.actions]
    rows = [action_at(spaces.actions, arrays, row) for row in range(BATCH)]
    assert_legal(case["action"], spaces, feed, rows)
    expected = list(actions_of(policy, feed))
    for leaf, array in zip(spaces.actions, arrays, strict=True):
        last_digit = np.finfo(array.dtype).eps if array.dtype.kind == "f" else 0
        ours = np.float64([leaf.pick(action) for action in expected])
        np.testing.assert_allclose(np.float64(array), ours, rtol=last_digit, atol=1e-5)


@pytest.mark.parametrize(("engine", "count"), [("eager", 25), ("auto", 3)])
def test_every_action_is_legal(run_settings, engine, count):
    @examples(count)
    @example(ODD_DTYPES)
    @given(cases)
    def check(case):
        policy, feed = make_policy(run_settings, case, engine)
        for sample in (False, True):
            actions = actions_of(policy, feed, sample)
            assert_legal(case["action"], policy.model.spaces, feed, actions)

    check()


@pytest.mark.parametrize(("kind", "count"), [("onnx", 3), ("pt2", 4)])
def test_exports_agree_with_the_policy(run_settings, kind, count):
    @examples(count)
    @given(cases)
    def check(case):
        assert_export_agrees(run_settings, case, kind)

    check()


def test_onnx_takes_and_gives_every_dtype(run_settings):
    assert_export_agrees(run_settings, ODD_DTYPES, "onnx")
