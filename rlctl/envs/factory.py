"""An env that is given in Python: a class, any other callable, or one object."""

import inspect
from binascii import crc_hqx
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import cloudpickle

from rlctl import imports
from rlctl.errors import UsageError


@dataclass(frozen=True)
class Factory:
    make: Callable[..., Any]
    id: str  # a name that a later command can import, or else a label in angle brackets
    is_one_object: bool = False  # `make` gives the caller's own object, which is left open

    @classmethod
    def of(cls, env: Any) -> "Factory":
        if hasattr(env, "step") and not isinstance(env, type):
            name = type(getattr(env, "unwrapped", env)).__name__
            return cls(lambda: env, f"<{name}>", is_one_object=True)
        if not callable(env):
            raise UsageError(
                f"The env is a {type(env).__name__}. Give an id, a class or function that makes "
                "an env, or one env object."
            )
        label = getattr(getattr(env, "func", env), "__name__", type(env).__name__).strip("<>")
        return cls(env, imports.reference_to(env) or f"<{' '.join([label, *_captured(env)])}>")

    def __deepcopy__(self, _: Any) -> "Factory":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles closures too, by value, for a worker process."""
        try:
            return _unpickled, (cloudpickle.dumps(self.make), self.id)
        except Exception as error:
            raise UsageError(
                f"{self.id} cannot be sent to a worker process ({error}). Use env.workers=0, or "
                "let the factory itself make what cannot be pickled."
            ) from None


def is_importable(env_id: str) -> bool:
    return not env_id.startswith("<")


def _captured(make: Callable[..., Any]) -> list[str]:
    """The numbers and texts that a closure or a partial holds, as name=value, apart from seeds.

    They tell apart the runs of a loop over `lambda: Env(size)`. A text could be a password, so only
    a short checksum of it is given.
    """
    values: dict[Any, Any] = {}
    if isinstance(make, partial):
        values = dict(enumerate(make.args)) | make.keywords
    elif inspect.isfunction(make):
        values = {name: each.default for name, each in inspect.signature(make).parameters.items()}
        with suppress(ValueError):  # the closure names a variable that is not yet assigned
            closure = inspect.getclosurevars(make)
            values |= {**closure.globals, **closure.nonlocals}
    return sorted(
        f"{name}=#{crc_hqx(value.encode(), 0):04x}" if isinstance(value, str) else f"{name}={value}"
        for name, value in values.items()
        if isinstance(value, str | Real) and "seed" not in str(name).lower()
    )


def _unpickled(content: bytes, label: str) -> Factory:
    return Factory(cloudpickle.loads(content), label)
