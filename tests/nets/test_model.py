"""The distribution, the LSTM and the normalisers against torch's own and NumPy's."""

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from rlctl.nets import encoders
from rlctl.nets.distributions import Distribution, Noise
from rlctl.nets.layers import Dense, Lstm, initialise
from rlctl.nets.normalisers import PopArt


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_mixed_masked_distribution_matches_torch():
    mean, log_sd, logits = torch.randn(6, 2), torch.randn(2), torch.randn(6, 10)
    mask = torch.ones(6, 10, dtype=torch.bool)
    mask[:, [1, 7]] = False
    ours = Distribution(mean, log_sd, logits, mask, [3, 3, 4])
    normal = Normal(mean, log_sd.exp())
    branches = [Categorical(logits=x) for x in logits.where(mask, -torch.inf).split([3, 3, 4], 1)]
    action = ours.act(Noise(torch.randn(6, 2), torch.randn(6, 10)))

    log_prob = sum(
        each.log_prob(choice) for each, choice in zip(branches, action.discrete.T, strict=True)
    )
    torch.testing.assert_close(
        ours.log_prob(action), log_prob + normal.log_prob(action.continuous).sum(1)
    )
    entropy = sum(each.entropy() for each in branches) + normal.entropy().sum(1)
    torch.testing.assert_close(ours.entropy(), entropy)
    assert ours.act(None).discrete.T.tolist() == [each.mode.tolist() for each in branches]


def test_the_kl_and_the_barrier_match_torch():
    mask = torch.tensor([True, False, True, True, True]).expand(6, 5)

    def pair():
        mean, log_sd, logits = torch.randn(6, 2), torch.randn(2), torch.randn(6, 5)
        choices = [Categorical(logits=logits[:, columns]) for columns in ([0, 2], [3, 4])]
        return Distribution(mean, log_sd, logits, mask, [3, 2]), Normal(mean, log_sd.exp()), choices

    (ours, normal, choices), (other, other_normal, other_choices) = pair(), pair()
    kl = kl_divergence(normal, other_normal).sum(1) + sum(
        map(kl_divergence, choices, other_choices)
    )
    torch.testing.assert_close(ours.kl(other), kl)
    uniform = Categorical(torch.ones(6, 2))
    barrier = sum(kl_divergence(uniform, each) + uniform.entropy() for each in choices)
    torch.testing.assert_close(ours.barrier(), barrier)


def test_gumbel_noise_samples_the_probabilities():
    logits, nothing = torch.tensor([0.1, 0.6, 0.3]).log().expand(20_000, 3), torch.zeros(20_000, 0)
    noise = Noise(nothing, -torch.empty(20_000, 3).exponential_().log())
    choices = Distribution(nothing, nothing, logits, None, [3]).act(noise).discrete
    assert (choices.flatten().bincount() / 20_000).tolist() == pytest.approx(
        [0.1, 0.6, 0.3], abs=0.01
    )


def test_the_lstm_matches_torch_and_forgets_at_an_episodes_start():
    ours, theirs = Lstm(3, 4), torch.nn.LSTMCell(3, 4)
    initialise(ours)
    order = torch.arange(16).view(4, 4)[[0, 1, 3, 2]].flatten()  # torch puts the output gate last
    theirs.weight_ih.data = ours.from_input.weight.T[order]
    theirs.weight_hh.data = ours.from_hidden.T[order]
    theirs.bias_ih.data, theirs.bias_hh.data = ours.from_input.bias[order], torch.zeros(16)
    x, memory, first = torch.randn(5, 2, 3), torch.randn(2, 8), torch.zeros(5, 2, dtype=torch.bool)
    first[2, 1] = True

    outputs, last = ours(x.flatten(0, 1), memory, first)
    state = memory.chunk(2, 1)
    for step in range(5):
        state = theirs(x[step], [each * ~first[step, :, None] for each in state])
        torch.testing.assert_close(outputs.view(5, 2, 4)[step], state[0])
    torch.testing.assert_close(last, torch.cat(state, 1))


def test_the_lstm_skips_the_steps_at_which_a_slot_waits():
    lstm, x, memory = Lstm(3, 4), torch.randn(4, 3), torch.randn(1, 8)
    initialise(lstm)
    first, waiting = torch.zeros(4, 1, dtype=torch.bool), torch.tensor([[0], [1], [0], [1]]).bool()
    outputs, last = lstm(x, memory, first, waiting)
    torch.testing.assert_close((outputs[::2], last), lstm(x[::2], memory, first[::2]))


def test_rescaling_values_keeps_the_raw_outputs():
    scale, head, x, valid = PopArt(2), Dense(3, 6), torch.randn(4, 3), torch.ones(500) > 0
    scale.update(torch.randn(500, 2), torch.zeros(2), valid, [head])
    initialise(head)

    def raw():
        return scale.to_raw(head(x).view(4, 2, 3).transpose(1, 2))

    before = raw()
    scale.update(torch.randn(500, 2) * torch.tensor([1, 50]) + 20, torch.zeros(2), valid, [head])
    assert scale.sd[1] > 10
    torch.testing.assert_close(raw(), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("side", "same_padding", "inputs"), [(84, False, 3136), (80, True, 6400)])
def test_the_atari_encoders_dense_layer(side, same_padding, inputs):
    encoder = encoders.atari((4, side, side), same_padding)
    assert encoder[-2].weight.shape == (inputs, 512)
    assert encoder(torch.zeros(2, 4, side, side)).shape == (2, 512)
