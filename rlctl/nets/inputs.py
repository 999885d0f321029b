"""Decides how each observation entry is read, and turns raw entries into floats."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlctl import imports
from rlctl.envs.spaces import Leaf, Spaces
from rlctl.errors import UsageError, suggestion
from rlctl.nets.encoders import ENCODERS, Shape, TooSmall
from rlctl.nets.normalisers import ObservationScale, PixelScale
from rlctl.nets.settings import NetworkSettings

LOUDNESS = 128  # beside images, the vector entries weigh at least as much as this many numbers
IMAGE_STRIDE = 17  # statistics take every so-manyth image; a prime visits every env copy


class Features(NamedTuple):
    vector: list[Tensor]  # each [batch, n]
    images: list[Tensor]  # each [batch, channels, height, width], standardised


class Vector(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.width = leaf.size
        self.scale = ObservationScale(leaf.size)
        self.description = "normalised"

    def flat(self, entry: Tensor) -> Tensor:
        return entry.reshape(-1, self.width).float()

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
    def __init__(self, leaf: Leaf, stack: int, encoder: str, settings: NetworkSettings) -> None:
        super().__init__()
        self.name, self.key = leaf.name("obs"), leaf.key
        self.encoder, self.same_padding = encoder, settings.same_padding
        frame = _frame_shape(leaf, stack)
        if leaf.discrete or len(frame) not in (2, 3):
            raise UsageError(f"{self.name} is {leaf}, not an image, so {encoder} cannot read it.")
        self.channels_last = _has_channels_last(frame, settings)
        count = leaf.size // math.prod(frame)
        self.frames = (count, *frame) if len(frame) == 3 else (count, 1, *frame)
        height, width = frame[:2] if self.channels_last else frame[-2:]
        self.shape: Shape = (leaf.size // (height * width), height, width)
        self.scale = PixelScale(leaf.size, leaf.high[0] - leaf.low[0] if _is_bounded(leaf) else 0)
        layout = "hwc" if self.channels_last else "chw"
        self.description = encoder if len(frame) == 2 else f"{encoder}, read as {layout}"

    def make_encoder(self) -> nn.Module:
        make = imports.load(self.encoder) if ":" in self.encoder else ENCODERS[self.encoder]
        try:
            return make(self.shape, self.same_padding).to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
        except TooSmall:
            alone = f" (network.encoders.{self.key}=auto for this entry alone)" * bool(self.key)
            raise UsageError(
                f"{self.name} is {self.shape[1]}x{self.shape[2]} pixels, too small for the "
                f"{self.encoder} encoder. Use network=auto{alone} or network=resnet, or if that "
                "size looks wrong, set network.layout."
            ) from None

    def flat(self, entry: Tensor) -> Tensor:
        """A float copy with channels last, the layout that convolves fastest."""
        order = (0, 2, 3, 1, 4) if self.channels_last else (0, 3, 4, 1, 2)
        pixels = entry.reshape(-1, *self.frames).permute(order).flatten(1)
        return pixels.to(torch.float32, copy=True)

    def forward(self, entry: Tensor) -> Tensor:
        channels, height, width = self.shape
        scaled = self.scale.forward(self.flat(entry))
        return scaled.reshape(-1, height, width, channels).permute(0, 3, 1, 2)


class Inputs(nn.Module):
    def __init__(self, spaces: Spaces, settings: NetworkSettings) -> None:
        super().__init__()
        self.readers = [
            _reader(leaf, spaces.stack, name, settings)
            for leaf, name in zip(spaces.observations, encoder_names(spaces, settings), strict=True)
        ]
        self.entries = nn.ModuleList(self.readers)
        self.images = [reader for reader in self.readers if isinstance(reader, Image)]
        self.vector_width = sum(r.width for r in self.readers if not isinstance(r, Image))
        self.has_one_hot = any(isinstance(reader, OneHot) for reader in self.readers)
        # A few numbers would be drowned by an encoder's hundreds, so they speak louder there.
        self.gain = math.sqrt(LOUDNESS / max(self.vector_width, 1)) if self.images else 1

    def forward(self, observations: Sequence[Tensor]) -> Features:
        features = Features([], [])
        for reader, entry in zip(self.readers, observations, strict=True):
            value = reader(entry)
            if isinstance(reader, Image):
                features.images.append(value)
            else:
                features.vector.append(value * self.gain if self.gain > 1 else value)
        return features

    @property
    def needs_statistics(self) -> bool:
        return any(not isinstance(r, OneHot) and not r.scale.count for r in self.readers)

    def update(self, observations: Sequence[Tensor], valid: Tensor) -> None:
        for reader, entry in zip(self.readers, observations, strict=True):
            if not isinstance(reader, OneHot):
                rows = slice(None, None, IMAGE_STRIDE if isinstance(reader, Image) else 1)
                reader.scale.update(reader.flat(entry[rows]), valid[rows])


def join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


def encoder_names(spaces: Spaces, settings: NetworkSettings) -> list[str]:
    """For each entry, `mlp` or the name of a convolutional encoder."""
    keys = [leaf.key for leaf in spaces.observations]
    for key in set(settings.encoders) - set(keys):
        raise UsageError(f"network.encoders: there is no entry {key}. {suggestion(key, keys)}")
    known = ["auto", "mlp", *ENCODERS]
    for name in {settings.encoder, *settings.encoders.values()} - {*known, *settings.code}:
        raise UsageError(f"There is no encoder called {name}. {suggestion(name, known)}")
    names = [_encoder_name(leaf, spaces.stack, settings) for leaf in spaces.observations]
    if settings.encoder not in ("auto", "mlp", *names) and not settings.encoders:
        raise UsageError(f"The {settings.encoder} encoder needs an image. Use network=auto.")
    return names


def has_convolutions(spaces: Spaces, settings: NetworkSettings) -> bool:
    return any(name != "mlp" for name in encoder_names(spaces, settings))


def _encoder_name(leaf: Leaf, stack: int, settings: NetworkSettings) -> str:
    frame = _frame_shape(leaf, stack)
    has_sides = not leaf.discrete and len(frame) in (2, 3)
    name = settings.encoders.get(leaf.key, settings.encoder if has_sides else "mlp")
    if name != "auto":
        return name
    # Two axes may as well be a table of numbers, each with a scale of its own.
    grey = leaf.dtype == "uint8" or (_is_bounded(leaf) and min(frame, default=0) >= 32)
    if not has_sides or (len(frame) == 2 and not grey):
        return "mlp"
    side = min(frame[:2] if _has_channels_last(frame, settings) else frame[-2:])
    # Small grids hold codes more often than light, and a normaliser suits those.
    return "atari" if side >= 64 else "simple_cnn" if side >= 20 else "mlp"


def _reader(
    leaf: Leaf, stack: int, name: str, settings: NetworkSettings
) -> Vector | OneHot | Image:
    if name != "mlp":
        return Image(leaf, stack, name, settings)
    return OneHot(leaf) if leaf.discrete else Vector(leaf)


def _frame_shape(leaf: Leaf, stack: int) -> tuple[int, ...]:
    """Without the axis of our stack, nor that of an env which stacks colour frames itself."""
    shape = leaf.shape[1:] if stack > 1 else leaf.shape
    return shape[1:] if len(shape) == 4 else shape


def _is_bounded(leaf: Leaf) -> bool:
    return 0 < leaf.high[0] - leaf.low[0] < 2**16


def _has_channels_last(frame: tuple[int, ...], settings: NetworkSettings) -> bool:
    if len(frame) != 3:
        return False
    return frame[-1] <= frame[0] if settings.layout == "auto" else settings.layout == "hwc"
