"""The part of a network that comes before its heads."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlctl.envs.spaces import Role
from rlctl.nets.attention import Attention
from rlctl.nets.encoders import width_of
from rlctl.nets.inputs import Features, Image, Inputs, OneHot, Reader, join
from rlctl.nets.layers import Lstm, mlp
from rlctl.nets.own_modules import OwnModule
from rlctl.nets.settings import NetworkSettings

LEAST_VECTOR_WEIGHT = 128  # beside images, the vector entries weigh as much as this many numbers
Encoder = nn.Sequential | Attention | OwnModule


class RecurrentState(NamedTuple):
    memory: Tensor  # [batch, size], from before the first step
    first: Tensor  # [time, batch]: where an episode begins, memory is wiped
    waiting: Tensor | None = None  # [time, batch]: where it is not the slot's turn, memory holds


class Body(nn.Module):
    """Encoders, joined with the vector entries, then dense layers, then memory.

    A user's module for the whole body, `own`, comes before the dense layers.
    """

    def __init__(
        self,
        inputs: Inputs,
        role: Role,
        own: str | None,
        hidden: Sequence[int],
        settings: NetworkSettings,
        normalised: bool = False,
    ) -> None:
        super().__init__()
        readers = inputs.read_by(role)
        self.encoded = {n: each for n, each in readers.items() if each.encoder != "mlp"}
        self.vectors = {n: each for n, each in readers.items() if each.encoder == "mlp"}
        vector_width = sum(each.shape[0] for each in self.vectors.values())
        # A few numbers would be drowned by an image's hundreds, so they are scaled up there.
        has_images = any(isinstance(each, Image) for each in readers.values())
        self.gain = math.sqrt(LEAST_VECTOR_WEIGHT / max(vector_width, 1)) if has_images else 1

        encoders = [_encoder(each, vector_width, settings) for each in self.encoded.values()]
        self.encoders = nn.ModuleList(encoders)
        joined = vector_width + sum(map(_width, encoders))
        self.own = OwnModule(own, (joined,), settings.same_padding) if own else None
        widths = [self.own.width if self.own else joined, *hidden]
        # One-hot inputs learn better from the usual start.
        has_one_hot = any(isinstance(each, OneHot) for each in self.vectors.values())
        spreads_units = settings.spread_units and not has_one_hot
        self.layers = mlp(widths, settings.activation, spreads_units, normalised)
        self.lstm = Lstm(widths[-1], settings.memory) if settings.memory else None
        self.width = widths[-1] + settings.memory
        self.in_bfloat16 = False

    def forward(
        self, features: Features, state: RecurrentState | None
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' input, [rows, width], and the memory after the last step."""
        given = {position: each for position, each in enumerate(features) if each is not None}
        vectors = [given[position] for position in self.vectors]
        parts = [each * self.gain if self.gain > 1 else each for each in vectors]
        for encoder, (position, reader) in zip(self.encoders, self.encoded.items(), strict=True):
            if isinstance(encoder, Attention):
                parts.append(encoder(given[position], join(vectors) if vectors else None))
            else:
                with self._precision(reader, given[position].device):
                    parts.append(encoder(given[position]).float())
        x = self.layers(self.own(join(parts)) if self.own else join(parts))
        if self.lstm is None or state is None:
            return x, None
        remembered, memory = self.lstm(x, *state)
        return torch.cat([x, remembered], 1), memory  # the present need not pass through memory

    def _precision(self, reader: Reader, device: torch.device) -> AbstractContextManager[Any]:
        if not (self.in_bfloat16 and isinstance(reader, Image)):
            return nullcontext()
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def _encoder(reader: Reader, vector_width: int, settings: NetworkSettings) -> Encoder:
    if ":" in reader.encoder:
        return OwnModule(reader.encoder, reader.shape, settings.same_padding)
    if isinstance(reader, Image):
        return reader.convolutions(settings.same_padding)
    return Attention(reader.shape[1], vector_width)


def _width(encoder: Encoder) -> int:
    return width_of(encoder) if isinstance(encoder, nn.Sequential) else encoder.width
