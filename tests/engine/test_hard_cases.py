"""Code that a plain replay would get wrong, through an engine with nothing but its defaults."""

import itertools
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from rlctl.engine import Engine


def outcomes(make, capture, calls):
    """What the function of `make(x, out)` writes in each call, with `x` all zeros at capture."""
    torch.manual_seed(0)
    random.seed(0)
    x, out = torch.zeros(4), torch.zeros((), dtype=torch.float64)
    function = capture(make(x, out))
    results = []
    for call in range(calls):
        x.copy_(torch.tensor([1.0, 2, 3, 4]).roll(call) + call % 3 / 2)
        function()
        results.append(out.item())
    return results


@pytest.fixture
def notices_of(recwarn):
    """Asserts that a captured function gives torch's results, and returns the notices."""

    def compare(make, calls=5):
        expected = outcomes(make, lambda function: function, calls)
        assert outcomes(make, Engine("native").capture, calls) == pytest.approx(expected, rel=1e-5)
        return [str(each.message) for each in recwarn if each.category is RuntimeWarning]

    return compare


def writing(expression):
    return lambda x, out: lambda: out.copy_(torch.as_tensor(expression(x)))


def swallowing(x):
    try:
        return x.sum().item()
    except TypeError:
        return 0


def summed_in_numpy_memory(x):
    return torch.from_numpy(np.zeros(4)).add_(x).sum()


def gradient_through_a_hook(x):
    leaf = x.detach().requires_grad_()
    square = leaf * leaf
    square.register_hook(lambda grad: grad * max(x.tolist()))
    return torch.autograd.grad(square.sum(), leaf)[0].sum()


STEPS_ASIDE = {
    "tolist in a hook": (gradient_through_a_hook, "reads a tensor's value"),
    "mask": (lambda x: x[x > 2].sum(), "mask"),
    "nonzero": (lambda x: x.nonzero().sum(), "nonzero"),
    "masked_select": (lambda x: x.masked_select(x > 2).sum(), "masked_select"),
    "unique": (lambda x: x.unique().sum(), "unique"),
    "bincount": (lambda x: x.long().bincount().float().mean(), "bincount"),
    "repeats": (lambda x: x.repeat_interleave(x.long()).sum(), "repeat_interleave"),
    "tolist": (lambda x: sum(x.tolist()), "tolist"),
    "numpy": (lambda x: float(x.numpy().sum()), "numpy"),
    "array": (lambda x: float(np.asarray(x).sum()), "array"),
    "item": (lambda x: x.sum().item(), "item"),
    "text": (lambda x: len(str(x)), "repr"),
    "list of tensors": (lambda x: torch.tensor([x[0], x[1]]).sum(), "list of tensors"),
    "branch": (lambda x: x[0] if x[0] > 2 else x[1], "branches"),
    "a caught refusal": (swallowing, "item"),
    "torch's random": (lambda x: (x * torch.rand(4)).sum(), "random"),
    "dropout": (lambda x: nn.functional.dropout(x).sum(), "random"),
    "Python's random": (lambda x: x.sum() * random.random(), "Python's global generator"),
    "clock": (lambda x: x.sum() * (time.time() > 0), "clock"),
    "new NumPy memory": (summed_in_numpy_memory, "NumPy"),
    "singular at capture": (lambda x: torch.linalg.inv(x.diag()).sum(), "LinAlgError"),
}


@pytest.mark.parametrize("case", STEPS_ASIDE)
def test_what_cannot_be_replayed_runs_eagerly_with_one_notice(case, notices_of):
    expression, cause = STEPS_ASIDE[case]
    (notice,) = notices_of(writing(expression))
    assert "writing.<lambda>" in notice
    assert cause in notice


def total_from_a_literal(x):
    total = torch.tensor(0.0)
    total += x.sum()
    return total


STAYS_NATIVE = {
    "literal changed in place": total_from_a_literal,
    "list changed in place": lambda x: torch.tensor([1.0, 2, 3, 4]).mul_(x).sum(),
    "logical_and": lambda x: torch.logical_and(x / 8, x).sum(),
    "logical_not": lambda x: torch.logical_not(x.long() * 2**32).sum(),
    "argmax of NaN": lambda x: (x - 2.2).sqrt().argmax(0),
    "NaN as a bound": lambda x: x.clamp(min=(x - 2.2).sqrt()).isnan().sum(),
    "lerp from far away": lambda x: (x * 1e12).lerp(x, 1.0).sum(),
    "tiny tanh": lambda x: (x.double() * 1e-20).tanh().sum() * 1e20,
    "large exp": lambda x: (x * 0 + 88.5).exp()[0],
    "a float power of integers": lambda x: ((x.long() * 2**32) ** 2.0).sum(),
    "long sum": lambda x: (x[0] / 10).expand(2**22).contiguous().sum(),
}


@pytest.mark.parametrize("case", STAYS_NATIVE)
def test_what_can_be_replayed_gives_torch_s_result_with_no_notice(case, notices_of):
    assert not notices_of(writing(STAYS_NATIVE[case]))


def counter(x, out):
    state = SimpleNamespace(count=0)

    def function():
        state.count += 1
        out.copy_(x.sum() * state.count)

    return function


def closure_counter(x, out):
    count = 0

    def function():
        nonlocal count
        count += 1
        out.copy_(x.sum() * count)

    return function


def rebinding(x, out):
    state = SimpleNamespace(total=torch.zeros(()))

    def function():
        state.total = state.total + x.sum()
        out.copy_(state.total)

    return function


