"""Generated tensor programs give torch's result, natively or by stepping aside.

ENGINE_EXAMPLES=5000 makes a longer search. Checks are off, so that none can hide a wrong kernel.
"""

import math
import os

import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from rlctl.engine import Engine

DTYPES = [torch.float32] * 3 + [torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool]
# Halves and small integers keep most arithmetic exact, and make many ties.
NUMBERS = [0, 0, 1, 1, -1, 0.5, -0.5, 2, 3, -2, 200]
ODD_NUMBERS = [math.nan, math.inf, -math.inf]
SCALARS = [0, 1, -1, 2, 3, 0.5, -1.5, 2.0, True, 255, 256, 2**33]


def gradient(function):
    def move(a, b, k):
        leaf = a.detach().float().requires_grad_()
        return torch.autograd.grad(function(leaf, b.float(), k).sum(), leaf)[0]

    return move


def rows(a, b):
    return (b.flatten()[:3] != 0).long() * (len(a) - 1)


BINARY = [
    *("add", "sub", "mul", "maximum", "minimum", "clamp_min", "clamp_max", "eq", "ne", "lt", "le"),
    *("gt", "ge", "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or"),
]
UNARY = ["neg", "abs", "sgn", "relu", "logical_not", "bitwise_not", "square"]
IN_PLACE = [name + "_" for name in BINARY if not name.endswith("mum")] + ["copy_"]
EXACT = {
    **{name: lambda a, b, k, name=name: getattr(a, name)(b) for name in BINARY + IN_PLACE},
    **{f"{name} k": lambda a, b, k, name=name: getattr(a, name)(k) for name in BINARY + IN_PLACE},
    **{name: lambda a, b, k, name=name: getattr(a, name)() for name in UNARY},
    **{str(dtype): lambda a, b, k, dtype=dtype: a.to(dtype) for dtype in DTYPES[:4]},
    **{str(dtype): lambda a, b, k, dtype=dtype: tame(a).to(dtype) for dtype in DTYPES[4:]},
    "transpose": lambda a, b, k: a.t(),
    "row": lambda a, b, k: a[-1],
    "column": lambda a, b, k: a[:, :1],
    "corner": lambda a, b, k: a.flatten()[1],
    "nothing": lambda a, b, k: a[:0],
    "every other": lambda a, b, k: a[::2],
    "expand": lambda a, b, k: a[:1].expand_as(a),
    "reshape": lambda a, b, k: a.reshape(-1).view(a.shape),
    "unsqueeze in place": lambda a, b, k: a.clone().unsqueeze_(0),
    "shift": lambda a, b, k: a[..., 1:].add_(a[..., :-1]),
    "shift back": lambda a, b, k: a[..., :-1].copy_(b[..., 1:]),
    "add own row": lambda a, b, k: a.add_(a[0]),
    "fill": lambda a, b, k: a[0].fill_(k),
    "zero": lambda a, b, k: a[..., 0].zero_(),
    "rsub": lambda a, b, k: k - a,
    "alpha": lambda a, b, k: a.add(b, alpha=k),
    "addcmul": lambda a, b, k: a.addcmul(b, b, value=k),
    "halve": lambda a, b, k: a / 2,
    "floor divide": lambda a, b, k: a.div(2, rounding_mode="floor"),
    "power": lambda a, b, k: a ** (2.0 if k > 1 else 1),
    "lerp": lambda a, b, k: a.lerp(b, k % 2),
    "out": lambda a, b, k: torch.add(a, k, out=b),
    "sum out": lambda a, b, k: torch.sum(a, 0, out=b[0]),
    "where": lambda a, b, k: torch.where(a > 0, a, b),
    "where k": lambda a, b, k: torch.where(b != 0, a, k),
    "masked fill": lambda a, b, k: a.masked_fill(b > 0, k),
    "masked set": lambda a, b, k: a.index_put_((b > 0,), a.new_ones(())),
    "clamp": lambda a, b, k: a.clamp(b, b + 1),
    "clamp k": lambda a, b, k: a.clamp(-1, k),
    "clamp in place": lambda a, b, k: a.clamp_(max=b),
    "sum": lambda a, b, k: a.sum(),
    "sum rows": lambda a, b, k: a.sum(0),
    "sum as": lambda a, b, k: tame(a).sum(-1, keepdim=True, dtype=b.dtype),
    "amax": lambda a, b, k: a.amax(-1),
    "amin": lambda a, b, k: a.amin(0, keepdim=True),
    "max": lambda a, b, k: a.max(0).indices,
    "argmax": lambda a, b, k: a.argmax(-1),
    "any": lambda a, b, k: a.any(0),
    "cumsum": lambda a, b, k: a.cumsum(0),
    "product": lambda a, b, k: a @ b.t(),
    "cat": lambda a, b, k: torch.cat([a, b])[1 : len(a) + 1],
    "stack": lambda a, b, k: torch.stack([a, b], -1)[..., 1],
    "pad": lambda a, b, k: functional.pad(a, (2, -2), value=k),
    "select rows": lambda a, b, k: a.index_select(0, rows(a, b)),
    "index": lambda a, b, k: a[rows(a, b)],
    "copy rows": lambda a, b, k: a.index_copy_(0, rows(a, b)[:1], b[:1].clone()),
    "mask": lambda a, b, k: a[b > 0].sum(),
    "literal": lambda a, b, k: torch.tensor(k).add_(a.flatten()[0]),
    "like": lambda a, b, k: torch.full_like(a, k).mul_(b),
    "tolist": lambda a, b, k: a + (b.flatten().tolist()[0] > 0),
    "d product": gradient(lambda a, b, k: a * a * b),
    "d relu": gradient(lambda a, b, k: a.relu() * b),
    "d clamp": gradient(lambda a, b, k: a.clamp(min=b).abs() + a.clamp(-1, k)),
    "d slices": gradient(lambda a, b, k: torch.cat([a[1:], a[:1]]) * b + a[0]),
    "d matrix": gradient(lambda a, b, k: a @ b.t()),
}
# These round, so each is only ever a program's last move.
ROUNDING = {
    **{
        name: lambda a, b, k, name=name: getattr(a, name)()
        for name in ("exp", "tanh", "sigmoid", "log", "sqrt", "rsqrt", "reciprocal", "mean")
    },
    "silu": lambda a, b, k: functional.silu(a),
    "leaky": lambda a, b, k: functional.leaky_relu(a),
    "divide": lambda a, b, k: a / (b + 0.25),
    "log softmax": lambda a, b, k: a.log_softmax(-1),
    "d tanh": gradient(lambda a, b, k: a.tanh() + a.sigmoid()),
}


