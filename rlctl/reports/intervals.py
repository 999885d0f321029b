"""Confidence intervals and the interquartile mean."""

import math
from collections.abc import Sequence

import numpy as np

Z = 1.959964  # the normal distribution's 97.5% point


def mean_interval(values: Sequence[float], distinct: int | None = None) -> tuple[float, float]:
    """Student's 95% interval for the mean: mean ± t(n - 1) · sd / √n. With n = 1, just the mean.

    n is the number of values, or `distinct` if only that many are independent and the rest
    repeat them. The mean and the standard deviation are always those of all values.
    """
    count = len(values) if distinct is None else distinct
    if not 1 <= count <= len(values):
        raise ValueError(f"{len(values)} values cannot hold {count} independent ones")
    mean = float(np.mean(values))
    if count == 1:
        return mean, mean
    half_width = _t(count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return mean - half_width, mean + half_width


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` trials. It stays within 0 and 1."""
    z2_over_n = Z**2 / count
    centre, scale = share + z2_over_n / 2, 1 + z2_over_n
    half_width = math.sqrt(z2_over_n * (share * (1 - share) + z2_over_n / 4))
    return max(0.0, (centre - half_width) / scale), min(1.0, (centre + half_width) / scale)


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean of the middle half. A value that straddles a quartile counts in part."""
    return float(np.sort(np.repeat(values, 4))[len(values) : 3 * len(values)].mean())


def _t(df: int) -> float:
    """The 97.5% point of Student's t: tabled, then by Fisher's expansion in 1 / df."""
    if df <= 5:
        return (12.7062, 4.3027, 3.1824, 2.7764, 2.5706)[df - 1]
    return Z + 2.37227 / df + 2.8225 / df**2 + 2.5558 / df**3 + 1.5895 / df**4
