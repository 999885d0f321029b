"""The part of a network that comes before its heads."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlctl.envs.spaces import Role
from rlctl.nets.encoders import width_of
from rlctl.nets.inputs import Features, Image, Inputs, OneHot, join
from rlctl.nets.layers import Lstm, mlp
from rlctl.nets.settings import NetworkSettings

LEAST_VECTOR_WEIGHT = 128  # beside images, the vector entries weigh as much as this many numbers


class RecurrentState(NamedTuple):
    memory: Tensor  # [batch, size], from before the first step
    first: Tensor  # [time, batch]: where an episode begins, memory is wiped
    waiting: Tensor | None = None  # [time, batch]: where it is not the slot's turn, memory holds


class Body(nn.Module):
    """Encoders, joined with the vector entries, then dense layers, then memory."""

    def __init__(
        self, inputs: Inputs, role: Role, hidden: Sequence[int], settings: NetworkSettings
    ) -> None:
        super().__init__()
        readers = inputs.read_by(role)
        self.images = {n: each for n, each in readers.items() if isinstance(each, Image)}
        self.vectors = {n: each for n, each in readers.items() if not isinstance(each, Image)}
        vector_width = sum(each.width for each in self.vectors.values())
        # A few numbers would be drowned by an encoder's hundreds, so they are scaled up there.
        self.gain = math.sqrt(LEAST_VECTOR_WEIGHT / max(vector_width, 1)) if self.images else 1

        images = list(self.images.values())
        self.encoders = nn.ModuleList(each.make_encoder(settings.same_padding) for each in images)
        encoded = map(width_of, self.encoders, (image.shape for image in images))
        widths = [vector_width + sum(encoded), *hidden]
        # One-hot inputs learn better from the usual start.
        has_one_hot = any(isinstance(each, OneHot) for each in self.vectors.values())
        self.layers = mlp(widths, settings.activation, settings.spread_units and not has_one_hot)
        self.lstm = Lstm(widths[-1], settings.memory) if settings.memory else None
        self.width = widths[-1] + settings.memory
        self.in_bfloat16 = False

    def forward(
        self, features: Features, state: RecurrentState | None
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' input, [rows, width], and the memory after the last step."""
        given = {position: each for position, each in enumerate(features) if each is not None}
        parts = [given[position] for position in self.vectors]
        if self.gain > 1:
            parts = [part * self.gain for part in parts]
        for encoder, position in zip(self.encoders, self.images, strict=True):
            with self._precision(given[position]):
                parts.append(encoder(given[position]).float())
        x = self.layers(join(parts))
        if self.lstm is None or state is None:
            return x, None
        remembered, memory = self.lstm(x, *state)
        return torch.cat([x, remembered], 1), memory  # the present need not pass through memory

    def _precision(self, image: Tensor) -> AbstractContextManager[Any]:
        if not self.in_bfloat16:
            return nullcontext()
        return torch.autocast(image.device.type, torch.bfloat16, cache_enabled=False)
