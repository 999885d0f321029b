"""Finds the mistakes in a sweep's jobs before any of them starts."""

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlctl.envs.check.probe import probe
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import UsageError
from rlctl.schema import flattened
from rlctl.storage.folder import find_checkpoint
from rlctl.sweeps.launchers import Launcher
from rlctl.sweeps.worker import init_worker
from rlctl.training.settings import Settings, resolve

Config = dict[str, Any]


def check_jobs(configs: Sequence[Config], launcher: Launcher) -> list[Config | UsageError]:
    """Each config as it will run from any working folder, or what is wrong with it."""
    # Jobs that differ only in seeds and rates are built alike, so one of them is tried.
    shapes = [
        repr([pair for pair in flattened(each).items() if _affects_build(*pair)])
        for each in configs
    ]
    firsts = [shapes.index(shape) == number for number, shape in enumerate(shapes)]
    check = partial(_checked, owner=os.getpid(), runs_here=launcher.kind != "cluster")
    workers = launcher.parallel(len(configs))
    if launcher.kind != "joblib" or workers == 1:
        return list(map(check, configs, firsts))
    from joblib import Parallel, delayed

    # The launcher takes these workers over, so torch is imported once on each core.
    pool = Parallel(workers, backend="loky", batch_size=1, max_nbytes=None)
    return list(pool(map(delayed(check), configs, firsts)))


def _affects_build(key: str, value: Any) -> bool:
    return key != "seed" and not (key.startswith("algo.") and isinstance(value, float))


def _checked(config: Config, build: bool, owner: int, runs_here: bool) -> Config | UsageError:
    init_worker(owner)
    try:
        settings = resolve(config)
        if settings.init_from:
            source = Path(settings.init_from).expanduser().resolve()
            find_checkpoint(source, False, lambda _: None)
            settings = replace(settings, init_from=str(source))
        if settings.demos and not settings.demos.startswith("minari:"):
            settings = replace(settings, demos=str(Path(settings.demos).expanduser().resolve()))
        if build:
            _try_out(settings, runs_here)
    except UsageError as mistake:
        return mistake
    return settings.as_data()


def _try_out(settings: Settings, runs_here: bool) -> None:
    from rlctl.training.learner import Learner

    try:
        with redirect_stdout(io.StringIO()):
            if runs_here:
                Learner(replace(settings, env=replace(settings.env, workers=0)), cores=1).close()
            else:  # the memory and the GPUs are those of another machine
                with running_env_code(settings.env):
                    probe(settings.env, evaluates=settings.eval.every != 0).close()
    except UsageError:
        raise
    except (Exception, SystemExit):
        return  # a fault in the user's code fails its own job, which logs the traceback
