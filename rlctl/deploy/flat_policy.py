"""A policy on the flat arrays of floats that its C function takes and gives."""

import math

import torch
from torch import Tensor, nn

from rlctl.deploy.exported import ExportedPolicy, gumbel
from rlctl.nets.distributions import Noise


class FlatPolicy(nn.Module):
    """Acts on one observation. Its inputs are those of `sizes` that are not empty, as [1, size].

    C has no generator of its own to sample with, so the noise comes from `uniform`.
    """

    def __init__(self, policy: ExportedPolicy) -> None:
        super().__init__()
        self.policy, self.spaces = policy, policy.model.spaces
        choices = sum(self.spaces.branches)
        self.draws = [self.spaces.continuous_size] * 2 + [choices]
        self.sizes = {
            "observation": sum(leaf.size for leaf in self.spaces.for_actor),
            "mask": choices if self.spaces.mask else 0,
            "memory": policy.model.actor_memory,
            "uniform": sum(self.draws) if policy.samples else 0,
        }
        self.action_size = sum(leaf.size for leaf in self.spaces.actions)
        self.input_names = [name for name, size in self.sizes.items() if size]
        self.output_names = ["action", "next_memory"] if self.sizes["memory"] else ["action"]

    def example(self) -> tuple[Tensor, ...]:
        dtypes = {"mask": torch.uint8}
        return tuple(
            torch.ones(1, self.sizes[name], dtype=dtypes.get(name)) for name in self.input_names
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named, leaves = dict(zip(self.input_names, inputs, strict=True)), self.spaces.for_actor
        parts = named["observation"].split([leaf.size for leaf in leaves], 1)
        given = [part.reshape(1, *leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        if "mask" in named:
            given.append(named["mask"].bool())
        if "memory" in named:
            given.append(named["memory"])
        distribution, memory = self.policy.distribution(*given)
        noise = self._noise(named["uniform"]) if "uniform" in named else None
        actions = self.policy.model.codec.decode(distribution.act(noise))
        action = torch.cat([each.reshape(1, -1).float() for each in actions], 1)
        return (action,) if memory is None else (action, memory)

    def _noise(self, uniform: Tensor) -> Noise:
        """The normal part is by the Box-Muller transform."""
        radii, angles, rest = uniform.split(self.draws, 1)
        return Noise((-2 * radii.log()).sqrt() * (math.tau * angles).cos(), gumbel(rest))
