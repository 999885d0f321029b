"""Mirrors the metrics into TensorBoard's format."""

from pathlib import Path
from typing import Any

from rlctl.storage.metrics import Row


class TensorBoardLog:
    def __init__(self, run: Path, step: int) -> None:
        """Opens the run's log, and hides what an earlier attempt wrote after `step`."""
        from torch.utils import tensorboard

        opener: Any = tensorboard.SummaryWriter
        self.writer = opener(run / "tensorboard", purge_step=step + 1, flush_secs=10)

    def write(self, row: Row) -> None:
        for name, value in row.items():
            if value is not None and name != "step":
                self.writer.add_scalar(name, value, row["step"])

    def close(self) -> None:
        self.writer.close()
