"""The module that an export holds."""

import torch
from torch import Tensor, nn

from rlctl.envs.spaces import MASK_KEY
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import Distribution, Noise
from rlctl.nets.model import Model


def gumbel(uniform: Tensor) -> Tensor:
    return -(-uniform.log()).log()


class ExportedPolicy(nn.Module):
    """The model's action path, with flat inputs and outputs in the spaces' own dtypes."""

    def __init__(self, model: Model, samples: bool) -> None:
        super().__init__()
        self.samples = samples
        self.model, spaces = model, model.spaces
        self.input_names = [leaf.name("obs") for leaf in spaces.for_actor]
        self.output_names = [leaf.name("action") for leaf in spaces.actions]
        if spaces.mask:
            self.input_names.append(MASK_KEY)
        if model.actor_memory:
            self.input_names.append("memory")
            self.output_names.append("next_memory")

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        distribution, memory = self.distribution(*inputs)
        noise = self.noise(inputs[0].shape[0]) if self.samples else None
        actions = self.model.codec.decode(distribution.act(noise))
        outputs = actions if memory is None else [*actions, memory]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def noise(self, batch: int) -> Noise:
        """Drawn by the runtime's own generator."""
        spaces = self.model.spaces
        # Some runtimes draw exactly 1, whose infinite Gumbel value would outweigh a mask.
        uniform = torch.rand(batch, sum(spaces.branches)).clamp(1e-7, 1 - 1e-7)
        return Noise(torch.randn(batch, spaces.continuous_size), gumbel(uniform))

    def distribution(self, *inputs: Tensor) -> tuple[Distribution, Tensor | None]:
        named = dict(zip(self.input_names, inputs, strict=True))
        observations = [
            named[leaf.name("obs")].to(getattr(torch, leaf.stored_dtype))
            if leaf.role != "critic"
            else None
            for leaf in self.model.spaces.observations
        ]
        state = None
        if (memory := named.get("memory")) is not None:  # the caller wipes it between episodes
            state = RecurrentState(memory, memory.new_zeros(1, memory.shape[0], dtype=torch.bool))
        return self.model.policy(observations, named.get(MASK_KEY), state)
