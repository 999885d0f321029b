"""The lock on a run or sweep folder, which keeps a second process out of it.

Outside Windows it calls flock itself. Where a file system has no locks, filelock's versions differ:
they report the lock as taken, raise, or fall back on a marker file.
"""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlctl.console import notify
from rlctl.errors import UsageError
from rlctl.storage.files import UNSUPPORTED, writing

NAME = ".lock"
NO_LOCKS = (errno.ENOLCK, *UNSUPPORTED)


class _Taken(Exception):
    """Another holder has the lock."""


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Makes the folder and locks it for the block. The system frees it however the process ends."""
    with ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_locking(folder / NAME, exclusive=True))
            except _Taken:
                message = f"{folder} is running in another process. Stop that first."
                raise UsageError(message) from None
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise
                notify(
                    f"{folder} is on a file system without locks. Do not resume it while it runs, "
                    "even though rlctl report will call it stopped."
                )
        yield


def is_held(folder: Path) -> bool:
    """Whether a process holds the folder's lock. False where that cannot be told."""
    file = folder / NAME
    try:
        if file.exists():
            with _locking(file, exclusive=False):
                pass
    except _Taken:
        return True
    except OSError:
        return False
    return False


if sys.platform == "win32":
    import filelock

    @contextmanager
    def _locking(file: Path, exclusive: bool) -> Iterator[None]:
        try:
            lock = filelock.FileLock(file).acquire(blocking=False)
        except filelock.Timeout:
            raise _Taken from None
        with lock:
            yield

else:
    import fcntl

    _descriptors: set[int] = set()

    @contextmanager
    def _locking(file: Path, exclusive: bool) -> Iterator[None]:
        access = os.O_RDWR | os.O_CREAT if exclusive else os.O_RDONLY
        kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        descriptor = os.open(file, access | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        _descriptors.add(descriptor)
        try:
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):  # SMB gives the second
                raise _Taken from None
            yield
        finally:
            if descriptor in _descriptors:  # which it is not in a fork
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork by C code may share it
                _descriptors.remove(descriptor)
                os.close(descriptor)

    def _close_in_fork() -> None:
        """Keeps a process that an env forks from holding the lock after the run has ended."""
        while _descriptors:
            with suppress(OSError):
                os.close(_descriptors.pop())

    os.register_at_fork(after_in_child=_close_in_fork)
