"""Convolutional encoders. Each takes an image's (channels, height, width), and gives a vector."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rlctl.nets.layers import Dense

Shape = tuple[int, int, int]


class TooSmall(ValueError):
    """The image has no pixels left after the convolutions."""


def atari(shape: Shape, same_padding: bool) -> nn.Module:
    """Mnih et al. (2015)."""
    return _strided(shape, [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512, same_padding)


def simple_cnn(shape: Shape, same_padding: bool) -> nn.Module:
    """Mnih et al. (2013)."""
    return _strided(shape, [(16, 8, 4), (32, 4, 2)], 256, same_padding)


def resnet(shape: Shape, same_padding: bool) -> nn.Module:
    """Espeholt et al. (2018), which is always padded."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width in (16, 32, 32):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(width), Residual(width)]
        channels, sides = width, [math.ceil(side / 2) for side in sides]
    head = Dense(channels * math.prod(sides), 256, gain=0.1)  # the residual sums grow large
    return nn.Sequential(*layers, nn.ReLU(), FlattenPixels(), head, nn.ReLU())


ENCODERS: dict[str, Callable[[Shape, bool], nn.Module]] = {
    "atari": atari,
    "simple_cnn": simple_cnn,
    "resnet": resnet,
}


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x.relu()).relu())
        return x + change


class FlattenPixels(nn.Module):
    """Flattens in channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _strided(
    shape: Shape, convolutions: Sequence[tuple[int, int, int]], outputs: int, same_padding: bool
) -> nn.Module:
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
        layers += [nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True)]
        channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
    dense = Dense(channels * math.prod(sides), outputs)
    return nn.Sequential(*layers, FlattenPixels(), dense, nn.ReLU())


def width_of(encoder: nn.Module, shape: Shape) -> int:
    with torch.no_grad():
        return int(encoder(torch.zeros(1, *shape)).shape[1])
