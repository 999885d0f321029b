"""Encoders as users write them, for pictures of 20 by 20."""

import torch
from torch import nn

SHARED = nn.Sequential(nn.Flatten(), nn.Linear(1200, 4))


def pretrained(shape, same_padding):
    convolution = nn.Conv2d(shape[0], 4, 5, 5)
    nn.init.constant_(convolution.weight, 0.03125)
    return nn.Sequential(convolution, nn.ReLU(), nn.Flatten())


def frozen(shape, same_padding):
    backbone = nn.Sequential(nn.BatchNorm2d(3), pretrained(shape, same_padding))
    return nn.Sequential(backbone.requires_grad_(False).eval(), nn.Linear(64, 5))


def with_modes(shape, same_padding):
    return nn.Sequential(pretrained(shape, same_padding), nn.BatchNorm1d(64), nn.Dropout(0.3))


def only_batch_norm(shape, same_padding):
    return nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0.3), pretrained(shape, same_padding))


def wide(shape, same_padding):
    return nn.Sequential(nn.Flatten(), nn.Linear(1200, 3), nn.Linear(3, 1600))


def shared(shape, same_padding):
    return SHARED


def unflattened(shape, same_padding):
    return nn.Conv2d(shape[0], 4, 5, 5)


class Handwritten(nn.Module):
    """It flattens by `view`, has a layer that it never uses, and holds an infinite buffer."""

    def __init__(self, shape, same_padding):
        super().__init__()
        self.convolution, self.classifier = nn.Conv2d(shape[0], 4, 5, 5), nn.Linear(64, 10)
        self.register_buffer("least", torch.tensor(-torch.inf))

    def forward(self, image):
        return self.convolution(image).view(image.size(0), -1).maximum(self.least)
