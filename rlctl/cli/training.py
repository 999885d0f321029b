"""`rlctl train` and `rlctl resume`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlctl import machine
from rlctl.config.arguments import as_values, for_hydra
from rlctl.config.compose import as_data, run_hydra
from rlctl.runs import display
from rlctl.training.settings import resolve

if TYPE_CHECKING:
    from rlctl.training.trainer import Result


def train(typed: Sequence[str]) -> None:
    configs: list[dict[str, Any]] = []
    run_hydra(for_hydra(typed), lambda config: configs.append(as_data(config)))
    for config in configs:  # none for flags such as --cfg
        _train_one(config)


def resume(path: Path, typed: Sequence[str], trusted: bool) -> None:
    overrides = as_values(typed)
    from rlctl.training import launch

    _sign_off(launch.resume(path, overrides, display.for_stdout(), machine.cores(), trusted))


def _train_one(config: dict[str, Any]) -> None:
    settings = resolve(config)
    from rlctl.training import launch

    _sign_off(launch.train(settings, display.for_stdout(), machine.cores()))


def _sign_off(result: "Result") -> None:
    row, folder = result.row, shlex.quote(str(result.folder.path))
    played = (
        f"over {row['eval_episodes']} greedy episodes" if "eval_return" in row else "in training"
    )
    display.console().print(
        f"Return {display.number(result.score)} {played}, after {row['step']:,} steps and "
        f"{row['seconds']:,.1f} s.\nNext: rlctl eval {folder}"
    )
