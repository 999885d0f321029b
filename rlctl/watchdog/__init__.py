"""Ends this process when it is told twice to stop and cannot, as when an env is stuck in C code.

Python runs a signal's handler only between bytecodes, and C code that holds the GIL stops other
threads too. But Python's C handler still writes each signal to a pipe, which another process reads.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

STOPS = tuple(
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)

# While a watchdog runs, one byte that it shares: 1 during work that it must not cut short.
_flag: mmap.mmap | None = None


@contextmanager
def watching() -> Iterator[None]:
    """Runs a watchdog during the block. It is for rlctl's own processes, never a host program's.

    Where none can start, as on Windows or with no room for a temporary file, the block runs alone.
    """
    in_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if os.name == "posix" and in_main and not is_watching():
            with suppress(OSError):
                _start(stack)
        yield


def is_watching() -> bool:
    return _flag is not None


@contextmanager
def protection(protected: bool) -> Iterator[None]:
    """Sets whether the watchdog must spare this process during the block.

    It is set beforehand, since an update or a save can be one long call into C code.
    """
    flag = _flag
    if flag is None:
        yield
        return
    before = flag[0]
    try:
        flag[0] = protected
        yield
    finally:
        flag[0] = before


def _start(stack: ExitStack) -> None:
    """Starts the watchdog. Closing `stack` ends it, and puts the signal handlers back."""
    global _flag
    for number in STOPS:
        if (handler := signal.getsignal(number)) is not None:
            stack.callback(signal.signal, number, handler)
    # The reading end stays open here too, so that writing cannot fail if the watchdog dies.
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    os.set_blocking(writer, False)
    with tempfile.TemporaryFile() as file:
        os.write(file.fileno(), b"\0")
        flag = mmap.mmap(file.fileno(), 1)
        script = Path(__file__).with_name("process.py")
        numbers = (os.getpid(), file.fileno(), *(stop.value for stop in STOPS))
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, *map(str, numbers)],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            start_new_session=True,
        )
    stack.callback(process.wait)
    stack.callback(process.kill)
    stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
    stack.callback(_forget)
    _flag = flag


def _forget() -> None:
    global _flag
    _flag = None


def _detach_fork() -> None:
    """Keeps the signals of a process that an env forks from counting as this one's."""
    if is_watching():
        signal.set_wakeup_fd(-1)
        _forget()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_detach_fork)
