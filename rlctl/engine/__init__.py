"""Makes a tensor function fast. Nothing here knows about reinforcement learning."""

import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import NDArray

from rlctl.engine import cuda_graphs
from rlctl.engine.checking import Backend, Checked, cause_of
from rlctl.engine.native import jit
from rlctl.engine.native.program import Program
from rlctl.engine.native.rewrites import REWRITES
from rlctl.engine.recording import record

Check = Literal["off", "start", "always"]
NATIVE = Backend(partial(record, rewrites=REWRITES), lambda _, recording: Program(recording))


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@dataclass(frozen=True)
class Engine:
    """Captures functions for one device. docs/engine.md says what falls back, and why.

    `check` says how far a function is trusted:

    - "start" follows its Python values, and compares it with eager torch on the first calls and
      at intervals. Where they disagree, it goes on eagerly.
    - "always" compares every call as well, and raises RlctlError where they disagree.
    - "off" costs nothing per call. It is for code known to have no Python state that changes.
    """

    kind: Literal["eager", "native", "cuda-graph"] = "eager"
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    check: Check = "start"
    notify: Callable[[str], None] = _warn
    _said: set[str] = field(default_factory=set, repr=False, compare=False, kw_only=True)

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """A faster `function`, which returns nothing and writes into tensors that outlive it.

        One that cannot be replayed runs on eager torch, with a notice that says why.
        """
        return self._capture(function, _name_of(function))

    def pin(self, block: NDArray[Any]) -> None:
        """Lets the GPU copy to and from `block` by itself."""
        if self.device.type == "cuda":
            runtime: Any = torch.cuda.cudart()
            torch.cuda.check_error(runtime.cudaHostRegister(block.ctypes.data, block.nbytes, 0))
            weakref.finalize(block, runtime.cudaHostUnregister, block.ctypes.data)

    def capture_reply(self, function: Callable[[Callable[[], None]], None]) -> Callable[[], None]:
        """Like `capture`, for a function that reads and writes pinned memory.

        It is given a `release` to call once it has finished with that memory. The caller waits for
        that much, and the GPU does the rest meanwhile.
        """
        if self.device.type != "cuda":
            return self._capture(partial(function, lambda: None), _name_of(function))
        release = torch.cuda.Event(external=True)
        run = self._capture(partial(function, release.record), _name_of(function))

        def run_and_wait() -> None:
            run()
            release.synchronize()

        return run_and_wait

    def _capture(self, function: Callable[[], None], name: str) -> Callable[[], None]:
        def step_aside(cause: str) -> None:
            self._say_once(f"{name} runs on eager torch, which is slower, because {cause}.")

        if self.kind == "eager":
            return function
        if self.kind == "native" and not jit.is_allowed():
            self._say_once(jit.DENIED)
            return function
        backend = NATIVE if self.kind == "native" else cuda_graphs.backend()
        try:
            if self.check == "off":
                return backend.build(function, backend.record(function))
            return Checked(function, name, backend, step_aside, always=self.check == "always")
        except Exception as error:  # if the function is at fault, calling it raises the same
            step_aside(cause_of(error))
            return function

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.notify(message)


def _name_of(function: Callable[..., None]) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    return str(getattr(function, "__qualname__", type(function).__name__)).replace(".<locals>", "")
