"""Large batches, which run a block of rows at a time, against torch's own result."""

import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlctl.engine.native.blocks import BLOCK_ROWS, Blocks
from rlctl.engine.native.program import Program
from tests.engine.test_program import check, seeded, team_sizes, three_threads  # noqa: F401

ROWS = [2 * BLOCK_ROWS, 2 * BLOCK_ROWS + 9, 2053]  # whole blocks, and primes with a short last one


def loss_and_gradients(table, index, valid, *weights):
    first, second, head = leaves = [each.detach().requires_grad_() for each in weights]
    hidden = ((table.index_select(0, index) @ first).tanh() @ second).tanh()
    loss = ((hidden @ head).log_softmax(1)[:, 0] * valid).sum() / valid.sum()
    gradients = torch.autograd.grad(loss, leaves)
    return torch.cat([each.flatten() for each in (loss.detach(), *gradients)])


def network_inputs(rows, outputs=2):
    batch = torch.randn(50, 3), torch.randint(50, (rows,)), (torch.rand(rows) > 0.1).float()
    return *batch, torch.randn(3, 32), torch.randn(32, 80) / 6, torch.randn(80, outputs) / 9


def program_for(function, *inputs):
    output = torch.empty_like(function(*inputs))
    return Program(lambda: output.copy_(function(*inputs))), output


@pytest.mark.parametrize("outputs", [2, 7])
@pytest.mark.parametrize("rows", ROWS)
def test_a_network_s_gradients_match_torch(rows, outputs):
    assert not check(loss_and_gradients, *network_inputs(rows, outputs))


def test_a_network_s_activations_take_the_memory_of_one_block():
    rows = 32 * BLOCK_ROWS
    program, _ = program_for(loss_and_gradients, *network_inputs(rows))
    assert sum(isinstance(each, Blocks) for each in program.plan) == 1
    largest = max(t.untyped_storage().nbytes() for each in program.plan for t in each.tensors)
    assert largest < 4 * rows * 32


@pytest.mark.skipif(sys.platform != "linux", reason="kernels use threads only on Linux")
@pytest.mark.parametrize("rows", [5003, 4096])
def test_threads_share_the_blocks_and_change_no_bit(rows, three_threads, team_sizes):  # noqa: F811
    inputs = network_inputs(rows)
    program, shared = program_for(loss_and_gradients, *inputs)
    program()
    program()
    torch.set_num_threads(1)
    program, alone = program_for(loss_and_gradients, *inputs)
    program()
    assert torch.equal(alone, shared) and set(team_sizes) == {3}


def test_an_index_out_of_range_in_a_block_raises(three_threads):  # noqa: F811
    inputs = network_inputs(4 * BLOCK_ROWS)
    program, output = program_for(loss_and_gradients, *inputs)
    inputs[1][-5] = 50
    with pytest.raises(IndexError, match="size 50"):
        program()
    inputs[1][-5] = 49
    program()
    torch.testing.assert_close(output, loss_and_gradients(*inputs))


# Each takes two [rows, 16] and a [16, 16]. Many mix rows, or write what an earlier one has read.
MOVES = [
    lambda a, b, w: (a @ w).tanh(),
    lambda a, b, w: torch.addmm(b, a, w.T),
    lambda a, b, w: a * (b @ w[:, :1]).tanh(),
    lambda a, b, w: a @ (a.T @ b / len(a)).tanh(),
    lambda a, b, w: a @ torch.addmm(w, a.T, b / len(a)).tanh(),
    lambda a, b, w: a.mul_(b.tanh()),
    lambda a, b, w: a - b.mean(0),
    lambda a, b, w: a - b.amax(),
    lambda a, b, w: a - b.amin(1, keepdim=True),
    lambda a, b, w: a * b[-1].tanh(),
    lambda a, b, w: a + b.flip(0),
    lambda a, b, w: a + b.T.reshape(a.shape),
    lambda a, b, w: a + b.reshape(16, -1).T,
    lambda a, b, w: torch.cat([a[:, 5:], b[:, :5]], 1),
    lambda a, b, w: torch.cat([a, b])[7 : 7 + len(a)] + 1,
    lambda a, b, w: torch.cat([a, b])[len(a) :] @ w,
    lambda a, b, w: a.index_select(0, torch.arange(len(a) - 1, -1, -1)),
    lambda a, b, w: (a[1:].copy_(b[:-1].tanh()), a + 1)[1],
    lambda a, b, w: (w.mul_(-1), a @ w)[1],
    lambda a, b, w: (w.copy_((a.T @ b / len(a)).tanh() / 4), b @ w)[1],
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 3), st.integers(0, 3)), max_size=8),
    st.sampled_from(ROWS),
)
def test_blocks_keep_the_order_of_reads_and_writes(moves, rows):
    def function(weight, *inputs):
        weight, values = weight.clone(), [each @ weight for each in inputs]
        for move, first, second in moves:
            values.insert(0, move(values[first], values[second], weight))
        return torch.stack([values[0], values[1], values[-1]])

    inputs = (torch.randn(rows, 16) for _ in range(4))
    check(function, torch.randn(16, 16) / 4, *inputs, tolerance=1e-3)