def appending(x, out):
    history = []
    return lambda: (history.append(1), out.copy_(x.sum() * len(history)))


def counting_in_numpy(x, out):
    count = np.zeros(1)
    return lambda: (np.add(count, 1, out=count), out.copy_(x.sum() * count[0]))


def iterating(x, out):
    count = itertools.count()
    return lambda: out.copy_(x.sum() * next(count))


def drawing(x, out):
    generator = np.random.default_rng(0)
    return lambda: out.copy_(x.sum() * generator.normal())


def accumulating_gradients(x, out):
    weight = nn.Parameter(torch.ones(4))
    return lambda: ((weight * x + weight).sum().backward(), out.copy_(weight.grad.sum()))


def replacing_data(x, out):
    weight = nn.Parameter(torch.ones(4))

    def function():
        weight.data = weight.data * 2 + x
        out.copy_(weight.detach().sum())

    return function


def overlapping_arrays(x, out):
    array = np.zeros(5000, np.float32)
    early, late = torch.from_numpy(array[:-1]), torch.from_numpy(array[1:])
    return lambda: (late.add_(x[0]), out.copy_((early * 2).sum()))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (counter, "changes state.count"),
        (closure_counter, "changes count"),
        (rebinding, "changes state.total"),
        (appending, "changes history"),
        (counting_in_numpy, "changes count"),
        (iterating, "iterator"),
        (drawing, "changes generator"),
        (accumulating_gradients, ".grad"),
        (replacing_data, "replaces"),
        (overlapping_arrays, "unrelated tensor"),
    ],
)
def test_a_side_effect_happens_once_in_each_call(make, cause, notices_of):
    (notice,) = notices_of(make)
    assert cause in notice


def test_running_statistics_move_once_in_each_call(notices_of):
    def make(x, out):
        norm = nn.BatchNorm1d(1).requires_grad_(False)
        return lambda: out.copy_(norm(x[:, None])[0, 0] + norm.running_var[0])

    assert not notices_of(make)


FACTOR = 1.0


class Scaled:
    shared = 1.0

    def __init__(self):
        self.number, self.table, self.array = 1.0, {"rates": [1.0]}, np.ones(2)
        self.tensor, self.layer = torch.ones(()), nn.LeakyReLU(1.0)
        self.weight, self.out = nn.Parameter(torch.ones(())), torch.zeros(())

    @property
    def rate(self):
        return self.table["rates"][0] * getattr(self, "late", 1.0)

    @torch.no_grad()
    def step(self):
        number = self.number * self.rate * self.shared * FACTOR * float(self.array[1])
        self.out.copy_(-self.layer(-self.tensor) * self.weight * number)


CHANGES = {
    "self.number": lambda it, patch: patch.setattr(it, "number", 2.0),
    "self.table['rates'][0]": lambda it, patch: it.table["rates"].__setitem__(0, 2.0),
    "self.array": lambda it, patch: it.array.fill(2),
    "self.tensor": lambda it, patch: patch.setattr(it, "tensor", torch.tensor(2.0)),
    "self.weight": lambda it, patch: setattr(it.weight, "data", torch.tensor(2.0)),
    "self.layer.negative_slope": lambda it, patch: patch.setattr(it.layer, "negative_slope", 2.0),
    "self.shared": lambda it, patch: patch.setattr(Scaled, "shared", 2.0),
    "self.__dict__": lambda it, patch: patch.setattr(it, "late", 2.0, raising=False),
    "FACTOR": lambda it, patch: patch.setitem(globals(), "FACTOR", 2.0),
}


@pytest.mark.parametrize("path", CHANGES)
def test_a_python_value_that_changes_late_is_followed_at_once(path, monkeypatch, recwarn):
    scaled = Scaled()
    step = Engine("native").capture(scaled.step)
    for _ in range(40):
        step()
    assert scaled.out == 1
    assert not recwarn
    CHANGES[path](scaled, monkeypatch)
    step()
    assert scaled.out == 2
    (notice,) = recwarn
    assert f"Python value {path} has changed" in str(notice.message)


@pytest.mark.parametrize("wrong", [3, -1, 2**40])
@pytest.mark.parametrize("scatter", [False, True])
def test_an_index_out_of_range_raises_and_touches_nothing_else(scatter, wrong):
    memory, index = torch.zeros(9, 2), torch.tensor([0, 1])
    table, rows, calls = memory[3:6], torch.ones(2, 2), torch.zeros(())

    def function():
        if scatter:
            table.index_copy_(0, index, rows)
        else:
            rows.copy_(table.index_select(0, index))
        calls.add_(1)

    fast = Engine("native").capture(function)
    for _ in range(5):  # past the calls that eager torch checks
        fast()
    index[1] = wrong
    with pytest.raises(IndexError):
        fast()
    assert not memory[:3].any()
    assert not memory[6:].any()
    index[1] = 2
    fast()
    assert calls == 6


DENIED = """
import ctypes, sys, torch
from rlctl.engine import Engine

PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    sys.exit(77)
x, engine = torch.ones(3), Engine("native")
for _ in range(2):
    engine.capture(lambda: x.mul_(3))()
print(x.tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_without_executable_memory_everything_runs_eagerly():
    result = subprocess.run([sys.executable, "-c", DENIED], capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip("this kernel cannot deny executable memory")
    assert result.stdout.strip() == "[9.0, 9.0, 9.0]"
    assert result.stderr.count("denies the executable memory") == 1
