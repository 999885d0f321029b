"""The commands as processes: signals, closed terminals and closed pipes."""

import fcntl
import importlib.metadata
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import psutil
import pytest

from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer
from rlctl.errors import Stopped
from rlctl.sweeps.folder import SweepFolder
from rlctl.sweeps.launchers import Launcher
from rlctl.sweeps.running import Runner
from tests.cli.commands import rlctl
from tests.support import RLCTL, train, wait_for
from tests.sweeps.jobs import SMALL, states, sweep
from tests.training.tiny import After, newest

ENVS = Path(__file__).with_name("process_envs.py")
JOBLIB = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
LATER = 0.8  # seconds after which a signal is a second request, and no duplicate

# A stand-in for a command, with no torch to import. `busy` lasts longer than the watchdog waits.
SCRIPT = """
import ctypes, os, signal, sys, time
from pathlib import Path
from rlctl import watchdog
from rlctl.errors import Stopped
from rlctl.training.signals import Signals

def busy():
    Path("hanging-0").touch()
    ctypes.PyDLL(None).system(b"sleep 4")

signals = Signals()
try:
    with watchdog.watching(), signals.caught():
{}
except Stopped:
    pass
print("ended in order")
"""


def toy(name):
    return (*SMALL, f"env={ENVS}:{name}", "eval.every=0")


@pytest.fixture
def start():
    """Starts a process in its own session, and kills what is left of that after the test."""
    started = []

    def start(*command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        # A suite that a script has started in the background would pass on an ignored SIGINT.
        options.setdefault("preexec_fn", lambda: signal.signal(SIGINT, signal.SIG_DFL))
        started.append(psutil.Popen(command, start_new_session=True, **options))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, SIGKILL)
        process.wait()


def start_script(start, *lines):
    return start(sys.executable, "-c", SCRIPT.format("\n".join(" " * 8 + each for each in lines)))


def start_in_terminal(start, *arguments):
    """The process, and the descriptor whose closing closes its terminal."""
    window, terminal = pty.openpty()
    process = start(
        *RLCTL,
        *arguments,
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    os.set_blocking(window, False)
    return process, window


def await_hanging(process, count=1, window=None):
    def is_hanging():
        assert process.poll() is None
        if window is not None:
            with suppress(BlockingIOError):
                os.read(window, 1 << 16)
        return len(list(Path().glob("hanging-*"))) == count

    wait_for(is_hanging)
    time.sleep(0.2)  # from the file to the call that hangs


def signal_twice(process, first, second, pause=LATER):
    process.send_signal(first)
    time.sleep(pause)
    process.send_signal(second)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def test_a_closed_terminal_saves_the_run_and_closes_its_envs(start):
    arguments = (*toy("Hanging"), "checkpoint.path=run")
    process, window = start_in_terminal(start, "train", *arguments)
    await_hanging(process, window=window)
    os.close(window)
    wait_for(lambda: Path("closing").exists() or process.poll() is not None)
    with suppress(psutil.NoSuchProcess):
        process.send_signal(SIGHUP)  # as the shell does too
    assert process.wait(60) == 129
    assert newest(Path("run")).step > 0 and Path("closed").exists()


def test_a_closed_terminal_saves_the_jobs_of_a_sweep_with_env_workers(start):
    arguments = sweep("s", *toy("Hanging"), "env.workers=1", "seed=0,1")
    process, window = start_in_terminal(start, *arguments)
    await_hanging(process, 2, window)
    os.close(window)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, SIGHUP)
    assert process.wait(60) == 129
    assert states("s") == ["stopped", "not started"] and newest(Path("s/0")).step > 0


def test_sighup_stops_a_run_unless_it_was_ignored():
    def run():
        return train(*toy("Plain"), display=After(1, lambda: signal.raise_signal(SIGHUP)))

    before = signal.signal(SIGHUP, lambda *_: None)
    try:
        with pytest.raises(Stopped):
            run()
        signal.signal(SIGHUP, signal.SIG_IGN)
        assert newest(run()).step >= 128
    finally:
        signal.signal(SIGHUP, before)


