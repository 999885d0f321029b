"""Every kernel against torch's own result, on fresh inputs after the recording."""

import ctypes
import math
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from rlctl.engine.native import jit, processor, threads
from rlctl.engine.native.kernels import Interleave
from rlctl.engine.native.products import DeepMatmul, DotProducts, Matmul
from rlctl.engine.native.program import Program


def check(function, *inputs, tolerance=1e-5):
    """Returns the operations that had no kernel."""
    output = torch.empty_like(function(*inputs))
    program = Program(lambda: output.copy_(function(*inputs)))
    for tensor in inputs:
        tensor.copy_(tensor.flatten()[torch.randperm(tensor.numel())].view(tensor.shape))
    program()
    torch.testing.assert_close(
        output, function(*inputs), rtol=tolerance, atol=tolerance, equal_nan=True
    )
    return program.without_kernel


def gradient_of(function):
    def gradient(x, y):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((function(x, y) * y).sum(), x)[0]

    return gradient


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


DIFFERENTIABLE = {
    "arithmetic": lambda x, y: (2 - x) * y / (y.abs() + 1) - x.square() + x.abs(),
    "roots": lambda x, y: (x * x + 1).sqrt() + (x * x + 1).rsqrt() + (x * x + 1).log(),
    "activations": lambda x, y: x.tanh() + x.sigmoid() + x.relu() + x.exp(),
    "more activations": lambda x, y: functional.silu(x) + functional.leaky_relu(x),
    "elu": lambda x, y: (
        functional.elu(x, 0.7) + functional.elu(2 * x, inplace=True) + functional.selu(x)
    ),
    "gelu": lambda x, y: functional.gelu(3 * x) + functional.gelu(x, approximate="tanh"),
    "layer norm": lambda x, y: functional.layer_norm(x + 3, [19], x[0], x[1]),
    "layer norm of two axes": lambda x, y: functional.layer_norm(x.T, [19, 5]).T,
    "bounds": lambda x, y: x.clamp(-0.5, 0.5) + x.clamp(max=y) + x.maximum(y) + x.minimum(y),
    "one bound": lambda x, y: (x + 1).clamp_(max=y) + (x - 1).clamp_(min=0),
    "where": lambda x, y: torch.where((x > 0) & ~(y <= 0), x, 3 * x),
    "softmax": lambda x, y: x.log_softmax(-1),
    "means": lambda x, y: x * x.mean(0) + x.mean(1, keepdim=True) + x.mean(),
    "pieces": lambda x, y: torch.cat([x[:, 3:], x[:, :3]], 1) * torch.stack([x[0]] * len(x)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("order", [lambda f: f, gradient_of], ids=["value", "gradient"])
def test_functions_and_gradients_have_kernels_that_match_torch(name, order):
    assert not check(order(DIFFERENTIABLE[name]), torch.randn(5, 19), torch.randn(5, 19))


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "relu", "log"])
def test_extreme_numbers(name):
    extremes = [0, 1e-20, 1e-4, 0.3, 9, 50, 87, 100, 1e30, math.inf, math.nan]
    x = torch.tensor(extremes + [-each for each in extremes])
    output = torch.empty_like(x)
    Program(lambda: output.copy_(getattr(torch, name)(x)))()
    expected = getattr(torch, name)(x)
    torch.testing.assert_close(output, expected, rtol=1e-6, atol=1e-37, equal_nan=True)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 70), st.booleans(), st.booleans())
def test_matrix_products_of_any_shape_and_layout(rows, depth, columns, flip_left, flip_right):
    left = torch.randn(depth, rows).t() if flip_left else torch.randn(rows, depth)
    right = torch.randn(columns, depth).t() if flip_right else torch.randn(depth, columns)
    assert not check(torch.addmm, torch.randn(columns), left, right, tolerance=1e-4)


@pytest.fixture(params=["this processor", "16 registers"])
def either_tiling(request, monkeypatch):
    """The tiles for AVX2 give right results on any processor, so they can be tested on any."""
    if request.param == "16 registers":
        monkeypatch.setattr(processor, "has", lambda feature: feature == "avx2")
        monkeypatch.setattr(jit, "_addresses", {})


