"""Running statistics of observations and of value targets. Both are saved with the weights."""

import torch
from torch import Tensor, nn

from rlctl.nets.layers import Dense


def moments(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 mean and variance of the valid rows. x is [rows, n], and valid [rows]."""
    weights = valid.float()[:, None]
    count = weights.sum().clamp(min=1)
    mean = (x * weights).sum(0, dtype=torch.float64) / count
    deviation = (x - mean.float()) * weights
    return mean, (deviation * deviation).sum(0, dtype=torch.float64) / count


def moving_rate(rows: int) -> float:
    """A moving average's rate, for the same pace with batches of any size."""
    return float(1 - 0.9 ** (rows / 2048))


class ObservationScale(nn.Module):
    """Standardises by all observations so far. Until it has seen some, it gives zeros."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    factor: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        for name in ("shift", "factor"):
            self.register_buffer(name, torch.zeros(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.factor).clamp(-10, 10)

    def update(self, x: Tensor, valid: Tensor) -> None:
        """Merges in a batch, after Chan et al. (1979)."""
        mean, variance = moments(x, valid)
        added = valid.sum(dtype=torch.float64)
        share = added / self.count.add_(added).clamp(min=1)
        moved = mean - self.mean
        self.variance.lerp_(variance, share).add_(moved * moved * share * (1 - share))
        self.mean.add_(moved * share)
        self.shift.copy_(self.mean)
        self.factor.copy_(self.spread().rsqrt())

    def spread(self) -> Tensor:
        return self.variance + 1e-10


class PixelScale(ObservationScale):
    """Takes the mean image away, so that what moves stands out. All pixels share one factor."""

    def __init__(self, size: int, extent: float) -> None:
        super().__init__(size)
        self.floor = (extent / 16) ** 2 + 1e-10  # for scenes that have hardly changed so far

    def forward(self, x: Tensor) -> Tensor:
        """Works in place: a batch of images is large."""
        return x.sub_(self.shift).mul_(self.factor)

    def spread(self) -> Tensor:
        return self.variance.mean() + self.floor


class ValueScale(nn.Module):
    """Lets the critic work in standard units at any scale of reward (van Hasselt et al., 2016)."""

    seen: Tensor  # the total weight in the moving averages, which tends to 1
    mean: Tensor
    variance: Tensor
    sd: Tensor

    def __init__(self, streams: int) -> None:
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))
        for name in ("mean", "variance", "sd"):
            self.register_buffer(name, torch.zeros(streams))

    def to_raw(self, standard: Tensor) -> Tensor:
        return standard * self.sd + self.mean

    def to_standard(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.sd

    @torch.no_grad()
    def update(self, targets: Tensor, correction: Tensor, valid: Tensor, head: Dense) -> None:
        """Follows the targets, and rescales `head` so that its raw outputs move by `correction`."""
        rate = moving_rate(len(targets))
        share = rate / self.seen.mul_(1 - rate).add_(rate)
        batch_mean, batch_variance = (each.float() for each in moments(targets, valid))
        moved = batch_mean - self.mean
        self.variance.lerp_(batch_variance, share).add_(moved * moved * share * (1 - share))
        mean = self.mean + moved * share
        # The floor leaves room to move when all targets are alike.
        sd = (self.variance + (0.03 * mean).square() + 1e-20).sqrt()
        shift = torch.where(self.sd > 0, self.mean - mean + correction, 0)
        shrink, offset = self.sd / sd, shift / sd
        head.weight.view(len(head.weight), len(sd), -1).mul_(shrink[:, None])
        head.bias.view(len(sd), -1).mul_(shrink[:, None]).add_(offset[:, None])
        self.mean.copy_(mean)
        self.sd.copy_(sd)
