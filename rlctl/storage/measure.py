"""The figure that a run is judged by, and where a line of metrics holds it."""

from collections.abc import Iterable
from typing import NamedTuple

from rlctl.errors import suggestion
from rlctl.storage.metrics import Row


class Measure(NamedTuple):
    """`metric` is return, length, info/KEY or any key of a line. A leading minus negates it.

    The first three have one figure from training's episodes, and one from an evaluation's.
    """

    metric: str = "return"

    def name(self, row: Row) -> str:
        """The metric's name. It is `rating` in a competitive run, whose returns cancel out."""
        return "rating" if self.metric == "return" and "rating" in row else self.metric

    def evaluated(self, row: Row) -> float | None:
        """The figure of an evaluation at this very step, if there was one."""
        return self._read(row, self._keys(row)[1]) if "eval_return" in row else None

    def progress(self, row: Row) -> float | None:
        """What a learning curve shows: training's figure, or the latest rating."""
        return self._read(row, self._keys(row)[0])

    def score(self, row: Row) -> float | None:
        """The evaluation's figure, or training's where there was no evaluation."""
        return self.evaluated(row) if "eval_return" in row else self.progress(row)

    def is_about_episodes(self, row: Row) -> bool:
        """Whether training and evaluation each have a figure of their own."""
        return len(set(self._keys(row))) > 1

    def advice(self, keys: Iterable[str]) -> str:
        """A sentence that names the nearest metric among these keys of lines."""
        known = {key.replace("eval_info/", "info/") for key in keys}
        if self.metric.removeprefix("-").startswith("info/"):
            known = {key for key in known if key.startswith("info/")}
        if not known:
            return "The last info of an episode holds no numbers."
        return suggestion(self.metric.removeprefix("-"), {"return", "length", *known})

    def _keys(self, row: Row) -> tuple[str, str]:
        """Those of training's figure, and of evaluation's."""
        name = self.name(row).removeprefix("-")
        if name in ("return", "length"):
            return f"episode_{name}", f"eval_{name}"
        return (name, f"eval_{name}") if name.startswith("info/") else (name, name)

    def _read(self, row: Row, key: str) -> float | None:
        value: float | None = row.get(key)
        return -value if value and self.metric.startswith("-") else value