def tame(a):
    """C leaves the cast of a NaN, or of a float out of range, to an integer undefined."""
    return a.nan_to_num().clamp(-300, 300) if a.is_floating_point() else a


def make_inputs(dtypes, side, seed, odd):
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for dtype in dtypes:
        choices = torch.tensor(NUMBERS + (ODD_NUMBERS if odd and dtype.is_floating_point else []))
        drawn = choices[torch.randint(len(choices), (side, side), generator=generator)]
        inputs.append(drawn.to(dtype) if dtype.is_floating_point else drawn.long().to(dtype))
    return inputs


def run(moves, inputs):
    values = list(inputs)
    for name, first, second, scalar in moves:
        move = EXACT.get(name) or ROUNDING[name]
        values.insert(0, move(values[first % len(values)], values[second % len(values)], scalar))
    return values


def accepted_by_torch(moves, inputs):
    accepted = []
    for move in moves:
        copies = [each.clone() for each in inputs]
        try:
            run([*accepted, move], copies)
        except (RuntimeError, TypeError, IndexError):
            continue
        if all(each.shape == inputs[0].shape for each in copies):  # out= may resize one
            accepted.append(move)
    return accepted


def is_exact(tensor):
    """Past this size, a float32 sum or product rounds, and so depends on its order."""
    finite = tensor.double().nan_to_num(0, 0, 0)
    return not tensor.is_floating_point() or bool((finite.abs() < 2**21).all())


def moves_from(table):
    places = st.integers(0, 4)
    return st.tuples(st.sampled_from(sorted(table)), places, places, st.sampled_from(SCALARS))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(
    max_examples=int(os.environ.get("ENGINE_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(moves_from(EXACT), min_size=3, max_size=12),
    moves_from(ROUNDING),
    st.lists(st.sampled_from(DTYPES), min_size=3, max_size=3),
    st.sampled_from([2, 3, 17, 47]),  # the largest is fused
    st.booleans(),
)
def test_a_generated_program_gives_torch_s_result(moves, last, dtypes, side, odd):
    ours = make_inputs(dtypes, side, 0, odd)
    moves = accepted_by_torch([*moves, last], ours)
    # Some values are not kept, so that dead calls, fusion and reused memory come into play.
    results = [torch.zeros_like(each) for each in run(moves, [x.clone() for x in ours])[:6:2]]

    def function():
        for result, value in zip(results, run(moves, ours)[:6:2], strict=True):
            result.copy_(value)

    notices = []
    fast = Engine("native", check="off", notify=notices.append).capture(function)
    assert not any("raised" in notice for notice in notices)
    if not any(name in ("mask", "tolist", "out", "sum out") for name, *_ in moves):
        assert not notices
    for seed in (1, 2, 3):
        theirs = make_inputs(dtypes, side, seed, odd)
        for tensor, fresh in zip(ours, theirs, strict=True):
            tensor.copy_(fresh)
        expected = run(moves, theirs)
        assume(all(map(is_exact, expected[1:])))
        fast()
        torch.testing.assert_close(
            [*results, *ours], [*expected[:6:2], *theirs], rtol=1e-5, atol=1e-5, equal_nan=True
        )
