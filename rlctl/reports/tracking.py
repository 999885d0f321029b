"""Feeds a tracker from a thread of its own, so that it can neither stall nor stop training."""

import textwrap
from collections import deque
from collections.abc import Callable
from contextlib import closing
from threading import Event, Thread

from rlctl.reports.trackers import Tracker
from rlctl.storage.metrics import Row

SECONDS_BETWEEN_WRITES = 2
MOST_WAITING = 100_000  # lines; beyond that the oldest are dropped
PATIENCE = 60  # seconds, at the end of a run


class Tracking:
    def __init__(
        self, name: str, open_tracker: Callable[[], Tracker], notify: Callable[[str], None]
    ) -> None:
        self.name, self.notify = name, notify
        self.waiting: deque[Row] = deque(maxlen=MOST_WAITING)
        self.is_closing = Event()
        self.failure: Exception | None = None
        self.thread = Thread(target=self._feed, args=[open_tracker], name=name, daemon=True)
        self.thread.start()

    def write(self, row: Row) -> None:
        if self.thread.is_alive():
            self.waiting.append({key: value for key, value in row.items() if value is not None})
        self._report_failure()

    def close(self) -> None:
        self.is_closing.set()
        self.thread.join(PATIENCE)
        if self.thread.is_alive():
            self.notify(f"{self.name} has not finished in {PATIENCE} s. metrics.jsonl has it all.")
        self._report_failure()

    def _feed(self, open_tracker: Callable[[], Tracker]) -> None:
        try:
            with closing(open_tracker()) as tracker:
                is_last = False
                while not is_last:
                    is_last = self.is_closing.wait(SECONDS_BETWEEN_WRITES)
                    tracker.write([self.waiting.popleft() for _ in range(len(self.waiting))])
        except Exception as error:
            self.failure = error

    def _report_failure(self) -> None:
        if self.failure:
            reason = textwrap.shorten(f"{type(self.failure).__name__}: {self.failure}", 300)
            self.failure = None
            self.notify(
                f"Logging to {self.name} has stopped ({reason}). Training is not affected, and "
                "metrics.jsonl has every line."
            )
