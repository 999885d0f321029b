"""Trains, resumes, loads, evaluates and exports from Python. The commands call these functions.

Each leaves the process as it found it. A mistake raises `rlctl.errors.UsageError`, and any other
failure that rlctl can explain raises `RlctlError`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from rlctl import machine
from rlctl.acting.evaluator import Watcher
from rlctl.acting.results import Evaluation
from rlctl.config.values import compose_values, saved_run_overrides
from rlctl.console import command
from rlctl.deploy.evaluate import evaluate_saved
from rlctl.deploy.export import Export, export_saved
from rlctl.deploy.opponents import Named
from rlctl.deploy.policy import Policy
from rlctl.deploy.saved import load_model, load_run
from rlctl.envs.factory import Factory
from rlctl.errors import UsageError
from rlctl.host import as_guest
from rlctl.reports.display import Display, for_stdout
from rlctl.storage.folder import SWEEP_FILE, RunFolder
from rlctl.storage.metrics import Row
from rlctl.storage.status import read_rows
from rlctl.training import starting
from rlctl.training.settings import resolve
from rlctl.training.trainer import Callback, Result

# What `env=` takes on the command line, or a callable that makes an env, or one env object.
Env = str | Callable[..., Any] | Any
AnyPath = str | PathLike[str]


class Run:
    """A finished run, which also serves as its folder's path.

    Its attributes stay as they were, even if the folder is resumed later.
    """

    def __init__(self, result: Result) -> None:
        # These are read on first use, by when the working folder may be another.
        self._folder = RunFolder(result.folder.path.absolute())
        self._checkpoint = result.checkpoint.absolute()
        self.path: Path = result.folder.path
        self.last_row: Row = result.row
        self.score = result.score  # by eval.metric: the final evaluation's, or else training's
        self.measure = result.measure

    @cached_property
    def policy(self) -> Policy:
        """The final policy. It is trusted, since this process has just run all that it names."""
        return load(self._checkpoint, trust=True)

    @cached_property
    def policies(self) -> dict[str, Policy]:
        """The same by name, for a run with several."""
        with as_guest():
            models, checkpoint = load_run(self._checkpoint, best=False, trusted=True)
            return {name: Policy(model, checkpoint) for name, model in models.items()}

    @cached_property
    def metrics(self) -> list[Row]:
        """The lines of metrics.jsonl, one for each iteration."""
        last = self.last_row["iteration"]
        return [row for row in read_rows(self._folder) if row["iteration"] <= last]

    def __fspath__(self) -> str:
        return str(self._folder.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.last_row['step']}, score={self.score})"


def train(
    env: Env = None,
    *,
    steps: float | None = None,
    seed: int | None = None,
    path: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    config_dir: str | Path | None = None,
    progress: bool = True,
) -> Run:
    """Trains a new run, as `rlctl train` does.

    `overrides` takes the shell's keys and presets, as in {"algo": "ppo_cma", "algo.lr": 3e-4}.
    `callback` gets each line of metrics. If it returns True, the run saves and ends as finished.
    """
    factory, overrides = _with_env(env, overrides)
    for key, value in {"steps": steps, "seed": seed, "checkpoint.path": path}.items():
        if value is not None and overrides.setdefault(key, value) != value:
            raise UsageError(f"{key} is given twice, as {value} and as {overrides[key]}.")
    config = compose_values(overrides, config_dir)
    return train_composed(config, factory=factory, callback=callback, progress=progress)


def train_composed(
    config: Mapping[str, Any],
    *,
    factory: Factory | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    launched: float | None = None,
) -> Run:
    """Trains a new run from a whole config, such as the command has composed.

    `stop.minutes` counts from `launched`, a time of `perf_counter`, or else from now.
    """
    with as_guest() as host:
        settings, callback = resolve(config).with_factory(factory), host.calling(callback)
        display, cores = _display(progress), machine.cores()
        return Run(starting.train(settings, display, cores, callback, launched))


def resume(
    path: AnyPath,
    *,
    env: Env = None,
    overrides: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    trust: bool = False,
    progress: bool = True,
) -> Run:
    """Goes on with a stopped run, or extends one by overrides={"steps": ...}.

    `env` is needed only if the run's own has no name to import, as a lambda has not.
    """
    if (_path(path) / SWEEP_FILE).exists():
        hint = command("resume", _path(path))
        raise UsageError(f"{path} is a sweep. Name one of its jobs, or run: {hint}")
    factory, overrides = _with_env(env, overrides)
    changes, cores = saved_run_overrides(overrides), machine.cores()
    with as_guest() as host:
        display, callback = _display(progress), host.calling(callback)
        return Run(starting.resume(_path(path), changes, display, cores, trust, factory, callback))


def load(
    path: AnyPath, *, policy: str | None = None, best: bool = False, trust: bool = False
) -> Policy:
    """Loads a run folder's latest or `best` checkpoint, or a checkpoint file. No env is needed.

    Where the run has several policies, `policy` names one.
    """
    with as_guest():
        return Policy(*load_model(_path(path), best, trust, policy))


def evaluate(
    path: AnyPath,
    episodes: int = 20,
    *,
    env: Env = None,
    seed: int = 0,
    sample: bool | None = None,
    best: bool = False,
    trust: bool = False,
    overrides: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    record: str | Path | None = None,
    watch: bool = False,
    opponent: Named | None = None,
    watchers: Sequence[Watcher] = (),
) -> Evaluation:
    """Plays `episodes` episodes. `overrides` changes the env, as in {"env.kwargs.g": 12}.

    With `sample` left out, the policy acts in the mode that the checkpoint stores. Against an
    `opponent`, which is "random", a run or a function, it takes each side in turn. `watch` shows
    the episodes in a window.
    """
    factory, overrides = _with_env(env, overrides)
    with as_guest():
        return evaluate_saved(
            _path(path),
            episodes,
            seed=seed,
            sample=sample,
            best=best,
            trusted=trust,
            overrides=saved_run_overrides(overrides),
            factory=factory,
            video=_optional_path(video),
            record=_optional_path(record),
            watch=watch,
            watchers=watchers,
            opponent=opponent,
        )


def export(
    path: AnyPath,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    policy: str | None = None,
    sample: bool | None = None,
    best: bool = False,
    trust: bool = False,
) -> Export:
    """Writes the policy as one ONNX, .pt2 or C file, and checks it. The result serves as a path."""
    with as_guest():
        return export_saved(
            _path(path), _optional_path(output), format, sample, best, trust, policy
        )


def _with_env(
    env: Env, overrides: Mapping[str, Any] | None
) -> tuple[Factory | None, dict[str, Any]]:
    """The env's factory, unless it is named by text, and the overrides with its name."""
    overrides = dict(overrides or {})
    if env is None:
        return None, overrides
    if "env" in overrides or "env.id" in overrides:
        raise UsageError("The env is given twice. In overrides, use only keys like env.num_envs.")
    if isinstance(env, str):
        return None, overrides | {"env": env}
    factory = Factory.of(env)
    return factory, overrides | {"env.id": factory.id}


def _display(progress: bool) -> Display:
    return for_stdout() if progress else Display()


def _path(path: AnyPath) -> Path:
    return Path(path).expanduser()


def _optional_path(path: str | Path | None) -> Path | None:
    return None if path is None else _path(path)
