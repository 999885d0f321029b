"""Convolutional encoders. Each takes an image's (channels, height, width), and gives a vector."""

import math
from collections.abc import Callable, Sequence
from typing import cast

from torch import Tensor, nn

from rlctl.nets.layers import Conv, Dense

Shape = tuple[int, int, int]
# The channels, kernel and stride of each convolution.
STRIDED = {"atari": [(32, 8, 4), (64, 4, 2), (64, 3, 1)], "simple_cnn": [(16, 8, 4), (32, 4, 2)]}


class TooSmall(ValueError):
    """The image has no pixels left after the convolutions."""


def atari(shape: Shape, same_padding: bool) -> nn.Sequential:
    """The three convolutions and dense layer of Mnih et al. (2015)."""
    return _strided(shape, STRIDED["atari"], 512, same_padding)


def simple_cnn(shape: Shape, same_padding: bool) -> nn.Sequential:
    """The two convolutions and dense layer of Mnih et al. (2013)."""
    return _strided(shape, STRIDED["simple_cnn"], 256, same_padding)


def resnet(shape: Shape, same_padding: bool) -> nn.Sequential:
    """The residual network of Espeholt et al. (2018). It is always padded."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width in (16, 32, 32):
        layers += [Conv(channels, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(width), Residual(width)]
        channels, sides = width, [math.ceil(side / 2) for side in sides]
    head = Dense(channels * math.prod(sides), 256, gain=0.1)  # the residual sums grow large
    return nn.Sequential(*layers, nn.ReLU(), FlattenPixels(), head, nn.ReLU())


def board(shape: Shape, same_padding: bool) -> nn.Sequential:
    """Two 3x3 convolutions with no stride, for a small grid in which every cell matters."""
    channels, height, width = shape
    if min(height, width) < 3:
        raise TooSmall
    first = [nn.ZeroPad2d(1), Conv(channels, 32, 3), nn.ReLU(inplace=True)]
    second = [Conv(32, 32, 3), nn.ReLU(inplace=True)]
    dense = Dense(32 * (height - 2) * (width - 2), 128)
    return nn.Sequential(*first, *second, FlattenPixels(), dense, nn.ReLU())


ENCODERS: dict[str, Callable[[Shape, bool], nn.Sequential]] = {
    "atari": atari,
    "simple_cnn": simple_cnn,
    "resnet": resnet,
    "board": board,
}


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Conv(channels, channels, 3, padding=1)
        self.second = Conv(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x.relu()).relu())
        return x + change


class FlattenPixels(nn.Module):
    """Flattens in channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _strided(
    shape: Shape, convolutions: Sequence[tuple[int, int, int]], outputs: int, same_padding: bool
) -> nn.Sequential:
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width, kernel, stride in convolutions:
        if same_padding:  # TensorFlow's SAME: any odd pixel goes after
            extra = [max(kernel - (side % stride or stride), 0) for side in sides]
            top, left = (total // 2 for total in extra)
            layers.append(nn.ZeroPad2d((left, extra[1] - left, top, extra[0] - top)))
            sides = [side + total for side, total in zip(sides, extra, strict=True)]
        if min(sides) < kernel:
            raise TooSmall
        layers += [Conv(channels, width, kernel, stride), nn.ReLU(inplace=True)]
        channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
    dense = Dense(channels * math.prod(sides), outputs)
    return nn.Sequential(*layers, FlattenPixels(), dense, nn.ReLU())


def remainder_padding(encoder: str, side: int) -> int:
    """The fewest pixels to add to a side so that no unpadded convolution skips its last ones."""
    window, stride = 1, 1  # of one output of the last convolution, in the image's pixels
    for _, kernel, step in STRIDED.get(encoder, []):
        window, stride = window + (kernel - 1) * stride, stride * step
    return (window - side) % stride if side >= window else 0


def width_of(encoder: nn.Sequential) -> int:
    """How many numbers one of these encoders gives. Each ends in a dense layer and a ReLU."""
    return len(cast(Dense, encoder[-2]).bias)
