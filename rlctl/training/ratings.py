"""Elo ratings from games against opponents whose ratings are fixed, and the pool of those."""

from collections.abc import Sequence

import numpy as np

from rlctl.storage.checkpoint import Snapshot

ELO = 400  # points between two players, of whom one scores ten times as much as the other
MOST_SNAPSHOTS = 4


def points(margins: Sequence[float]) -> float:
    """What games with these margins count as: 1 for each win and 1/2 for each draw.

    The games that are not drawn share their points in proportion to their stakes. So a player who
    wins small pots often, and loses more in large ones, scores under half.
    """
    stakes = np.abs(margins)
    balance = np.sum(margins) / stakes.sum() if stakes.any() else 0
    return float(len(margins) + balance * np.count_nonzero(stakes)) / 2


def fit_rating(opponents: Sequence[float], margins: Sequence[Sequence[float]]) -> float:
    """The r at which the expected points, Σ n / (1 + 10^((opponent - r) / 400)), are those won.

    One drawn game against each opponent is added, so a clean sweep has a finite rating.
    """
    ratings, games = np.array(opponents), np.array([len(each) + 1 for each in margins])
    won = sum(points(each) + 0.5 for each in margins)
    low, high = ratings.min() - 10 * ELO, ratings.max() + 10 * ELO
    for _ in range(40):
        middle = (low + high) / 2
        expected = (games / (1 + 10 ** ((ratings - middle) / ELO))).sum()
        low, high = (middle, high) if expected < won else (low, middle)
    return round(float(low + high) / 2, 1) + 0.0  # which turns -0.0 into 0.0


def with_snapshot(pool: Sequence[Snapshot], newest: Snapshot) -> list[Snapshot]:
    """The pool with one more, and no larger than its limit.

    It keeps the newest and the strongest. Of the others, the one that came soonest after its
    predecessor goes, so that the rest stay spread over the run.
    """
    kept = [*pool, newest]
    if len(kept) > MOST_SNAPSHOTS:
        strongest = np.argmax([each.rating for each in kept])
        gaps = np.diff([0, *(each.step for each in pool)])
        del kept[min((n for n in range(len(pool)) if n != strongest), key=lambda n: gaps[n])]
    return kept
