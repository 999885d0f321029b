"""`rlctl train` and `rlctl resume`.

NumPy, torch and the user's code read environment variables on import, so whatever imports them
is itself imported only once `hydra.job.env_set` is in force.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer, answer, as_data, plain_errors
from rlctl.config.overrides import as_values, first_job
from rlctl.console import command, console
from rlctl.reports import display
from rlctl.schema import checked
from rlctl.storage import variables

if TYPE_CHECKING:
    from rlctl.api import Run


def train(typed: Sequence[str]) -> None:
    launched, arguments = perf_counter(), read_arguments(typed)
    if arguments.is_question:
        answer(arguments)
        return
    composer = Composer(arguments)
    first = first_job(arguments.overrides)
    config = composer.compose(first)
    if "--multirun" in arguments.flags or config.hydra.mode == RunMode.MULTIRUN:
        from rlctl.sweeps.start import start_sweep

        start_sweep(arguments)
        return
    if first != arguments.overrides:  # with no sweep, a comma is part of a path, or a mistake
        config = composer.compose(arguments.overrides)
    with variables.applied(_env_set(config)):
        data = as_data(config)
        with _quick_imports():
            from rlctl.training.settings import Settings

            checked(data, Settings)  # most mistakes show before torch's slow import
            from rlctl import api
        _sign_off(api.train_composed(data, launched=launched))


def resume(path: Path, typed: Sequence[str], trusted: bool) -> None:
    with variables.restored(path, trusted):
        from rlctl.storage.folder import SWEEP_FILE

        if (path / SWEEP_FILE).exists():
            from rlctl.sweeps.resume import resume_sweep

            resume_sweep(path, typed, trusted)
            return
        overrides = as_values(typed)
        with _quick_imports():
            from rlctl import api
        _sign_off(api.resume(path, overrides=overrides, trust=trusted))


def _env_set(config: DictConfig) -> dict[str, str]:
    HydraConfig.instance().set_config(config)  # for ${hydra:...}
    with plain_errors():
        values: Any = OmegaConf.to_container(
            config.hydra.job.env_set, resolve=True, throw_on_missing=True
        )
    return dict(values)


@contextmanager
def _quick_imports() -> Iterator[None]:
    """Pauses garbage collection, which would scan the objects of torch's import many times."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _sign_off(run: "Run") -> None:
    row = run.last_row
    played = "in evaluation" if "eval_return" in row else "in training"
    name, follow_up = run.measure.name(row), command("eval", run.path)
    if name == "rating":
        played, follow_up = "with random play at 0", f"{follow_up} --opponent random"
    console().print(
        f"{name.title() if name.isalpha() else name} {display.number(run.score)} {played}, after "
        f"{row['step']:,} steps and {row['seconds']:,.1f} s.\nNext: {follow_up}"
    )