def kernels_of(function, *inputs):
    output = function(*inputs)
    program = Program(lambda: output.copy_(function(*inputs)))
    return {type(each.kernel) for each in program.plan}


@pytest.mark.parametrize("rows", [1, 2, 7, 37])
@pytest.mark.parametrize("columns", [1, 2, 3, 4])
def test_narrow_heads(rows, columns, either_tiling):
    inputs = torch.randn(columns), torch.randn(rows, 48), torch.randn(48, columns)
    assert not check(torch.addmm, *inputs) and not check(torch.mm, *inputs[1:])
    assert DotProducts in kernels_of(torch.addmm, *inputs)
    for bias in (torch.randn(()), torch.randn(rows, 1), torch.randn(rows, columns)):
        assert not check(torch.addmm, bias, *inputs[1:])


@pytest.mark.parametrize("depth", [129, 256, 300])
@pytest.mark.parametrize("shape", [(3, 64), (64, 1), (37, 3), (64, 64), (19, 5), (23, 150)])
def test_weight_gradients_over_many_rows(shape, depth, either_tiling):
    left, right = torch.randn(depth, shape[0]).T, torch.randn(depth, shape[1])
    assert not check(torch.mm, left, right, tolerance=1e-4)
    assert (DeepMatmul in kernels_of(torch.mm, left, right)) == (shape[0] > 16 and shape[1] > 4)


@pytest.mark.parametrize("shape", [(1, 150), (2, 129), (13, 24), (13, 48), (25, 131)])
def test_tiles_and_their_remainders(shape, either_tiling):
    inputs = torch.randn(shape), torch.randn(shape[0], 9), torch.randn(9, shape[1])
    assert not check(torch.addmm, *inputs)


EPILOGUES = {
    "an activation": lambda x, w, y: (x @ w).tanh(),
    "another operand": lambda x, w, y: (x @ w).relu() * y + y[0, 0],
    "the product is read again": lambda x, w, y: (p := x @ w).tanh() - p.mean(0),
    "in place": lambda x, w, y: torch.addmm(y, x, w).mul_(y).add_(1),
    "past other products": lambda x, w, y: [x @ w, x.T @ y][0] * y,
}
NO_EPILOGUES = {
    "a row": lambda x, w, y: (x @ w) * y[0],
    "a transpose": lambda x, w, y: (x @ w).T * y,
    "a changed operand": lambda x, w, y: [(x := x.clone()) @ w, x[0].mul_(2)][0].tanh() + x.sum(0),
    "an operand as the output": lambda x, w, y: (x := x.clone()).add_(x @ w),
    "a reader in between": lambda x, w, y: [(p := x @ w).sum(0), p.mul_(2)][0] + p,
}


@pytest.mark.parametrize("name", EPILOGUES | NO_EPILOGUES)
def test_a_product_takes_on_the_elementwise_steps_that_it_can(name, either_tiling):
    function, inputs = (EPILOGUES | NO_EPILOGUES)[name], [torch.randn(185, 185) for _ in range(3)]
    assert not check(function, *inputs, tolerance=1e-3)
    output = function(*inputs)
    kernels = [each.kernel for each in Program(lambda: output.copy_(function(*inputs))).plan]
    assert any(isinstance(each, Matmul) and each.steps for each in kernels) == (name in EPILOGUES)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32, torch.int64])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_channels_are_moved_last(channels, dtype):
    def function(images):
        return images.permute(0, 2, 3, 1).contiguous()

    images = torch.randint(5, (3, channels, 17, 19)).to(dtype)
    assert not check(function, images, tolerance=0) and Interleave in kernels_of(function, images)


@pytest.mark.skipif(not processor.has("sse"), reason="only x86 is told to flush")
def test_subnormal_results_are_zero_in_every_thread_and_only_in_kernels(three_threads):
    x, output = torch.full((2**18,), 1e-20), torch.ones(2**18)
    Program(lambda: output.copy_(x * x))()
    assert not output.any() and (x * x).all()


def test_tanh_is_accurate_and_stays_within_one():
    x = torch.linspace(-10, 10, 200_001)
    output = torch.empty_like(x)
    Program(lambda: output.copy_(x.tanh()))()
    torch.testing.assert_close(output.double(), x.double().tanh(), rtol=4e-7, atol=0)
    assert output.abs().max() <= 1


