"""The parts of the process that an env's code leans on: folder, arguments and global generators."""

import os
import random
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext

import numpy as np

from rlctl.envs.settings import EnvSettings
from rlctl.errors import RlctlError


@contextmanager
def running_env_code(settings: EnvSettings) -> Iterator[None]:
    """Runs the block as the env's own script would run: in its folder, and with no arguments.

    A call of `sys.exit` is a failure, since the work is not done.
    """
    folder = settings.folder
    is_elsewhere = folder and folder != os.getcwd() and os.path.isdir(folder)
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        with chdir(folder) if folder and is_elsewhere else nullcontext():
            yield
    except SystemExit as stop:
        raise RlctlError(
            f"{settings.id} called sys.exit({stop.code!r}) before the work was done."
        ) from None
    finally:
        sys.argv = arguments


def seed_global_generators(seed: int) -> None:
    """Seeds Python's, NumPy's and torch's generators, for envs that ignore `np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):  # workers have it only if the env imports it
        torch.default_generator.manual_seed(seed)


def save_global_generators() -> Callable[[], None]:
    """Returns a function that puts the global generators back as they are now."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    torch_state = torch.get_rng_state() if torch else None
    on_gpus = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else ()

    def put_back() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        if torch:
            torch.set_rng_state(torch_state)
            torch.cuda.set_rng_state_all(on_gpus)

    return put_back


@contextmanager
def own_global_generators() -> Iterator[None]:
    """Puts the global generators back afterwards, so the block changes no other env's draws."""
    put_back = save_global_generators()
    try:
        yield
    finally:
        put_back()


class GlobalGeneratorWatch:
    """Notices draws from the global generators, in a process that has no other use for them.

    It seeds them and twins of them alike, and compares a draw from each, since reading NumPy's
    state takes as long as several env steps.
    """

    def __init__(self) -> None:
        seed = secrets.randbits(32)  # not one that an env would seed them with
        seed_global_generators(seed)
        self.python_twin, self.numpy_twin = random.Random(seed), np.random.RandomState(seed)
        self.torch_state = _torch_state()

    def were_used(self) -> bool:
        return (
            random.random() != self.python_twin.random()
            or np.random.random() != self.numpy_twin.random()  # noqa: NPY002
            or _torch_state() != self.torch_state
        )


def _torch_state() -> bytes | None:
    torch = sys.modules.get("torch")
    return torch.get_rng_state().numpy().tobytes() if torch else None
