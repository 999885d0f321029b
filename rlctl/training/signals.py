"""Turns SIGINT and SIGTERM into a stop at a moment when the run can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rlctl.errors import Stopped

STOPS = (signal.SIGINT, signal.SIGTERM)


class Signals:
    numbers: tuple[int, ...] = STOPS  # a job under submitit adds the signal to requeue

    def __init__(self) -> None:
        self.received: int | None = None
        self._at_once = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()  # only it can have handlers
        before = {number: signal.signal(number, self._handle) for number in self.numbers if in_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            # A run that ends before it can act on a signal must not hide it from its sweep.
            outer = getattr(before.get(signal.SIGINT), "__self__", None)
            if isinstance(outer, Signals):
                outer.received = self.received or outer.received

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For work that can be dropped half done. Anywhere else, a signal waits."""
        self._at_once = True
        try:
            if self.received:
                raise Stopped(self.received)
            yield
        finally:
            self._at_once = False

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            os._exit(128 + number)  # every write is atomic, so the files stay sound
        if not self.received or number not in STOPS:  # a request to requeue may follow SIGTERM
            self.received = number
        if self._at_once:
            self._at_once = False
            raise Stopped(number)
