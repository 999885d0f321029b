"""Replays a function for as long as that gives torch's result, and then calls it instead."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from rlctl.engine.comparing import run_both
from rlctl.engine.exploring import Explorer
from rlctl.engine.recording import Recording
from rlctl.engine.refusals import CannotReplay
from rlctl.engine.snapshot import Snapshot
from rlctl.errors import RlctlError

Function = Callable[[], None]

EARLY_COMPARISONS = frozenset({1, 2, 3, 16, 128})
CALLS_PER_COMPARISON = 1024
CALLS_PER_RECORDING = 8192  # from the first call on. One costs as much as ten comparisons.
# A Python value that changes to no effect costs a recording each time. This many are worth it.
FREE_RECORDINGS, CALLS_PER_EXTRA_RECORDING = 4, 100


class Backend(NamedTuple):
    record: Callable[[Function], Recording]
    build: Callable[[Function, Recording], Function]  # gives the replay


class Checked:
    """Looks at the function's Python values before each call, and at times checks the replay.

    To check, it records the function again, or runs the replay beside eager torch. The result of
    a check that passes is the replay's, so it makes no difference to any bit where checks fall.
    Building one raises CannotReplay, if the function cannot be replayed at all.
    """

    def __init__(
        self,
        function: Function,
        name: str,
        backend: Backend,
        step_aside: Callable[[str], None],
        *,
        always: bool,
    ) -> None:
        self.__wrapped__ = function
        self._name, self._backend, self._notify, self._always = name, backend, step_aside, always
        self._calls = self._extra_recordings = 0
        recording, self._snapshot = self._record()
        self._fingerprint, self._outputs = recording.fingerprint(), recording.outputs
        self.replay: Function | None = backend.build(function, recording)

    def __call__(self) -> None:
        # Inside another captured function, a replay would be hidden from that one's recording.
        if self.replay is None or torch._C._len_torch_dispatch_stack():
            self.__wrapped__()
            return
        self._calls += 1
        calls, changed = self._calls, self._snapshot.changed()
        must_record = changed is not None or calls % CALLS_PER_RECORDING == 1
        if must_record and (cause := self._why_outdated(changed)):
            self.__wrapped__()  # if it raises the error that the recording met, no notice is due
            self._step_aside(cause)
        elif self._always or calls in EARLY_COMPARISONS or calls % CALLS_PER_COMPARISON == 0:
            self._compare(self.replay)
        else:
            self.replay()

    def _record(self) -> tuple[Recording, Snapshot]:
        """Records the function, and leaves no trace in tensors or in Python."""
        snapshot = Snapshot()
        explorer = Explorer(self.__wrapped__, snapshot)
        try:
            recording = self._backend.record(explorer.run)
        except Exception:
            if effect := snapshot.undo():
                raise CannotReplay(f"it changes {effect}") from None
            raise
        if effect := snapshot.undo():
            raise CannotReplay(f"it changes {effect}")
        snapshot.watch(recording.outside_memory())
        return recording, snapshot

    def _why_outdated(self, changed: str | None) -> str | None:
        """Why the replay no longer stands for the function, or None if it still does."""
        if changed is not None:
            self._extra_recordings += 1
            if self._extra_recordings > FREE_RECORDINGS + self._calls // CALLS_PER_EXTRA_RECORDING:
                return f"the Python value {changed} keeps changing"
        try:
            recording, self._snapshot = self._record()
        except Exception as error:
            return cause_of(error)
        if recording.fingerprint() == self._fingerprint:
            return None
        if changed is not None:
            return f"the Python value {changed} has changed"
        return "its operations, Python numbers or NumPy arrays differ from call to call"

    def _compare(self, replay: Function) -> None:
        difference = run_both(replay, self.__wrapped__, self._outputs)
        if difference and self._always:
            raise RlctlError(
                f"The engine disagrees with eager torch in call {self._calls:,} of {self._name}: "
                f"{difference}. Use engine=eager."
            )
        if difference:
            self._step_aside(f"the engine disagreed with it: {difference}")

    def _step_aside(self, cause: str) -> None:
        self.replay = None
        self._notify(cause)


def cause_of(error: Exception) -> str:
    """A clause that says why a function which met this error is not replayed."""
    if isinstance(error, CannotReplay):
        return str(error)
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"capturing it raised {type(error).__name__}: {first_line}"
