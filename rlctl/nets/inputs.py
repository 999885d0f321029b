"""Turns raw observation entries into the standardised floats that a network reads."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from rlctl.envs.spaces import Leaf, Role, Spaces
from rlctl.errors import UsageError
from rlctl.nets.encoders import ENCODERS, Shape, TooSmall
from rlctl.nets.normalisers import ObservationScale
from rlctl.nets.settings import Reading

IMAGE_STRIDE = 17  # statistics take every so-manyth image; a prime visits every env


# For each entry: [batch, *its reader's shape], or None if it is left out.
Features = list[Tensor | None]


class Reader(nn.Module):
    """Brings one entry into the `shape` that its `encoder` takes. With mlp it has none."""

    def __init__(self, leaf: Leaf, encoder: str, shape: tuple[int, ...], treatment: str) -> None:
        super().__init__()
        self.name, self.encoder, self.shape = leaf.name("obs"), encoder, shape
        self.description = treatment if encoder == "mlp" else f"{encoder}, {treatment}"


class Scaled(Reader):
    def __init__(self, leaf: Leaf, reading: Reading, shape: tuple[int, ...], numbers: int) -> None:
        """Each of a sample's `numbers` has its own statistics."""
        assert reading.scaling
        scale = ObservationScale(numbers, reading.scaling)
        super().__init__(leaf, reading.encoder, shape, "normalised" if scale.learns else "as it is")
        self.scale = scale

    @abstractmethod
    def samples(self, entry: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that the normaliser learns from, and which of them are valid."""


class Vector(Scaled):
    def __init__(self, leaf: Leaf, reading: Reading) -> None:
        super().__init__(leaf, reading, (leaf.size,), leaf.size)

    def samples(self, entry: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        return entry.reshape(-1, *self.shape), valid

    def forward(self, entry: Tensor) -> Tensor:
        return self.scale.forward(entry.reshape(-1, *self.shape))


class Table(Scaled):
    """Rows of entities, which share one normaliser. Stacked frames are joined row by row."""

    def __init__(self, leaf: Leaf, reading: Reading) -> None:
        rows = leaf.shape[-2]
        super().__init__(leaf, reading, (rows, leaf.size // rows), leaf.size // rows)
        self.frames = (math.prod(leaf.shape[:-2]), *leaf.shape[-2:])

    def samples(self, entry: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        return self._entities(entry), valid[:, None].expand(-1, self.shape[0]).flatten()

    def forward(self, entry: Tensor) -> Tensor:
        return self.scale.forward(self._entities(entry)).view(-1, *self.shape)

    def _entities(self, entry: Tensor) -> Tensor:
        return entry.reshape(-1, *self.frames).transpose(1, 2).reshape(-1, self.shape[1])


class OneHot(Reader):
    values: Tensor

    def __init__(self, leaf: Leaf, reading: Reading) -> None:
        super().__init__(leaf, reading.encoder, (sum(leaf.choices),), "one-hot")
        self.size = leaf.size
        self.runs = [(len(list(run)), choices) for choices, run in groupby(leaf.choices)]
        values = [int(low) + torch.arange(n) for low, n in zip(leaf.low, leaf.choices, strict=True)]
        self.register_buffer("values", torch.cat(values), persistent=False)

    def forward(self, entry: Tensor) -> Tensor:
        numbers = entry.reshape(-1, self.size).long().split([count for count, _ in self.runs], 1)
        values = self.values.split([count * choices for count, choices in self.runs])
        hot = [
            (number[..., None] == value.view(run)).flatten(1).float()
            for number, value, run in zip(numbers, values, self.runs, strict=True)
        ]
        return join(hot)


class Image(Scaled):
    shape: Shape

    def __init__(self, leaf: Leaf, stack: int, reading: Reading) -> None:
        frame = frame_shape(leaf, stack)
        sides = frame[:2] if reading.channels_last else frame[-2:]
        (height, width), (below, right) = sides, reading.padding
        shape = (leaf.size // (height * width), height + below, width + right)
        super().__init__(leaf, reading, shape, leaf.size)
        self.key, self.reading, self.sides = leaf.key, reading, sides
        count = leaf.size // math.prod(frame)
        self.frames = (count, *frame) if len(frame) == 3 else (count, 1, *frame)
        layout = "hwc" if reading.channels_last else "chw"
        self.description = self.encoder if len(frame) == 2 else f"{self.encoder}, read as {layout}"

    def convolutions(self, same_padding: bool) -> nn.Sequential:
        """A new one of the built-in encoders."""
        try:
            encoder = ENCODERS[self.encoder](self.shape, same_padding)
        except TooSmall:
            alone = f" (network.encoders.{self.key}=auto for this entry alone)" if self.key else ""
            raise UsageError(
                f"{self.name} is {self.sides[0]}x{self.sides[1]} pixels, too small for the "
                f"{self.encoder} encoder. Use network=auto{alone} or network=resnet, or if that "
                "size looks wrong, set network.layout."
            ) from None
        return encoder.to(memory_format=torch.channels_last)

    def samples(self, entry: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        return self.flat(entry[::IMAGE_STRIDE]), valid[::IMAGE_STRIDE]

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
        scales = [reader.scale for reader in self.readers if isinstance(reader, Scaled)]
        self.scales = [scale for scale in scales if scale.learns]
        self.roles = [leaf.role for leaf in spaces.observations]
        self.vector_width = sum(math.prod(r.shape) for r in self.readers if r not in self.images)

    def forward(self, observations: Sequence[Tensor | None]) -> Features:
        return [
            None if entry is None else reader(entry)
            for reader, entry in zip(self.readers, observations, strict=True)
        ]

    def read_by(self, network: Role) -> dict[int, Reader]:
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
            if isinstance(reader, Scaled) and reader.scale.learns:
                yield reader.scale, *reader.samples(entry, valid)


def join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


def frame_shape(leaf: Leaf, stack: int) -> tuple[int, ...]:
    """The shape without the axis of our stack, nor that of an env which stacks colour frames."""
    shape = leaf.shape[1:] if stack > 1 else leaf.shape
    return shape[1:] if len(shape) == 4 else shape


def has_sides(leaf: Leaf, stack: int) -> bool:
    """Whether an entry has the axes of an image."""
    return not leaf.discrete and len(frame_shape(leaf, stack)) in (2, 3)


def is_image(leaf: Leaf, stack: int, encoder: str) -> bool:
    return has_sides(leaf, stack) and encoder not in ("mlp", "attention")


def _reader(leaf: Leaf, stack: int, reading: Reading) -> Reader:
    if reading.scaling is None:
        return OneHot(leaf, reading)
    if is_image(leaf, stack, reading.encoder):
        return Image(leaf, stack, reading)
    return Table(leaf, reading) if reading.encoder == "attention" else Vector(leaf, reading)
