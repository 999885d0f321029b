"""Steps some of the envs in a process of their own, on step buffers in shared memory."""

import dataclasses
import multiprocessing
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from rlctl import machine
from rlctl.envs.backends.single.guard import Objection, Report, WorkersGuard
from rlctl.envs.backends.single.sync import Job, SyncEnvs
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.check.findings import Profile
from rlctl.envs.factory import is_importable
from rlctl.envs.spaces import Spaces
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import RlctlError
from rlctl.output import survive_lost_output

SPAWN = multiprocessing.get_context("spawn")
# Waking a sleeping process takes as long as several env steps, so both sides first spin.
SPIN_SECONDS = 0.001
# Giving way takes this long only if another process ran, which spinning would hold up.
DISPLACED_SECONDS, REST_SECONDS = 0.0003, 0.1
DISPLACEMENTS_BEFORE_REST = 3
SECONDS_TO_CLOSE, SECONDS_BETWEEN_LOOKS = 3, 1
# Not `time.sleep(0)`, which Linux rounds up to 50 µs.
_give_way = getattr(os, "sched_yield", lambda: None)


def shared_memory(size: int) -> Any:
    return SPAWN.RawArray("B", size)


class Pipe:
    """One end of a socket pair, on which the two sides take turns.

    A `multiprocessing.Pipe` builds a new selector for each poll, which costs more than a step.
    """

    def __init__(self, end: socket.socket, spins: bool, *, moves: bool = False) -> None:
        """The side that `moves` leaves a core that it finds itself sharing."""
        self.spin_seconds, self.moves = SPIN_SECONDS if spins else 0, moves
        self.rests_until = 0.0
        self.displacements = 0  # in a row
        self.end, self.reader, self.selector = end, end.makefile("rb"), selectors.DefaultSelector()
        self.selector.register(end, selectors.EVENT_READ)

    def send(self, message: Any) -> None:
        with suppress(OSError):  # the next `receive` finds the other side gone
            self.end.sendall(pickle.dumps(message))

    def receive(self, is_alive: Callable[[], bool] = lambda: True) -> Any:
        """The next message, or None once the other side is gone.

        A process that the other side started may hold its end open, so `is_alive` is asked too.
        """
        has_message = self._spin()
        while not (has_message or self.selector.select(SECONDS_BETWEEN_LOOKS)):
            if not (is_alive() or self.selector.select(0)):
                return None
        try:
            return pickle.load(self.reader)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def _spin(self) -> bool:
        """Waits a moment for a message without sleeping, and returns whether one came.

        It does not wait if other processes lately needed the core.
        """
        now = time.perf_counter()
        if now < self.rests_until:
            return False
        deadline, has_message = now + self.spin_seconds, False
        while now < deadline and not (has_message := bool(self.selector.select(0))):
            _give_way()
            before, now = now, time.perf_counter()
            if now - before > DISPLACED_SECONDS:
                self._displaced(now)
                return False
        self.displacements = 0
        return has_message

    def _displaced(self, now: float) -> None:
        """Counts a lost time slice, moves to another core, and pauses spinning after several.

        Linux tends to wake one side on the other's core, where they would go on taking turns.
        """
        self.displacements += 1
        if self.moves:
            machine.leave_core()
        if self.displacements >= DISPLACEMENTS_BEFORE_REST:
            self.rests_until, self.displacements = now + REST_SECONDS, 0

    def close(self) -> None:
        for resource in (self.selector, self.reader, self.end):
            resource.close()


