"""The failures that are reported as one message, with no traceback."""

import textwrap
from collections.abc import Iterable
from difflib import get_close_matches


class RlctlError(Exception):
    """A run cannot go on, for a reason that the message gives in full."""

    exit_status = 1


class UsageError(RlctlError):
    """The command, the config or the env's shape must change."""

    exit_status = 2


class Stopped(BaseException):
    """A signal has stopped the run. It is no Exception, so that an env cannot swallow it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or failing that, a few of them."""
    by_lowercase = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := get_close_matches(wrong.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]}?"
    shown = list(by_lowercase.values())
    return f"Choose from: {', '.join(shown[:16])}{', ...' if len(shown) > 16 else '.'}"


def brief(error: BaseException) -> str:
    """The error's type and the last line of its text, to quote within a message."""
    return textwrap.shorten(f"{type(error).__name__}: {error}".splitlines()[-1], 160).rstrip(".")
