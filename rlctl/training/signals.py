"""Turns SIGINT, SIGTERM and SIGHUP into a stop at a moment when the run can be saved."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from rlctl import watchdog
from rlctl.errors import Stopped
from rlctl.watchdog import STOPS
from rlctl.watchdog.process import DUPLICATE_SECONDS

HANG_UP = tuple(number for number in STOPS if number.name == "SIGHUP")  # Windows has none


def catchable(numbers: Iterable[int]) -> list[int]:
    """These signals, less SIGHUP if it is ignored, as under nohup."""
    ignored = [number for number in HANG_UP if signal.getsignal(number) == signal.SIG_IGN]
    return [number for number in numbers if number not in ignored]


class Signals:
    numbers: tuple[int, ...] = STOPS  # a job under submitit adds the signal to requeue

    def __init__(self, on_signal: Callable[[], None] = lambda: None) -> None:
        self.received: int | None = None
        self._on_signal = on_signal
        self._first_at = 0.0
        self._at_once = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Notes signals in `received`. The watchdog waits for all but the interruptible parts."""
        in_main = threading.current_thread() is threading.main_thread()  # only it can have handlers
        numbers = catchable(self.numbers) if in_main else []
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            with watchdog.protection(True):
                yield
        finally:
            # A run that ends before it can act on a signal must not hide it from its sweep.
            outer = getattr(before.get(signal.SIGINT), "__self__", None)
            if isinstance(outer, Signals) and self.received:
                outer.received, outer._first_at = self.received, self._first_at
            # A duplicate must not kill a command while it closes its envs. So a command that is
            # stopping keeps these handlers, until its watchdog puts the first ones back.
            is_stopping = self.received in STOPS and watchdog.is_watching()
            for number, handler in before.items():
                if isinstance(outer, Signals) or not is_stopping or number not in STOPS:
                    signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For work that can be dropped half done, and all env code. Elsewhere, a signal waits."""
        with watchdog.protection(False):
            try:
                self._at_once = True
                if self.received:
                    raise Stopped(self.received)
                yield
            finally:
                self._at_once = False

    def _handle(self, number: int, _: FrameType | None) -> None:
        now, earlier = time.monotonic(), self.received
        if not earlier:
            self.received, self._first_at = number, now
        elif number not in STOPS:  # a request to requeue may follow SIGTERM
            self.received = number
        self._on_signal()
        if earlier and now - self._first_at < DUPLICATE_SECONDS:
            return
        insists = earlier == number == signal.SIGINT
        if insists and watchdog.is_watching():  # a command, and not a notebook's kernel
            os._exit(128 + number)  # every write is atomic, so the files stay sound
        # Again after a later signal, since an env may have swallowed the first.
        if insists or self._at_once:
            raise Stopped(number)