@given(st.lists(st.integers(1, 37), min_size=1, max_size=3), st.data())
def test_reductions_over_any_axes(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    axes = data.draw(st.lists(st.sampled_from(order), min_size=1, unique=True))
    reduce = data.draw(st.sampled_from([torch.sum, torch.amax, torch.amin]))
    dtype = data.draw(st.sampled_from([torch.float64, torch.int64]))
    assert not check(lambda x: reduce(x.permute(order), axes), (9 * torch.randn(shape)).to(dtype))


MOVES = [
    lambda a, b: a + b,
    lambda a, b: a.mul_(b.tanh()),
    lambda a, b: a.copy_(b.clone()),
    lambda a, b: a * b[0],
    lambda a, b: a - b.t(),
    lambda a, b: a - b.mean(),
    lambda a, b: torch.where(a > b, a, b),
    lambda a, b: (a[0].mul_(-1), b.tanh())[1],
    lambda a, b: (a[1:].copy_(b[:-1].tanh()), a + 1)[1],
    lambda a, b: a.double().tanh().float().lerp(b, 0.3),
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 3), st.integers(0, 3)), max_size=9)
)
def test_fused_chains_keep_the_order_of_reads_and_writes(moves):
    def function(*inputs):
        values = [each.clone() for each in inputs]
        for move, first, second in moves:
            values.insert(0, move(values[first], values[second]))
        return torch.stack([values[0], values[-1]])

    assert not check(function, *(torch.randn(50, 50) for _ in range(4)), tolerance=1e-4)


def test_an_optimiser_s_arithmetic_is_one_pass():
    weights, gradient, square = (torch.rand(5000) for _ in range(3))
    count = torch.ones(())

    def step():
        square.mul_(0.9).addcmul_(gradient, gradient)
        weights.sub_(gradient / square.sqrt() / count.add_(1))

    assert [each.tensors[0].numel() for each in Program(step).plan] == [1, 5000]


def test_argmax_takes_the_first_of_equals():
    assert not check(lambda x: x.argmax(-1), torch.randint(3, (50, 7)).float())


def test_a_transposed_matrix_is_read_again_once_it_has_changed():
    def function(x, weight):
        changing = weight.clone()
        first = x @ changing.t() @ changing.t()
        return first @ changing.mul_(2).t()

    assert not check(function, torch.randn(3, 5), torch.randn(5, 5), tolerance=1e-4)


@pytest.mark.parametrize("rows", [1, 300])
def test_products_with_a_one_hot_matrix(rows):
    def function(codes, weight, bias):
        hot = (codes[:, None] == torch.arange(203)).float()
        return hot.t() @ torch.addmm(bias, hot, weight)

    assert not check(function, torch.randint(203, (rows,)), torch.randn(203, 70), torch.randn(70))


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def convolution_and_gradients(stride):
    def function(*tensors):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        output = functional.conv2d(*leaves, stride)
        gradients = torch.autograd.grad(output.tanh().sum(), leaves)
        return torch.cat([each.flatten() for each in (output.detach(), *gradients)])

    return function


def images_weights_and_biases(count, channels, filters, sides, kernel):
    images = torch.randn(count, *sides, channels).permute(0, 3, 1, 2)
    weights = 0.1 * torch.randn(filters, *kernel, channels).permute(0, 3, 1, 2)
    return images, weights, torch.randn(filters)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    st.tuples(st.integers(1, 19), st.integers(1, 9), st.integers(1, 20), pairs(4, 9), pairs(1, 4)),
    pairs(1, 3),
)
def test_convolutions_of_any_shape(sizes, stride):
    function = convolution_and_gradients(stride)
    assert not check(function, *images_weights_and_biases(*sizes), tolerance=1e-4)


