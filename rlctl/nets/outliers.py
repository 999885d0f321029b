"""Tells a few values that lie far from all others, such as a sensor's glitch, from real change."""

from typing import NamedTuple

import numpy as np

from rlctl.envs.spaces import Array

BULK_WIDTHS = 3  # how far past the bulk of a batch an ordinary value may lie


class Survey(NamedTuple):
    """One figure for each column of a batch."""

    median: Array
    low: Array  # the least and the greatest value that is no outlier
    high: Array
    departures: Array  # how many values differ from the median
    log_departures: Array  # the sum of the logarithms of their distances from it


def most_outliers(rows: int) -> int:
    """How many of a batch's values may be outliers, on each side. More are taken as real.

    A small batch allows a larger share, since one glitch can strike many envs at once.
    """
    return min(max(rows // 64, 32), max(rows // 8, 1), (rows - 1) // 2)


def survey(columns: Array, usual_low: Array, usual_high: Array) -> Survey:
    """Finds the values that lie both outside the usual range and far from the batch's bulk.

    columns is [columns, rows], and the two ends of the usual range are [columns].
    """
    ordered = np.sort(columns, axis=1).astype(np.float64)
    rows = ordered.shape[1]
    spare = most_outliers(rows)
    bulk_low, median, bulk_high = (ordered[:, rank] for rank in (spare, rows // 2, -1 - spare))
    margin = BULK_WIDTHS * (bulk_high - bulk_low)
    too_low = ordered < np.minimum(usual_low, bulk_low - margin)[:, None]
    too_high = ordered > np.maximum(usual_high, bulk_high + margin)[:, None]
    each = np.arange(len(ordered))
    low, high = ordered[each, too_low.sum(1)], ordered[each, -1 - too_high.sum(1)]

    distances = np.abs(ordered - median[:, None])
    departs = distances > 0
    logs = np.log(distances, out=distances, where=departs)
    return Survey(median, low, high, departs.sum(1, dtype=np.float64), logs.sum(1))
