"""`rlctl train` and `rlctl resume`."""

import gc
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.types import RunMode

from rlctl import machine
from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer, answer, as_data
from rlctl.config.overrides import as_values, first_job
from rlctl.runs import display
from rlctl.runs.folder import SWEEP_FILE
from rlctl.training.settings import resolve

if TYPE_CHECKING:
    from rlctl.training.trainer import Result


def train(typed: Sequence[str]) -> None:
    arguments = read_arguments(typed)
    if arguments.is_question:
        answer(arguments)
        return
    composer = Composer(arguments)
    first = first_job(arguments.overrides)
    config = composer.compose(first)
    if "--multirun" in arguments.flags or config.hydra.mode == RunMode.MULTIRUN:
        from rlctl.sweeps.start import start_sweep

        start_sweep(composer, config, arguments.overrides)
        return
    if first != arguments.overrides:  # with no sweep, a comma is part of a path, or a mistake
        config = composer.compose(arguments.overrides)
    with _quick_imports():
        settings = resolve(as_data(config))
        from rlctl.training import launch
    _sign_off(launch.train(settings, display.for_stdout(), machine.cores()))


def resume(path: Path, typed: Sequence[str], trusted: bool) -> None:
    if (path / SWEEP_FILE).exists():
        from rlctl.sweeps.resume import resume_sweep

        resume_sweep(path, typed, trusted)
        return
    overrides = as_values(typed)
    with _quick_imports():
        from rlctl.training import launch
    _sign_off(launch.resume(path, overrides, display.for_stdout(), machine.cores(), trusted))


@contextmanager
def _quick_imports() -> Iterator[None]:
    """torch's import makes many lasting objects, which the collector would scan over and over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _sign_off(result: "Result") -> None:
    row, folder = result.row, shlex.quote(str(result.folder.path))
    played = "in evaluation" if "eval_return" in row else "in training"
    display.console().print(
        f"Return {display.number(result.score)} {played}, after {row['step']:,} steps and "
        f"{row['seconds']:,.1f} s.\nNext: rlctl eval {folder}"
    )
