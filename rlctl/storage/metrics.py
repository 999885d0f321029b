"""metrics.jsonl: one line of strict JSON per iteration."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rlctl.storage.files import sync, writing

Row = dict[str, Any]
POLICIES = "policies/"  # with several policies, each one's figures are under policies/NAME/


def by_policy(figures: Mapping[str, Row]) -> Row:
    """Each policy's figures, under their keys in a row."""
    return {
        f"{POLICIES}{name}/{key}": value
        for name, own in figures.items()
        for key, value in own.items()
    }


def of_policies(row: Row, figure: str) -> dict[str, Any]:
    """One figure of each policy. It is empty for a run with one policy."""
    parts = (key.split("/", 2) for key in row if key.startswith(POLICIES))
    return {name: row[f"{POLICIES}{name}/{key}"] for _, name, key in parts if key == figure}


class _Line(msgspec.Struct):
    iteration: int


class MetricsLog:
    def __init__(self, path: Path, iterations: int) -> None:
        """Opens the file, and drops the lines past `iterations`, which will be written again."""
        self.path = path
        with writing(path):
            self.file = path.open("ab", buffering=0)
            self.length = self.file.truncate(_length_up_to(path, iterations))

    def write(self, row: Row) -> None:
        line = unwritten = msgspec.json.encode(row) + b"\n"
        try:
            while unwritten:  # a write that is cut short gives its reason only when repeated
                unwritten = unwritten[self.file.write(unwritten) :]
        except OSError:
            with writing(self.path):
                self.file.truncate(self.length)  # leaves no torn line
                raise
        self.length += len(line)

    def sync(self) -> None:
        with writing(self.path):
            sync(self.file.fileno())

    def close(self) -> None:
        self.file.close()


def _length_up_to(path: Path, iterations: int) -> int:
    """Where the last whole line of the first `iterations` iterations ends."""
    length, decoder = 0, msgspec.json.Decoder(_Line)
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                if line.endswith(b"\n") and decoder.decode(line).iteration <= iterations:
                    length = file.tell()
    return length
