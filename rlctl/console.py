"""Prints text and notices to the terminal."""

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
