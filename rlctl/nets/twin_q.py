"""Two critics that value an action, for an algorithm that learns from replay."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlctl.nets.layers import Dense, mlp
from rlctl.nets.settings import Heads

LARGEST_GAIN = 4  # stored weights depend on it, and on the formula below


class TwinQ(nn.Module):
    """Each has its own dense layers, on the critic's encoded observation joined with the action."""

    def __init__(
        self, inputs: int, components: int, hidden: Sequence[int], activation: str, heads: Heads
    ) -> None:
        super().__init__()
        streams, quantiles = self.shape = len(heads.stream_weights), heads.quantiles
        # A few components would be drowned by a wide observation, so they are scaled up there.
        self.action_gain = min(LARGEST_GAIN, max(1, math.sqrt(inputs / components)))
        widths = [inputs + components, *hidden]
        self.layers = [mlp(widths, activation, normalised=True) for _ in range(2)]
        self.heads = [Dense(widths[-1], streams * quantiles, gain=0) for _ in range(2)]
        self.parts = nn.ModuleList([*self.layers, *self.heads])

    def forward(self, observed: Tensor, action: Tensor) -> list[Tensor]:
        """Each critic's quantiles of the return in standard units, [rows, streams, quantiles]."""
        x = torch.cat([observed, action * self.action_gain], 1)
        return [
            head(layers(x)).unflatten(1, self.shape)
            for layers, head in zip(self.layers, self.heads, strict=True)
        ]