@pytest.fixture
def team_sizes(monkeypatch):
    """Grows by the size of its team whenever a thread takes part in a program's work."""
    address, sizes = threads.openmp(), []
    assert address, "torch's threads are out of reach"
    work_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    start_type = ctypes.CFUNCTYPE(None, work_type, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    team_size = ctypes.CDLL(None).omp_get_num_threads

    @start_type
    def start(work, *arguments):
        def counted(table):
            sizes.append(team_size())
            work(table)

        start_type(address)(work_type(counted), *arguments)

    monkeypatch.setattr(threads, "openmp", lambda: ctypes.cast(start, ctypes.c_void_p).value)
    return sizes


@pytest.mark.skipif(sys.platform != "linux", reason="kernels use threads only on Linux")
@pytest.mark.parametrize("count", [1, 8, 45])
def test_threads_share_large_work_and_change_no_bit(count, three_threads, team_sizes):
    inputs = images_weights_and_biases(count, 16, 32, (61, 47), (4, 4))
    function = convolution_and_gradients(2)
    alone, shared = (torch.empty_like(function(*inputs)) for _ in range(2))
    program = Program(lambda: shared.copy_(function(*inputs)))
    program()
    torch.set_num_threads(1)
    Program(lambda: alone.copy_(function(*inputs)))()
    assert torch.equal(alone, shared)
    torch.testing.assert_close(shared, function(*inputs), rtol=1e-3, atol=1e-2)
    assert set(team_sizes) == {3}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("padding", [(0, 3, 0, 1), (2, 1, 1, 2), (-1, 2, 1, -2)])
def test_a_padded_image_keeps_channels_last_and_its_kernels(channels, padding):
    convolve = convolution_and_gradients(2)

    def function(images, weights, biases):
        return convolve(torch.nn.ZeroPad2d(padding)(images), weights, biases)

    def gradient(images, weights, biases):
        leaf = images.detach().requires_grad_()
        output = functional.conv2d(torch.nn.ZeroPad2d(padding)(leaf), weights, biases, 2)
        return torch.autograd.grad(output.tanh().sum(), leaf)[0]

    inputs = images_weights_and_biases(5, channels, 8, (9, 7), (4, 4))
    assert not check(function, *inputs, tolerance=1e-4)
    assert not check(gradient, *inputs, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_wide_numbers_are_centred_and_bounded_by_kernels(dtype):
    def function(x, centre, bound):
        centred = (x - centre).clamp(-bound, bound).clamp(min=-bound)
        return torch.where(x > centre, centred, 2 * centred).float() + (x - 2**50).float()

    x, centre = (2**50 + torch.randint(99, (2, 7, 19))).to(dtype)
    assert not check(function, x, centre[0], torch.randint(50, (19,)).to(dtype), tolerance=0)


def test_rows_are_chosen_by_the_current_index():
    table, index = torch.randn(9, 5), torch.arange(9)
    assert not check(lambda t, i: t.index_select(0, i[:4]), table, index)
    assert not check(lambda t, i: torch.zeros(9, 5).index_copy_(0, i[:4], t[:4]), table, index)


def test_torch_does_what_has_no_kernel():
    def function(image, weight):
        return functional.conv2d(image.tanh(), weight, padding=1).cumsum(0).relu()

    left_over = check(function, torch.randn(2, 3, 8, 8), torch.randn(4, 3, 3, 3))
    assert left_over == {"convolution", "cumsum"}
    images, weights, _ = images_weights_and_biases(2, 3, 4, (5, 5), (2, 2))
    assert check(functional.conv2d, images, weights, torch.randn(8)[::2]) == {"convolution"}
    assert check(torch.mm, torch.randn(9, 800), torch.randn(800, 800), tolerance=1e-3) == {"mm"}


def test_recording_leaves_no_trace():
    counter = torch.zeros(3)
    program = Program(lambda: counter.add_(1).mul_(2))
    assert counter.tolist() == [0, 0, 0]
    program()
    program()
    assert counter.tolist() == [6, 6, 6]


def test_a_temporary_that_is_changed_in_place_starts_afresh_each_time():
    x, total = torch.ones(3), torch.zeros(3)
    program = Program(lambda: total.copy_(torch.zeros(3).add_(x)))
    program()
    program()
    assert total.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x.add_(1 if x.sum() > 0 else 2), "branch"), (torch.Tensor.normal_, "random")],
)
def test_what_cannot_be_replayed_is_refused(function, message):
    x = torch.ones(3)
    with pytest.raises(TypeError, match=message):
        Program(lambda: function(x))
