"""Converts between the model's actions and the env's own, in its units, shapes and dtypes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlctl.envs.spaces import Leaf
from rlctl.nets.distributions import Action


def no_bound(dtype: str) -> float:
    """The size from which a bound means "none": envs often write their dtype's largest number."""
    kind = np.dtype(dtype)
    if kind.itemsize < 4:  # all of such a range is often meant, as in 0 to 255
        return math.inf
    # float32's limit is common in float64 spaces too.
    return 1e38 if kind.kind == "f" else 0.99 * np.iinfo(kind).max


def is_bounded(leaf: Leaf) -> bool:
    return max(map(abs, leaf.low + leaf.high)) < no_bound(leaf.dtype)


class LeafCodec(nn.Module):
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.leaf, self.dtype = leaf, getattr(torch, leaf.dtype)
        self.whole = not self.dtype.is_floating_point
        low, high = (torch.tensor(bound, dtype=torch.float64) for bound in (leaf.low, leaf.high))
        has_low, has_high = (bound.abs() < no_bound(leaf.dtype) for bound in (low, high))
        if self.whole:  # doubles hold these exactly
            low, high = (
                low.where(has_low, low.clamp(min=-(2**53))),
                high.where(has_high, high.clamp(max=2**53)),
            )
        open_centre = torch.where(has_low, low + 1, torch.where(has_high, high - 1, 0))
        centre = torch.where(has_low & has_high, (low + high) / 2, open_centre)
        radius = torch.where(has_low & has_high, (high - low + self.whole) / 2, 1)
        working = torch.float32 if leaf.dtype == "float32" else torch.float64
        for name, value in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            dtype = torch.int64 if leaf.discrete else working
            self.register_buffer(name, value.to(dtype), persistent=False)

    def decode(self, part: Tensor) -> Tensor:
        if self.leaf.discrete:
            value = part + self.low
        else:
            value = part.to(self.centre.dtype) * self.radius + self.centre
            value = (value.round() if self.whole else value).maximum(self.low).minimum(self.high)
        return value.to(self.dtype).reshape(-1, *self.leaf.shape)

    def encode(self, value: Tensor) -> Tensor:
        value = value.reshape(-1, self.leaf.size).to(self.low.dtype)
        value = value.maximum(self.low).minimum(self.high)
        if self.leaf.discrete:
            return value - self.low
        return ((value - self.centre) / self.radius.clamp(min=1e-30)).float()


class ActionCodec(nn.Module):
    def __init__(self, leaves: Sequence[Leaf]) -> None:
        super().__init__()
        self.codecs = [LeafCodec(leaf) for leaf in leaves]
        self.entries = nn.ModuleList(self.codecs)

    def decode(self, action: Action) -> list[Tensor]:
        """The env's action, clipped to its space, as one array per leaf."""
        used, values = [0, 0], []
        for codec in self.codecs:
            kind = int(codec.leaf.discrete)
            values.append(codec.decode(action[kind].narrow(1, used[kind], codec.leaf.size)))
            used[kind] += codec.leaf.size
        return values

    def encode(self, values: Sequence[Tensor]) -> Action:
        parts = [codec.encode(value) for codec, value in zip(self.codecs, values, strict=True)]
        continuous = [part for part in parts if part.is_floating_point()]
        discrete = [part for part in parts if not part.is_floating_point()]
        nothing = parts[0][:, :0]
        return Action(
            torch.cat(continuous or [nothing.float()], 1),
            torch.cat(discrete or [nothing.long()], 1),
        )
