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
    each, rows = np.arange(len(ordered)), ordered.shape[1]
    has_varied = usual_high > usual_low
    spare_low = _spare(ordered, has_varied & (ordered[:, 0] < usual_low))
    spare_high = _spare(ordered[:, ::-1], has_varied & (ordered[:, -1] > usual_high))
    bulk_low, bulk_high = ordered[each, spare_low], ordered[each, -1 - spare_high]
    median = ordered[:, rows // 2]
    margin = BULK_WIDTHS * (bulk_high - bulk_low)
    too_low = ordered < np.minimum(usual_low, bulk_low - margin)[:, None]
    too_high = ordered > np.maximum(usual_high, bulk_high + margin)[:, None]
    low, high = ordered[each, too_low.sum(1)], ordered[each, -1 - too_high.sum(1)]

    distances = np.abs(ordered - median[:, None])
    departs = distances > 0
    logs = np.log(distances, out=distances, where=departs)
    return Survey(median, low, high, departs.sum(1, dtype=np.float64), logs.sum(1))


def _spare(ordered: Array, is_unusual: Array) -> Array:
    """How many of each column's first values lie outside its bulk.

    A stuck sensor repeats one value, where real drift gives many. So all repeats of an unusual
    first value are left out, unless they fill half of the batch.
    """
    rows = ordered.shape[1]
    repeats = (ordered == ordered[:, :1]).sum(1)
    is_stuck = is_unusual & (repeats < rows // 2)
    return np.maximum(most_outliers(rows), np.where(is_stuck, repeats, 0))
