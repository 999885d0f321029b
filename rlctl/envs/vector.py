"""Many copies of an env behind one board: the base class, and the Gymnasium back end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

from rlctl.envs.board import Board
from rlctl.envs.games import Plan
from rlctl.envs.group import Group
from rlctl.envs.seat import EnvMistake, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.workers import Worker, shared_memory

LONGEST_REPLAY = 20_000
State = dict[str, Any]


class VectorEnv(ABC):
    board: Board
    description: str
    takes_advice = False  # from a heuristic
    streams: Sequence[str] = ("reward",)

    @abstractmethod
    def begin(self) -> None:
        """Starts an episode in every copy."""

    @abstractmethod
    def step(self) -> list[Episode]:
        """Takes the board's actions, and returns the episodes that they ended."""

    @abstractmethod
    def state_dict(self) -> State:
        """Cheap to take, and unharmed by later steps."""

    @abstractmethod
    def load_state_dict(self, state: State) -> str | None:
        """Restores the running episodes, or starts new ones and returns the reason."""

    @abstractmethod
    def close(self) -> None: ...

    def check(self) -> None:
        if fault := self.board.fault(self.streams):
            raise EnvMistake(fault)


class GymnasiumEnvs(VectorEnv):
    """Gymnasium or PettingZoo envs, shared out between this process and its workers.

    Envs cannot be pickled faithfully, so an episode is restored from its seed and actions.
    """

    def __init__(self, settings: EnvSettings, spaces: Spaces, plan: Plan, cores: int) -> None:
        copies = settings.num_envs
        count = min(cores - 1 if settings.workers == "auto" else settings.workers, copies - 1)
        self.description = f"{copies} copies" if copies > 1 else "1 copy"
        if count:
            self.description += f", with {count} worker" + "s" * (count > 1)
        self.streams = list(settings.all_streams)
        allocate = shared_memory if count else bytearray
        self.board = Board(spaces, copies, len(self.streams), allocate)
        own, *shares = (
            range(*ends) for ends in pairwise(copies * n // (count + 1) for n in range(count + 2))
        )
        self._tick = 0
        self._log: list[bytes] = []  # the actions of the latest ticks
        with ExitStack() as stack:
            self._workers = []
            for share in shares:
                self._workers.append(Worker(settings, plan, self.board, share))
                stack.callback(self._workers[-1].close)
            self.group = Group(settings, plan, self.board, own)
            stack.callback(self.group.close)
            self._resources = stack.pop_all()
        self.takes_advice = settings.heuristic is not None
        self._logging = plan.episodes is None

    def begin(self) -> None:
        self._log = []
        self._run(b"begin")

    def step(self) -> list[Episode]:
        if self._logging:
            self._log.append(self.board.action_bytes.tobytes())
        self._tick += 1
        return self._run(b"step")

    def _run(self, command: bytes) -> list[Episode]:
        self.board.tick[0] = self._tick
        self.board.events.fill(0)
        for worker in self._workers:
            worker.send(command)
        finished = self.group.run(command)
        for worker in self._workers:
            finished += worker.receive()
        self.check()
        return finished

    def state_dict(self) -> State:
        needed = self._tick - int(self.board.began.min())
        del self._log[: max(0, len(self._log) - min(needed, LONGEST_REPLAY))]
        return {"board": self.board.memory.tobytes(), "actions": self._log.copy()}

    def load_state_dict(self, state: State) -> str | None:
        board, log = self.board, state["actions"]
        board.memory[:] = saved = np.frombuffer(state["board"], np.uint8)
        self._tick = int(board.tick[0])
        age = self._tick - int(board.began.min())
        if age > len(log):
            problem = f"an episode is over {LONGEST_REPLAY:,} steps long, too long to replay"
        elif not self._replay(log[len(log) - age :]):
            problem = "the env did not repeat its episodes from their seeds and actions"
        else:
            board.memory[:], self._log = saved, list(log)
            return None
        board.memory[:] = saved
        board.episode += 1
        self.begin()
        return problem

    def _replay(self, log: list[bytes]) -> bool:
        board = self.board
        witnesses = [*board.observations, board.mask, board.active, board.score, board.episode]
        expected = [array.copy() for array in witnesses]
        self._tick -= len(log)
        self._run(b"replay")
        for actions in log:
            board.action_bytes[:] = np.frombuffer(actions, np.uint8)
            self._tick += 1
            self._run(b"replay")
        return all(map(np.array_equal, expected, witnesses))

    def close(self) -> None:
        self._resources.close()
