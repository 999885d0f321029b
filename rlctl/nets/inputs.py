"""Turns raw observation entries into the standardised floats that a network reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from rlctl import imports
from rlctl.envs.spaces import Leaf, Role, Spaces
from rlctl.errors import UsageError
from rlctl.nets.encoders import ENCODERS, OwnEncoder, Shape, TooSmall
from rlctl.nets.normalisers import ObservationScale
from rlctl.nets.settings import Reading, Scaling

IMAGE_STRIDE = 17  # statistics take every so-manyth image; a prime visits every env


# For each entry: [batch, n], or an image's [batch, channels, height, width], or None if left out.
Features = list[Tensor | None]


class Vector(nn.Module):
    def __init__(self, leaf: Leaf, scaling: Scaling) -> None:
        super().__init__()
        self.width = leaf.size
        self.scale = ObservationScale(leaf.size, scaling)
        self.description = "normalised" if self.scale.learns else "as it is"

    def flat(self, entry: Tensor) -> Tensor:
        return entry.reshape(-1, self.width)

    def forward(self, entry: Tensor) -> Tensor:
        return self.scale.forward(self.flat(entry))


class OneHot(nn.Module):
    values: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.size, self.width = leaf.size, sum(leaf.choices)
        self.runs = [(len(list(run)), choices) for choices, run in groupby(leaf.choices)]
        values = [int(low) + torch.arange(n) for low, n in zip(leaf.low, leaf.choices, strict=True)]
        self.register_buffer("values", torch.cat(values), persistent=False)
        self.description = "one-hot"

    def forward(self, entry: Tensor) -> Tensor:
        numbers = entry.reshape(-1, self.size).long().split([count for count, _ in self.runs], 1)
        values = self.values.split([count * choices for count, choices in self.runs])
        hot = [
            (number[..., None] == value.view(run)).flatten(1).float()
            for number, value, run in zip(numbers, values, self.runs, strict=True)
        ]
        return join(hot)


class Image(nn.Module):
    def __init__(self, leaf: Leaf, stack: int, reading: Reading, scaling: Scaling) -> None:
        super().__init__()
        self.name, self.key, self.reading = leaf.name("obs"), leaf.key, reading
        self.encoder = reading.encoder
        frame = frame_shape(leaf, stack)
        count = leaf.size // math.prod(frame)
        self.frames = (count, *frame) if len(frame) == 3 else (count, 1, *frame)
        self.sides = frame[:2] if reading.channels_last else frame[-2:]
        (height, width), (below, right) = self.sides, reading.padding
        self.shape: Shape = (leaf.size // (height * width), height + below, width + right)
        self.scale = ObservationScale(leaf.size, scaling)
        layout = "hwc" if reading.channels_last else "chw"
        self.description = self.encoder if len(frame) == 2 else f"{self.encoder}, read as {layout}"

    def make_encoder(self, same_padding: bool) -> nn.Module:
        if ":" in self.encoder:
            module = imports.load(self.encoder)(self.shape, same_padding)
            if not isinstance(module, nn.Module):
                raise UsageError(f"{self.encoder} must return a torch module, not {module!r}.")
            return OwnEncoder(module)
        try:
            encoder = ENCODERS[self.encoder](self.shape, same_padding)
        except TooSmall:
            alone = f" (network.encoders.{self.key}=auto for this entry alone)" if self.key else ""
            raise UsageError(
                f"{self.name} is {self.sides[0]}x{self.sides[1]} pixels, too small for the "
                f"{self.encoder} encoder. Use network=auto{alone} or network=resnet, or if that "
                "size looks wrong, set network.layout."
            ) from None
        return encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    def flat(self, entry: Tensor) -> Tensor:
        """[batch, pixels * channels], with channels last: the layout that convolves fastest."""
        order = (0, 2, 3, 1, 4) if self.reading.channels_last else (0, 3, 4, 1, 2)
        return entry.reshape(-1, *self.frames).permute(order).flatten(1)

    def forward(self, entry: Tensor) -> Tensor:
        pixels = self.scale.forward(self.flat(entry)).reshape(-1, *self.sides, self.shape[0])
        below, right = self.reading.padding
        if below or right:
            pixels = nn.functional.pad(pixels, (0, 0, 0, right, 0, below))
        return pixels.permute(0, 3, 1, 2)


class Inputs(nn.Module):
    def __init__(self, spaces: Spaces, readings: Mapping[str, Reading]) -> None:
        super().__init__()
        self.readers = [
            _reader(leaf, spaces.stack, readings[leaf.key]) for leaf in spaces.observations
        ]
        self.entries = nn.ModuleList(self.readers)
        self.images = [reader for reader in self.readers if isinstance(reader, Image)]
        scales = [reader.scale for reader in self.readers if not isinstance(reader, OneHot)]
        self.scales = [scale for scale in scales if scale.learns]
        self.roles = [leaf.role for leaf in spaces.observations]
        self.vector_width = sum(r.width for r in self.readers if not isinstance(r, Image))

    def forward(self, observations: Sequence[Tensor | None]) -> Features:
        return [
            None if entry is None else reader(entry)
            for reader, entry in zip(self.readers, observations, strict=True)
        ]

    def read_by(self, network: Role) -> dict[int, "Vector | OneHot | Image"]:
        """The readers of the entries that this network sees, by the entries' positions."""
        return {
            position: reader
            for position, (reader, role) in enumerate(zip(self.readers, self.roles, strict=True))
            if role in (network, "both")
        }

    @property
    def needs_statistics(self) -> bool:
        return any(not scale.count for scale in self.scales)

    def samples(
        self, observations: Sequence[Tensor], valid: Tensor
    ) -> Iterator[tuple[ObservationScale, Tensor, Tensor]]:
        """Each normaliser, with the rows that it learns from and which of those are valid."""
        for reader, entry in zip(self.readers, observations, strict=True):
            if not isinstance(reader, OneHot) and reader.scale.learns:
                rows = slice(None, None, IMAGE_STRIDE if isinstance(reader, Image) else 1)
                yield reader.scale, reader.flat(entry[rows]), valid[rows]


def join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


def frame_shape(leaf: Leaf, stack: int) -> tuple[int, ...]:
    """The shape without the axis of our stack, nor that of an env which stacks colour frames."""
    shape = leaf.shape[1:] if stack > 1 else leaf.shape
    return shape[1:] if len(shape) == 4 else shape


def _reader(leaf: Leaf, stack: int, reading: Reading) -> Vector | OneHot | Image:
    if reading.scaling is None:
        return OneHot(leaf)
    if reading.encoder == "mlp":
        return Vector(leaf, reading.scaling)
    return Image(leaf, stack, reading, reading.scaling)
