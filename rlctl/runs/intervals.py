"""How sure a mean is."""

import math
from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
Z = 1.959964  # the normal distribution's 97.5% point


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean. One value gives just itself."""
    count, mean = len(values), float(np.mean(values))
    if count == 1:
        return mean, mean
    reach = _t(count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return mean - reach, mean + reach


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean of two or more values, which follows their skew.

    Plain percentiles are far too narrow for a few seeds, so they are stretched by the ratio of
    Student's interval to the normal one. The same values always give the same interval.
    """
    count, mean = len(values), np.mean(values)
    means = np.random.default_rng(0).choice(np.sort(values), (RESAMPLES, count)).mean(1)
    stretch = _t(count - 1) / Z * math.sqrt(count / (count - 1))
    low, high = mean + stretch * (np.quantile(means, [0.025, 0.975]) - mean)
    return float(low), float(high)


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean of the middle half. A value that straddles a quartile counts in part."""
    return float(np.sort(np.repeat(values, 4))[len(values) : 3 * len(values)].mean())


def _t(freedom: int) -> float:
    """The 97.5% point of Student's t: tabled, then by Fisher's expansion in 1 / freedom."""
    if freedom <= 5:
        return (12.7062, 4.3027, 3.1824, 2.7764, 2.5706)[freedom - 1]
    return Z + 2.37227 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.5895 / freedom**4
