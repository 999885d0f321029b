"""Running statistics of observations and of value targets. Both are saved with the weights."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlctl.nets.layers import Dense
from rlctl.nets.outliers import survey
from rlctl.nets.settings import Scaling

USUAL_SDS = 10  # a value this near the mean is never an outlier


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
    """Standardises by all observations so far: clip((x - mean) / sd, -limit, limit).

    sd² = max(variance, (least_sd · d)²) + floor, where the variance is averaged over the numbers
    of a group, and d is the geometric mean of their departures from the usual value. Outliers are
    left out of the mean and the variance, so d is what sizes a number that is nearly always the
    same, such as a rare flag. A group that has never varied gives zeros.

    To take in a batch, call `find_suspects`, `bound_outliers` and `update`, in that order.
    The first and the last can be captured.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    departures: Tensor  # how many there have been
    log_departures: Tensor  # the sum of the logarithms of their sizes
    shift: Tensor
    factor: Tensor
    suspect: Tensor  # the numbers that the latest batch has values of outside their usual range
    low: Tensor  # that batch's values are clipped to these for the statistics
    high: Tensor

    def __init__(self, size: int, scaling: Scaling) -> None:
        super().__init__()
        self.scaling, self.dtype = scaling, getattr(torch, scaling.dtype)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance", "departures", "log_departures", "low", "high"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        for name in ("shift", "factor"):
            self.register_buffer(name, torch.zeros(size, dtype=self.dtype))
        self.register_buffer("suspect", torch.zeros(size, dtype=torch.bool))
        self.learns = scaling.fixed_factor is None
        self.factor.fill_(scaling.fixed_factor or 0)

    def forward(self, x: Tensor) -> Tensor:
        """x is [rows, size], of any dtype. Works on one copy, since a batch of images is large."""
        if torch.compiler.is_exporting():  # torch 2.7 cannot export a change to such a copy
            centred = x.to(self.dtype) - self.shift
        else:
            centred = x.to(self.dtype, copy=True).sub_(self.shift)
        scaled = centred.mul_(self.factor)
        return scaled.clamp_(-self.scaling.limit, self.scaling.limit).float()

    def find_suspects(self, x: Tensor, valid: Tensor) -> None:
        farthest = ((x.double() - self.mean).abs() * valid[:, None]).amax(0)
        self.suspect.copy_(farthest > USUAL_SDS * self.variance.sqrt())
        self.low.fill_(-math.inf)
        self.high.fill_(math.inf)

    def bound_outliers(self, x: Tensor, valid: Tensor) -> None:
        """Looks closely at the suspects, on the host. In most batches there are none."""
        if not self.scaling.skips_outliers:
            return
        suspects = self.suspect.nonzero()[:, 0]
        mean, reach = self.mean[suspects], USUAL_SDS * self.variance[suspects].sqrt()
        if not self.count:
            mean, reach = torch.zeros_like(mean), torch.full_like(reach, -math.inf)  # no range yet
        columns = x[:, suspects][valid].T.contiguous()
        found = survey(*(each.cpu().numpy() for each in (columns, mean - reach, mean + reach)))
        median, low, high, departures, logs = (torch.tensor(each).to(x.device) for each in found)
        self.low[suspects], self.high[suspects] = low, high
        self.departures[suspects] += departures
        self.log_departures[suspects] += logs
        if not self.count:
            self.mean[suspects] = median  # so that a constant's variance comes out as exactly 0

    def update(self, x: Tensor, valid: Tensor) -> None:
        """Merges in a batch, as deviations from the mean so far."""
        deviation = (x.double().clamp(self.low, self.high) - self.mean) * valid[:, None]
        added = valid.sum(dtype=torch.float64)
        total = self.count.add_(added).clamp(min=1)
        moved = deviation.sum(0) / total
        squares = (deviation * deviation).sum(0) / total
        self.variance.mul_(1 - added / total).add_(squares - moved * moved).clamp_(min=0)
        self.mean.add_(moved)
        self.shift.copy_(self.mean)
        sd = self.sd()
        factor = torch.where(sd > 0, 1 / sd, 0).clamp(max=torch.finfo(self.dtype).max)
        self.factor.view(-1, len(factor)).copy_(factor)

    def sd(self) -> Tensor:
        """[groups]"""
        scaling = self.scaling
        variance, departures, logs = (
            each.view(-1, scaling.groups)
            for each in (self.variance, self.departures, self.log_departures)
        )
        departures, logs = departures.sum(0), logs.sum(0)
        typical = torch.where(departures > 0, (logs / departures.clamp(min=1)).exp(), 0)
        least = scaling.least_sd * typical
        return (variance.mean(0).maximum(least * least) + scaling.floor).sqrt()


class PopArt(nn.Module):
    """Lets the critic work in standard units at any scale of reward (van Hasselt et al., 2016).

    Unless it `learns`, those units are the reward's own.
    """

    seen: Tensor  # the total weight in the moving averages, which tends to 1
    mean: Tensor
    variance: Tensor
    sd: Tensor

    def __init__(self, streams: int, learns: bool = True) -> None:
        super().__init__()
        self.learns = learns
        self.register_buffer("seen", torch.zeros(()))
        for name in ("mean", "variance", "sd"):
            self.register_buffer(name, torch.zeros(streams))
        self.sd.fill_(0 if learns else 1)

    def to_raw(self, standard: Tensor) -> Tensor:
        return standard * self.sd + self.mean

    def to_standard(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.sd

    @torch.no_grad()
    def update(
        self, targets: Tensor, correction: Tensor | float, valid: Tensor, heads: Sequence[Dense]
    ) -> None:
        """Follows the targets, and rescales `heads` so that raw outputs move by `correction`."""
        if not self.learns:
            return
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
        for head in heads:
            head.weight.view(len(head.weight), len(sd), -1).mul_(shrink[:, None])
            head.bias.view(len(sd), -1).mul_(shrink[:, None]).add_(offset[:, None])
        self.mean.copy_(mean)
        self.sd.copy_(sd)
