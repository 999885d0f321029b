"""Dense layers and the LSTM."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rlctl import machine

SMALLER = "Lower network.hidden or network.memory, or make the observation smaller."
ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
}


class Dense(nn.Module):
    """nn.Linear with its weight kept as [inputs, outputs], which acts without a transpose.

    `initialise` or a checkpoint fills the weight. Until then it takes no memory, so a network
    that is too large can still be refused.
    """

    def __init__(
        self, inputs: int, outputs: int, gain: float = math.sqrt(2), offsets: float = 0
    ) -> None:
        super().__init__()
        machine.check_fits(f"A layer of {inputs:,} by {outputs:,}", 4 * inputs * outputs, SMALLER)
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain, self.offsets = gain, offsets  # the size of the first weights, and of the biases

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


class Conv(nn.Conv2d):
    """A convolution that `initialise` fills. Those in a user's module keep their own weights."""


class RmsNorm(nn.Module):
    """x / √mean(x²), over each row. It has no weights, since a dense layer is always next."""

    def forward(self, x: Tensor) -> Tensor:
        return x * ((x * x).mean(1, keepdim=True) + 1e-6).rsqrt()


def mlp(
    widths: Sequence[int], activation: str, spreads_units: bool = False, normalised: bool = False
) -> nn.Sequential:
    """Dense layers. A first one that widens its inputs may start with its units spread out.

    Its weights then give each unit a variance of 1, and its biases are random. With the usual
    start, a few inputs leave many units nearly linear, and all bending at one place.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        is_spread = spreads_units and not layers and inputs < outputs
        start = (math.sqrt(outputs / inputs), 0.5) if is_spread else ()
        layers.append(Dense(inputs, outputs, *start))
        if normalised:
            layers.append(RmsNorm())
        layers.append(ACTIVATIONS[activation]())
    return nn.Sequential(*layers)


class Lstm(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.units = units
        self.from_input = Dense(inputs, 4 * units, gain=1)
        self.from_hidden = nn.Parameter(torch.zeros(units, 4 * units))

    def forward(
        self, x: Tensor, memory: Tensor, first: Tensor, waiting: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs and the last memory, which is wiped where `first` and held where `waiting`.

        x is [time * batch, inputs], memory [batch, 2 units], and the flags [time, batch].
        """
        hidden, cell = memory.chunk(2, dim=1)
        projections = self.from_input(x).view(first.shape[0], -1, 4 * self.units)
        keeps, outputs = (~first).float()[..., None], []
        for step, (projected, keep) in enumerate(
            zip(projections.unbind(), keeps.unbind(), strict=True)
        ):
            old_hidden = hidden * keep
            summed = torch.addmm(projected, old_hidden, self.from_hidden)
            gates, candidate = summed.split([3 * self.units, self.units], dim=1)
            input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, dim=1)
            old_cell = cell * keep
            cell = forget_gate * old_cell + input_gate * candidate.tanh()
            hidden = output_gate * cell.tanh()
            outputs.append(hidden)
            if waiting is not None:
                waits = waiting[step, :, None]
                hidden, cell = old_hidden.where(waits, hidden), old_cell.where(waits, cell)
        return torch.cat(outputs), torch.cat([hidden, cell], dim=1)


@torch.no_grad()
def initialise(module: nn.Module) -> None:
    """Gives rlctl's own layers orthogonal weights. Loading a policy skips it."""
    for layer in module.modules():
        if isinstance(layer, Dense):
            nn.init.orthogonal_(layer.weight, layer.gain)
            layer.bias.normal_(0, layer.offsets)
        elif isinstance(layer, Conv):
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), math.sqrt(2)))
            if layer.bias is not None:
                layer.bias.zero_()
        elif isinstance(layer, Lstm):
            nn.init.orthogonal_(layer.from_hidden)
            layer.from_input.bias[layer.units : 2 * layer.units] = 1  # hold on to the cell at first
