"""Sees a sweep's jobs through: launches them, tells of each as it ends, and sums up."""

import os
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from threading import Lock

import psutil
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from rlctl.console import command, console
from rlctl.errors import RlctlError, Stopped
from rlctl.reports.groups import ranked_groups
from rlctl.reports.tables import run_line, show_report
from rlctl.storage.job import Outcome, write_yaml
from rlctl.storage.status import read_status
from rlctl.sweeps.folder import SweepFolder
from rlctl.sweeps.launchers import Launcher
from rlctl.sweeps.worker import Task, job_marker, polling
from rlctl.training.signals import HANG_UP, Signals

Launch = Callable[[Sequence[int]], None]
DIED = "Its process died with no error: it crashed, or was killed for lack of memory."


class Runner:
    def __init__(self, folder: SweepFolder, launcher: Launcher, trusted: bool = False) -> None:
        self.folder, self.launcher, self.trusted = folder, launcher, trusted
        self.permit = folder.path.resolve() / f".permit-{secrets.token_hex(4)}"
        self.signals, self.awaited, self.report_lock = Signals(self._pass_on), list[int](), Lock()
        if launcher.kind == "cluster":  # its jobs go on when the user logs out
            self.signals.numbers = tuple(n for n in self.signals.numbers if n not in HANG_UP)
        self.screen = console()
        self.screen.file = sys.stdout  # a job in this process sends sys.stdout to its log
        self.progress = Progress(
            *("jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
            console=self.screen,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.screen.is_interactive,
        )
        self.bar = self.progress.add_task("")

    @contextmanager
    def running(self, jobs: int) -> Iterator[None]:
        """Shows progress around all calls of `run`, then sums up and raises if a job failed."""
        for stale in self.folder.path.glob(".permit-*"):
            stale.unlink(missing_ok=True)  # the jobs of an earlier launch save, and make way
        self.permit.touch()
        noun = "job" if jobs == 1 else "jobs"
        self.screen.print(f"Running {jobs} {noun} in {self.folder.path}")
        self.progress.reset(self.bar, total=jobs)
        try:
            with self.signals.caught(), self.progress, polling(self._watch):
                yield
        except Stopped:
            self.permit.unlink(missing_ok=True)
            saved = "will save and stop" if self.launcher.kind == "cluster" else "are saved"
            self.screen.print(f"The running jobs {saved}. To go on: {self._command('resume')}")
            raise
        self.permit.unlink(missing_ok=True)
        self.sum_up()

    def run(self, numbers: Sequence[int]) -> None:
        launcher, on_cluster = self.launcher, self.launcher.kind == "cluster"
        for number in numbers:
            self.folder.job(number).outcome_file.unlink(missing_ok=True)
        self.awaited += numbers
        at_once, cores = launcher.parallel(len(numbers)), launcher.cores(len(numbers))
        owner = None if on_cluster else os.getpid()
        sweep = self.permit.parent
        task = Task(sweep, self.permit, cores, owner, self.trusted, launcher.variables(sweep))
        launch = launcher.with_workers(at_once).bound(task.sweep, task)
        # Jobs on this machine are waited for while they save; a cluster's queue is not.
        with self.signals.interruptible() if on_cluster else nullcontext():
            if on_cluster:
                self._on_cluster(launch, numbers)
            elif launcher.kind == "submitit_local":  # which would start them all at once
                with ThreadPoolExecutor(at_once) as pool:
                    list(pool.map(lambda number: self._alone(launch, number), numbers))
            elif at_once > 1:
                self._in_pool(launch, numbers)
            else:
                for number in numbers:
                    self._alone(launch, number)
        self._watch()
        if self.signals.received:
            raise Stopped(self.signals.received)

    def sum_up(self) -> None:
        runs = [read_status(self.folder.job(number).path) for number in self.folder.numbers()]
        self.screen.print()
        show_report(ranked_groups(runs))
        if left := [run for run in runs if run.state != "finished"]:
            verb = "failed" if all(run.state == "failed" for run in left) else "did not finish"
            raise RlctlError(
                f"{len(left)} of {len(runs)} jobs {verb}; see job.log in their folders. "
                f"To try them again: {self._command('resume')}"
            )
        self.screen.print(f"Next: {self._command('report')} --plot curves.png")

    def _alone(self, launch: Launch, number: int) -> None:
        if self.signals.received:
            return
        try:
            launch([number])
        except Exception as error:
            if not self.signals.received:
                reason = DIED if _is_death(error) else str(error).strip().partition("\n")[0]
                write_yaml(self.folder.job(number).outcome_file, Outcome("failed", reason))

    def _in_pool(self, launch: Launch, numbers: Sequence[int]) -> None:
        """Runs jobs under joblib. If a worker dies, it retries the suspects one at a time."""
        while numbers and not self.signals.received:
            attempts = {number: self._log_time(number) for number in numbers}
            try:
                return launch(numbers)
            except Exception as error:
                if not _is_death(error):
                    raise
            left = [number for number in numbers if not self.folder.job(number).outcome()]
            suspects = [n for n in left if self._log_time(n) != attempts[n]] or left
            for number in suspects:
                self._alone(launch, number)
            numbers = [number for number in left if number not in suspects]
        return None

    def _log_time(self, number: int) -> int | None:
        """When the job's log last changed, which each attempt makes it do."""
        log = self.folder.job(number).log
        return log.stat().st_mtime_ns if log.exists() else None

    def _on_cluster(self, launch: Launch, numbers: Sequence[int]) -> None:
        try:
            launch(numbers)
        except Exception as error:
            raise RlctlError(
                f"The launcher gave up: {str(error).strip().splitlines()[0]}\nJobs that were "
                f"submitted go on. Follow them with: {self._command('report')}"
            ) from None

    def _pass_on(self) -> None:
        """Calls the sweep off, and signals its jobs in other processes on this machine.

        A job that is stuck in C code does not see the permit go, but its watchdog sees signals.
        """
        self.permit.unlink(missing_ok=True)
        if os.name != "posix":  # on Windows, to terminate is to kill
            return
        for process in psutil.Process().children(recursive=True):
            if job_marker(self.permit, process.pid).exists():
                with suppress(psutil.NoSuchProcess):
                    process.terminate()

    def _watch(self) -> None:
        if self.signals.received:
            self.permit.unlink(missing_ok=True)
        with self.report_lock:
            for number in [n for n in self.awaited if self.folder.job(n).outcome_file.exists()]:
                self.awaited.remove(number)
                run = read_status(self.folder.job(number).path)
                self.screen.print(run_line(run, f"job {number}"))
                self.progress.advance(self.bar)

    def _command(self, name: str) -> str:
        return command(name, self.folder.path)


def _is_death(error: Exception) -> bool:
    return type(error).__name__ in ("TerminatedWorkerError", "UncompletedJobError")
