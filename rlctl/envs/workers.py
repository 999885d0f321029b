"""A group of games in a process of its own, on a board in shared memory."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection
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


def shared_memory(size: int) -> Any:
    return SPAWN.RawArray("B", size)


class Worker:
    def __init__(self, settings: EnvSettings, plan: Plan, board: Board, copies: range) -> None:
        multiprocessing.set_start_method("spawn", force=True)  # children cannot import joblib's
        self.copies = copies
        self.pipe, far_end = SPAWN.Pipe()
        arguments = (far_end, settings, plan, board.spaces, board.envs, board.buffer, copies)
        self.process = SPAWN.Process(target=_serve, args=arguments)
        self.process.start()
        far_end.close()

    def send(self, command: bytes) -> None:
        with suppress(OSError):  # a dead worker is reported by `receive`
            self.pipe.send_bytes(command)

    def receive(self) -> list[Episode]:
        try:
            reply = _receive(self.pipe)
        except (EOFError, OSError):
            self.process.join(1)
            raise RlctlError(
                f"The worker for env copies {self.copies[0]} to {self.copies[-1]} died with exit "
                f"code {self.process.exitcode}. To see why, try env.workers=0."
            ) from None
        result: list[Episode] | RlctlError = pickle.loads(reply) if reply else []
        if isinstance(result, RlctlError):
            raise result
        return result

    def close(self) -> None:
        self.pipe.close()
        self.process.join(2)
        self.process.kill()
        self.process.join()


def _receive(pipe: Connection) -> bytes:
    deadline = time.perf_counter() + SPIN_SECONDS
    while not pipe.poll() and time.perf_counter() < deadline:
        time.sleep(0)
    return pipe.recv_bytes()


def _serve(
    pipe: Connection,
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
    try:
        with closing(Group(settings, plan, board, copies)) as group:
            while command := _next_command(pipe):
                finished = group.run(command)
                pipe.send_bytes(pickle.dumps(finished) if finished else b"")
    except Exception as error:
        if not isinstance(error, RlctlError):
            error = RlctlError(f"The env failed in a worker.\n{traceback.format_exc().rstrip()}")
        with suppress(OSError):
            pipe.send(error)


def _next_command(pipe: Connection) -> bytes | None:
    try:
        return _receive(pipe)
    except (EOFError, OSError):
        return None


def _exit_with_parent() -> None:
    """Covers kill -9 of the trainer while an env is in a long step."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
