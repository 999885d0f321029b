"""Runs one job, in whichever process or node the launcher chose."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from rlctl import machine, watchdog
from rlctl.errors import RlctlError, Stopped
from rlctl.output import survive_lost_output
from rlctl.reports.display import LineDisplay
from rlctl.schema import overridden
from rlctl.storage import variables
from rlctl.storage.job import JobFolder, Outcome, write_yaml
from rlctl.storage.status import is_running
from rlctl.training.settings import resolve
from rlctl.training.signals import HANG_UP, Signals, catchable
from rlctl.watchdog import STOPS

POLL_SECONDS = 0.2
_busy = threading.Lock()  # held while a job runs
_orphaned = threading.Event()


@dataclass(frozen=True)
class Task:
    sweep: Path
    permit: Path  # jobs go on only while this file exists, which reaches them on any node
    cores: int
    owner: int | None  # the process of the command, if it is on this machine
    trusted: bool
    environment: dict[str, str]  # hydra.job.env_set

    def __call__(self, number: int) -> None:
        if self.owner:
            init_worker(self.owner)
        folder, signals, requeue = JobFolder(self.sweep / str(number)), Signals(), _requeue_signal()
        with _busy:
            if self._is_called_off():
                return
            with (
                self._receiving_signals(),
                signals.caught(),
                polling(self._stop_if_called_off),
                _logging_to(folder.log),
            ):
                outcome = self._attempt(folder, signals)
            if signals.received in (signal.SIGINT, *HANG_UP):  # they are for the whole sweep
                self.permit.unlink(missing_ok=True)
            if requeue and signals.received and outcome.state != "finished":
                self._await_requeue(signals.received, requeue)
            if self.permit.exists() or outcome.state == "failed":
                write_yaml(folder.outcome_file, outcome)

    @contextmanager
    def _receiving_signals(self) -> Iterator[None]:
        """Lets the command's signals end this job, if it runs in a process beside the command."""
        with ExitStack() as stack:
            if self.owner not in (None, os.getpid()):
                stack.enter_context(watchdog.watching())
                marker = job_marker(self.permit, os.getpid())
                marker.touch()
                stack.callback(marker.unlink, missing_ok=True)
            yield

    def _attempt(self, folder: JobFolder, signals: Signals) -> Outcome:
        try:
            with signals.interruptible(), variables.applied(self.environment):
                while is_running(folder):  # an earlier launch's job may still be saving
                    time.sleep(POLL_SECONDS)
                self._train(folder)
        except Stopped:
            return Outcome("stopped")
        except (RlctlError, OSError) as error:
            traceback.print_exc()
            return Outcome("failed", str(error))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return Outcome("failed", f"{type(error).__name__}: {error}".strip())
        return Outcome("finished")

    def _train(self, folder: JobFolder) -> None:
        from rlctl.training import starting

        job, cores = folder.job(), min(self.cores, machine.cores())
        if folder.holds_run():
            starting.resume(folder.path, job.changes, LineDisplay(), cores, self.trusted)
        else:
            config = overridden(job.changed_config, {"checkpoint.path": str(folder.path)})
            starting.train(resolve(config), LineDisplay(), cores)

    def _is_called_off(self) -> bool:
        return _orphaned.is_set() or not self.permit.exists()

    def _stop_if_called_off(self) -> bool:
        if not self._is_called_off():
            return False
        if sys.platform == "win32":  # where `os.kill` would end the job unsaved
            signal.raise_signal(signal.SIGTERM)
        else:  # this also wakes the main thread from a blocking call
            os.kill(os.getpid(), signal.SIGTERM)
        return True

    def _await_requeue(self, received: int, requeue: int) -> None:
        """Waits to be requeued or killed. Returning would tell submitit that the job is over."""
        if received == requeue and not self._is_called_off():
            signal.raise_signal(requeue)  # to submitit's own handler, which requeues and exits
        # Slurm pre-empts with SIGTERM, and then either asks for a requeue or kills.
        while self.owner is None and not self._is_called_off():
            time.sleep(POLL_SECONDS)


def job_marker(permit: Path, process: int) -> Path:
    """The file that exists while that process runs a job under this permit."""
    return permit.with_name(f"{permit.name}-{process}")


@cache
def init_worker(owner: int) -> None:
    """Readies a process that a launcher started on the same machine as the command."""
    if os.getpid() == owner:
        return
    multiprocessing.set_start_method("spawn", force=True)  # env workers cannot inherit joblib's
    survive_lost_output()
    # If an idle worker died of Ctrl-C, joblib would kill those that save.
    for number in catchable(STOPS):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, args=[owner], daemon=True).start()


@contextmanager
def polling(step: Callable[[], bool | None]) -> Iterator[None]:
    """Calls `step` now and then from another thread, until it returns True or the block ends."""
    ended = threading.Event()

    def poll() -> None:
        while not (ended.wait(POLL_SECONDS) or step()):
            pass

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _exit_with_parent(owner: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    _orphaned.set()
    with _busy:
        os._exit(1)


def _requeue_signal() -> int | None:
    """Under submitit, the warning of a time limit or a pre-emption. Runs then save on it too."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return None
    from submitit import JobEnvironment

    number = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
    Signals.numbers = (*STOPS, number)
    return number


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    path.touch()
    with (
        path.open("a", buffering=1, encoding="utf-8", errors="replace") as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        yield
