"""A new encoder in one file: it sees what is in an image, but not where.

rlctl train --config-dir examples/extending network=pooled env=CarRacing-v3
"""

from torch import nn


def pooled(shape, same_padding):
    channels, _height, _width = shape
    convolution = nn.Conv2d(channels, 32, kernel_size=3, stride=2)
    return nn.Sequential(convolution, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
