"""What training and evaluation ask of a batch of envs, whichever back end steps them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlctl.envs.buffers import StepBuffers
from rlctl.envs.values import EnvMistake

State = dict[str, Any]


class Episode(NamedTuple):
    """One agent's whole episode, in raw reward."""

    slot: int
    number: int
    score: float
    length: int
    terminated: bool
    guided: bool = False
    cut: bool = False  # by evaluation's cap, not by the env
    info: Mapping[str, float] = {}


class EnvBatch(ABC):
    buffers: StepBuffers
    description: str
    takes_advice = False  # from a heuristic
    streams: Sequence[str] = ("reward",)

    @abstractmethod
    def begin(self) -> None:
        """Starts an episode in every env."""

    @abstractmethod
    def step(self) -> list[Episode]:
        """Takes the actions in the buffers, and returns the episodes that they ended."""

    @abstractmethod
    def state_dict(self) -> State:
        """What a resume needs. It is cheap to take, and later steps do not change it."""

    @abstractmethod
    def load_state_dict(self, state: State, *, same_task: bool = True) -> str | None:
        """Restores the running episodes, or returns what could not be restored, and why."""

    @abstractmethod
    def close(self) -> None: ...

    def check(self) -> None:
        if fault := self.buffers.fault(self.streams):
            raise EnvMistake(f"env {fault.env_index} gave {fault.value}")