@pytest.mark.parametrize(("name", "goes_on"), [("submitit_slurm", True), ("basic", False)])
def test_logging_out_leaves_only_a_clusters_jobs_running(name, goes_on):
    config = Composer(read_arguments([])).compose([f"hydra/launcher={name}"])
    runner = Runner(SweepFolder(Path()), Launcher.of(config))
    before = signal.signal(SIGHUP, lambda *_: None)
    try:
        with pytest.raises(KeyError), runner.running(1):
            signal.raise_signal(SIGHUP)
            raise KeyError
    finally:
        signal.signal(SIGHUP, before)
    assert runner.permit.exists() == goes_on


@pytest.mark.parametrize(
    ("command", "method", "first", "second"),
    [
        ("train", "step", SIGTERM, SIGHUP),
        ("resume", "init", SIGINT, SIGINT),
        ("eval", "init", SIGINT, SIGINT),
    ],
)
def test_a_second_signal_ends_a_command_stuck_in_c(start, command, method, first, second):
    arguments = (*toy("Stuck"), "checkpoint.path=run")
    if command != "train":
        train(*arguments)
        arguments = ("run", "steps=999") if command == "resume" else ("run",)
    Path(f"stuck-in-{method}").touch()
    process = start(*RLCTL, command, *arguments)
    await_hanging(process)
    children = process.children(recursive=True)
    signal_twice(process, first, second)
    errors = process.communicate(timeout=20)[1]
    assert process.returncode == -SIGKILL and "told twice to stop" in errors
    wait_for(lambda: have_ended(children))


def test_a_second_signal_ends_the_stuck_jobs_of_a_parallel_sweep(start):
    Path("stuck-in-step").touch()
    process = start(*RLCTL, *sweep("s", *toy("Stuck"), *JOBLIB, "seed=0,1"))
    await_hanging(process, 2)
    children = process.children(recursive=True)
    signal_twice(process, SIGTERM, SIGTERM, pause=2 * LATER)
    process.communicate(timeout=30)
    assert process.returncode == 143 and states("s") == ["stopped", "stopped"]
    wait_for(lambda: have_ended(children))


@pytest.mark.parametrize(
    ("lines", "first", "second", "pause"),
    [
        (["busy()"], SIGTERM, SIGHUP, LATER),
        (["with signals.interruptible(): busy()"], SIGTERM, SIGTERM, 0.01),
        (["Path('hanging-0').touch()", "time.sleep(1.5)"], SIGINT, SIGINT, 0.01),
    ],
    ids=["a long update", "a slow step", "a save"],
)
def test_repeated_signals_spare_a_process_that_is_in_good_order(start, lines, first, second, pause):
    process = start_script(start, *lines)
    await_hanging(process)
    if lines[-1].endswith("busy()"):
        wait_for(lambda: any(each.name() == "sleep" for each in process.children(True)))
    signal_twice(process, first, second, pause)
    assert process.communicate(timeout=60) == ("ended in order\n", "")


def test_signals_to_an_envs_fork_do_not_count(start):
    process = start_script(
        start,
        "if not os.fork():",
        "    for _ in range(2): signal.raise_signal(signal.SIGTERM), time.sleep(0.8)",
        "    os._exit(0)",
        "with signals.interruptible(): time.sleep(4)",
    )
    assert process.communicate(timeout=60) == ("ended in order\n", "")


def test_a_stopped_command_leaves_no_process_and_no_handler():
    def state():
        handlers = [signal.getsignal(number) for number in (SIGINT, SIGTERM, SIGHUP)]
        return handlers, psutil.Process().children()

    before = state()
    assert rlctl("train", *SMALL, "env.kwargs.fault=SIGTERM").status == 143
    assert state() == before and signal.set_wakeup_fd(-1) == -1


@pytest.mark.parametrize("flags", [["env.workers=1"], ["-m"]], ids=["run", "sweep"])
def test_training_goes_on_when_its_pipes_close(start, flags):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = (*toy("Chatty"), "checkpoint.path=run", *flags)
    process = start(*RLCTL, "train", *arguments, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(120) == 0
    assert states("run") == ["finished"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_still_an_error(start):
    with open("/dev/full", "w") as full:
        process = start(*RLCTL, "--version", stdout=full)
    assert "No space left" in process.communicate(timeout=60)[1] and process.returncode != 0


def test_version():
    assert rlctl("--version") == (0, f"rlctl {importlib.metadata.version('rlctl')}\n", "")
