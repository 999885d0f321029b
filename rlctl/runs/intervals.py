"""How sure a mean is."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean. The same values always give the same interval."""
    sample = np.asarray(values, float)
    generator = np.random.default_rng(0)
    chunks = np.array_split(np.arange(RESAMPLES), 1 + len(sample) // 1000)  # to bound memory
    means = np.concatenate(
        [generator.choice(sample, (len(c), len(sample))).mean(1) for c in chunks]
    )
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
