"""The watchdog's own process: `python -I -S process.py PID FLAG_DESCRIPTOR SIGNAL...`.

Its stdin gives one byte for each signal that process PID receives, and ends when that process does.
It imports only a little of the standard library, so that it is quick and small.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

# Signals this close together are one request, sent twice by `timeout`, a shell or a sweep.
DUPLICATE_SECONDS = 0.5
PATIENCE_SECONDS = 2.0  # after a second request
DUPLICATE_PATIENCE_SECONDS = 10.0  # after a duplicate: enough for most slow steps to return
POLL_SECONDS = 0.1
IDLE_SECONDS = 2.0
KILLED = b"Killed: rlctl was told twice to stop, and did not. Earlier checkpoints are sound.\n"


def await_stuck(watched: int, flag: int, stops: list[int]) -> int | None:
    """Waits until a process that was signalled twice has been unprotected for too long.

    Returns the last signal, or None if the process ends first.
    """
    received: list[int] = []
    first_at = waiting_since = 0.0
    patience = DUPLICATE_PATIENCE_SECONDS
    while os.getppid() == watched:  # a fork of it may keep stdin open
        was_repeated = len(received) > 1
        readable, _, _ = select.select([0], [], [], POLL_SECONDS if was_repeated else IDLE_SECONDS)
        now = time.monotonic()
        if readable:
            number = os.read(0, 1)
            if not number:
                return None
            if number[0] in stops:
                if not received:
                    first_at = now
                elif now - first_at > DUPLICATE_SECONDS:
                    patience = PATIENCE_SECONDS
                received.append(number[0])
        if not was_repeated or os.pread(flag, 1, 0) == b"\1":
            waiting_since = now
        elif now - waiting_since > patience:
            return received[-1]
    return None


def send(watched: int, number: int) -> bool:
    """Signals the watched process, unless it has ended: its id may then be another's."""
    is_alive = os.getppid() == watched
    if is_alive:
        os.kill(watched, number)
    return is_alive


def main() -> None:
    watched, flag, *stops = map(int, sys.argv[1:])
    for stop in stops:
        signal.signal(stop, signal.SIG_IGN)  # a scheduler signals every process of a job
    last = await_stuck(watched, flag, stops)
    # Where Python still runs, the signal itself may end the process, with its usual status.
    if last is None or not send(watched, last):
        return
    time.sleep(3 * POLL_SECONDS)
    if send(watched, signal.SIGKILL):
        with suppress(OSError):
            os.write(2, KILLED)


if __name__ == "__main__":
    main()
