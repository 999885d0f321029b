"""Many ended episodes as columns, so that no Python runs for each of them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from rlctl.envs.protocol import Episode
from rlctl.envs.spaces import Array

FIELDS = Episode._fields[:-1]  # all but `info`
MOST_INFO_KEYS = 64


@dataclass(frozen=True)
class EpisodeTable(Collection[Episode]):
    columns: dict[str, Array]  # by the field of `Episode`
    info: dict[str, Array]  # NaN where an episode lacks the figure

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "EpisodeTable":
        *columns, infos = zip(*episodes, strict=True)
        keys = sorted({key for info in infos for key in info})
        return cls(
            dict(zip(FIELDS, map(np.array, columns), strict=True)),
            {key: np.array([info.get(key, np.nan) for info in infos]) for key in keys},
        )

    @classmethod
    def joined(cls, parts: Sequence[Collection[Episode]]) -> "EpisodeTable":
        """All the episodes of `parts`, in order. There must be at least one."""
        tables: list[Any] = []
        for is_table, run in groupby(filter(len, parts), lambda part: isinstance(part, cls)):
            alike = list(run)
            tables += alike if is_table else [cls.of([each for part in alike for each in part])]
        if len(tables) == 1:
            return cls(tables[0].columns, tables[0].info)
        return cls(
            {name: np.concatenate([each.columns[name] for each in tables]) for name in FIELDS},
            {
                key: np.concatenate([each.figure(key) for each in tables])
                for key in sorted({key for each in tables for key in each.info})
            },
        )

    def figure(self, key: str) -> Array:
        return self.info[key] if key in self.info else np.full(len(self), np.nan)

    def info_means(self) -> dict[str, float]:
        """The mean of each figure that any episode has."""
        keys = sorted(key for key, column in self.info.items() if not np.isnan(column).all())
        return {key: _mean(self.info[key]) for key in keys[:MOST_INFO_KEYS]}

    def select(self, rows: slice | Array) -> "EpisodeTable":
        return EpisodeTable(
            {name: column[rows] for name, column in self.columns.items()},
            {key: column[rows] for key, column in self.info.items()},
        )

    def last(self, count: int) -> "EpisodeTable":
        return self.select(slice(-count, None)) if len(self) > count else self

    def __len__(self) -> int:
        return len(self.columns["slot"])

    def __iter__(self) -> Iterator[Episode]:
        columns = (self.columns[name].tolist() for name in FIELDS)
        for row, fields in enumerate(zip(*columns, strict=True)):
            figures = ((key, float(column[row])) for key, column in self.info.items())
            yield Episode._make((*fields, {k: v for k, v in figures if not np.isnan(v)}))

    def __contains__(self, episode: object) -> bool:
        return episode in list(self)


def _mean(column: Array) -> float:
    """The mean over the episodes that have the figure, or over all of them if it is a flag.

    Many envs set a flag such as `is_success` only where it is true, or only on termination.
    """
    given = column[~np.isnan(column)]
    is_flag = ((given == 0) | (given == 1)).all()
    return float(given.sum() / len(column) if is_flag else given.mean())
