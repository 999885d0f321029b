"""metrics.jsonl: one line of strict JSON per iteration."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

Row = dict[str, Any]


class MetricsLog:
    def __init__(self, path: Path, iterations: int) -> None:
        """Drops the lines past `iterations`, which the run is about to write again."""
        self.file = path.open("ab", buffering=0)
        self.file.truncate(sum(map(len, lines_up_to(path, iterations))))

    def write(self, row: Row) -> None:
        line = msgspec.json.encode(row) + b"\n"
        written = self.file.write(line)
        if written < len(line):  # the disk is full: leave no torn line
            self.file.truncate(self.file.tell() - written)
            raise OSError(f"No space is left for {self.file.name}")

    def sync(self) -> None:
        os.fsync(self.file.fileno())

    def close(self) -> None:
        self.file.close()


def lines_up_to(path: Path, iterations: int) -> Iterator[bytes]:
    """The whole lines of the first `iterations` iterations."""
    with path.open("rb") as file, suppress(msgspec.DecodeError):
        for line in file:
            if not line.endswith(b"\n") or msgspec.json.decode(line)["iteration"] > iterations:
                return
            yield line
