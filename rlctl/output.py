"""Lets a process go on when nothing reads its output any more."""

import errno
import os
import stat
import sys
from functools import partial
from typing import Any


def survive_lost_output() -> None:
    """Makes stdout and stderr discard what is written once their pipe or terminal has closed.

    It changes the streams in place, below their buffers, so it also covers code that already holds
    them, and the flush at exit. Other errors, such as a full disk, are still raised.
    """
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            raw: Any = getattr(stream.buffer, "raw", stream.buffer)  # python -u has no buffer
            raw.write = partial(_write_or_discard, raw)


def _write_or_discard(raw: Any, data: bytes) -> Any:
    write = type(raw).write
    try:
        return write(raw, data)
    except OSError as error:
        if not _has_lost_its_reader(raw.fileno(), error):
            raise
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), raw.fileno())  # for C code and child processes too
    return write(raw, data)


def _has_lost_its_reader(descriptor: int, error: OSError) -> bool:
    if error.errno in (errno.EIO, errno.EINVAL):  # a closed terminal; a closed pipe on Windows
        return not stat.S_ISREG(os.fstat(descriptor).st_mode)
    return isinstance(error, ConnectionError)