class Worker:
    def __init__(
        self,
        job: Job,
        buffers: BatchBuffers,
        env_indices: range,
        spins: bool,
        profile: Profile | None = None,
    ) -> None:
        """With a `profile` it gets a guard, and must find the env by its imports alone."""
        near_end, far_end = socket.socketpair()
        self.env_indices, self.pipe = env_indices, Pipe(near_end, spins)
        self.send = self.pipe.send
        if is_importable(job.settings.id):  # which is surer than a pickle
            job = dataclasses.replace(job, settings=replace(job.settings, factory=None))
        if profile:
            job = dataclasses.replace(job, seeds_globals=False)
        arguments = (
            cloudpickle.dumps({} if profile else _hosts_specs(job.settings.id)),
            job,
            buffers.spaces,
            buffers.num_envs,
            buffers.allocation,
            env_indices,
            profile,
        )
        self.process = SPAWN.Process(target=_serve, args=(far_end, spins, *arguments))
        with far_end, _without_main_script():
            try:
                self.process.start()
            except BaseException:
                self.pipe.close()
                raise

    def report(self, deadline: float) -> Report:
        """The first message of a worker with a guard, which comes once its envs are made."""
        if not self.pipe.selector.select(max(0, deadline - time.monotonic())):
            raise Objection("one took too long to start")
        report: Report = self.receive()
        return report

    def receive(self) -> Any:
        reply = self.pipe.receive(self.process.is_alive)
        if reply is None:
            self.process.join(1)
            raise RlctlError(
                f"The worker for envs {self.env_indices[0]} to {self.env_indices[-1]} died with "
                f"exit code {self.process.exitcode}. To see why, try env.workers=0."
            )
        if isinstance(reply, RlctlError):
            raise reply
        return reply


def close_workers(workers: Sequence[Worker]) -> None:
    """Gives them a moment to close their envs, then ends them and all that they started."""
    for worker in workers:
        worker.pipe.close()
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    for worker in workers:
        # Not `join`: until it is reaped, no other process can take its group's number.
        wait([worker.process.sentinel], max(0, deadline - time.monotonic()))
        if worker.process.pid:
            _kill_group(worker.process.pid)
        worker.process.kill()
        worker.process.join()


def _hosts_specs(env_id: str) -> dict[str, Any]:
    """The env's spec and those of classes in the caller's script, which no import registers."""
    return {
        name: spec
        for name, spec in gymnasium.registry.items()
        if name == env_id or getattr(spec.entry_point, "__module__", None) == "__main__"
    }


@contextmanager
def _without_main_script() -> Iterator[None]:
    """Keeps a new process from running the caller's script, or taking joblib's start method."""
    main, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
    sys.modules["__main__"] = ModuleType("__main__")
    multiprocessing.set_start_method("spawn", force=True)
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(method, force=True)


def _serve(
    end: socket.socket,
    spins: bool,
    specs: bytes,
    job: Job,
    spaces: Sequence[Spaces],
    num_envs: int,
    allocation: Any,
    env_indices: range,
    profile: Profile | None,
) -> None:
    _leave_stopping_to_the_trainer()
    _end_with_parent()
    survive_lost_output()
    threadpool_limits(1)
    gymnasium.registry.update(cloudpickle.loads(specs))
    buffers = BatchBuffers(spaces, num_envs, len(job.settings.all_streams), lambda _: allocation)
    pipe = Pipe(end, spins, moves=True)
    try:
        with running_env_code(job.settings):
            guard = WorkersGuard(job.settings, profile) if profile else None
            with closing(SyncEnvs(job, buffers, env_indices)) as local_envs:
                _obey(pipe, local_envs, guard)
    except RlctlError as error:
        pipe.send(error)
    except Exception:
        pipe.send(RlctlError(f"The env failed in a worker.\n{traceback.format_exc().rstrip()}"))
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        _kill_group(os.getpid())


def _obey(pipe: Pipe, local_envs: SyncEnvs, guard: WorkersGuard | None) -> None:
    if guard:
        guard.check()
        pipe.send(guard.report())
    while (command := pipe.receive()) is not None:
        reply = local_envs.run(command)
        if guard:
            guard.check()
        pipe.send(reply)


def _leave_stopping_to_the_trainer() -> None:
    """A terminal signals its process group, and a scheduler every process of a job."""
    if hasattr(os, "setsid"):
        os.setsid()  # a group of its own, with the simulators that its envs start
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            # Not SIG_IGN, which those simulators would inherit.
            signal.signal(getattr(signal, name), lambda *_: None)


def _end_with_parent() -> None:
    """Ends this worker and its children once the trainer has gone, even in mid-step."""
    parent = multiprocessing.parent_process()
    assert parent
    if os.name == "posix":
        # A shell can end the whole group even while an env holds the GIL.
        command, nowhere = "read _; sleep 1; kill -s KILL 0", subprocess.DEVNULL
        subprocess.Popen(command, shell=True, stdin=parent.sentinel, stdout=nowhere, stderr=nowhere)
        return

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()


def _kill_group(leader: int) -> None:
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
