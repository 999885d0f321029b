"""A group of games in a process of its own, on a board in shared memory."""

import multiprocessing
import os
import pickle
import selectors
import signal
import socket
import threading
import time
import traceback
from contextlib import closing, suppress
from typing import Any

from threadpoolctl import threadpool_limits

from rlctl.envs.board import Board
from rlctl.envs.games import Plan
from rlctl.envs.group import Group
from rlctl.envs.seat import Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.errors import RlctlError

SPAWN = multiprocessing.get_context("spawn")
# Waking a sleeping process takes as long as several env steps, so both sides first spin.
SPIN_SECONDS = 0.001
# Not `time.sleep(0)`, which Linux rounds up to 50 µs.
_give_way = getattr(os, "sched_yield", lambda: None)


def shared_memory(size: int) -> Any:
    return SPAWN.RawArray("B", size)


class Line:
    """One end of a socket pair, on which the two sides take turns.

    A `multiprocessing.Pipe` builds a new selector for each poll, which costs more than a step.
    """

    def __init__(self, end: socket.socket) -> None:
        self.end, self.reader, self.selector = end, end.makefile("rb"), selectors.DefaultSelector()
        self.selector.register(end, selectors.EVENT_READ)

    def send(self, message: Any) -> None:
        with suppress(OSError):  # the next `receive` finds the other side gone
            self.end.sendall(pickle.dumps(message))

    def receive(self) -> Any:
        """None once the other side is gone."""
        deadline = time.perf_counter() + SPIN_SECONDS
        while not self.selector.select(0) and time.perf_counter() < deadline:
            _give_way()
        try:
            return pickle.load(self.reader)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def close(self) -> None:
        for resource in (self.selector, self.reader, self.end):
            resource.close()


class Worker:
    def __init__(self, settings: EnvSettings, plan: Plan, board: Board, copies: range) -> None:
        multiprocessing.set_start_method("spawn", force=True)  # children cannot import joblib's
        near_end, far_end = socket.socketpair()
        self.copies, self.line = copies, Line(near_end)
        self.send = self.line.send
        arguments = (far_end, settings, plan, board.spaces, board.envs, board.buffer, copies)
        self.process = SPAWN.Process(target=_serve, args=arguments)
        self.process.start()
        far_end.close()

    def receive(self) -> list[Episode]:
        reply: list[Episode] | RlctlError | None = self.line.receive()
        if reply is None:
            self.process.join(1)
            raise RlctlError(
                f"The worker for env copies {self.copies[0]} to {self.copies[-1]} died with exit "
                f"code {self.process.exitcode}. To see why, try env.workers=0."
            )
        if isinstance(reply, RlctlError):
            raise reply
        return reply

    def close(self) -> None:
        self.line.close()
        self.process.join(2)
        self.process.kill()
        self.process.join()


def _serve(
    end: socket.socket,
    settings: EnvSettings,
    plan: Plan,
    spaces: Spaces,
    envs: int,
    buffer: Any,
    copies: range,
) -> None:
    # A terminal or a scheduler signals the whole process group; stopping is the trainer's job.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threadpool_limits(1)
    board = Board(spaces, envs, len(settings.all_streams), lambda _: buffer)
    line = Line(end)
    try:
        with closing(Group(settings, plan, board, copies)) as group:
            while command := line.receive():
                line.send(group.run(command))
    except RlctlError as error:
        line.send(error)
    except Exception:
        line.send(RlctlError(f"The env failed in a worker.\n{traceback.format_exc().rstrip()}"))


def _exit_with_parent() -> None:
    """Covers kill -9 of the trainer while an env is in a long step."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
