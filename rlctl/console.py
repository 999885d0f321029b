"""Prints text and notices to the terminal."""

import shlex
import subprocess
import sys

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in users' text, and leaves long lines to the terminal."""
    return Console(
        stderr=stderr,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )


def notify(message: str) -> None:
    console(stderr=True).print(message, style="yellow")


def command(*arguments: object) -> str:
    """An rlctl command for a hint, quoted so that it can be pasted into this system's shell."""
    words = ["rlctl", *map(str, arguments)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
