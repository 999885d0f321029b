"""What training, evaluation, recording and video ask of a batch of envs, whatever steps them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rlctl.envs.buffers import StepBuffers
from rlctl.envs.values import EnvMistake

State = dict[str, Any]


class Episode(NamedTuple):
    """One agent's whole episode, in raw reward."""

    slot: int
    number: int  # how many episodes its env had begun before
    score: float
    length: int  # the agent's own actions
    terminated: bool
    guided: bool = False
    cut: bool = False  # by evaluation's cap, not by the env
    policy: int = 0  # the position of the policy whose slot it is
    info: Mapping[str, float] = {}


class EnvBatch(ABC):
    """Envs that are stepped together, and that start their next episodes by themselves.

    All data goes through `policies`: for each named policy, the `StepBuffers` of the slots that
    follow it. After `begin`, a caller repeats three steps: write the actions, `send`, `receive`.
    `StepBuffers` says what each array then holds.
    """

    takes_advice = False  # from a heuristic
    notices: Sequence[str] = ()  # for the user, of what has come up so far
    evaluation_slowness = 1  # how many times slower than these envs an evaluation's are stepped

    def __init__(
        self,
        policies: Mapping[str, StepBuffers],
        block: Any,
        streams: Sequence[str],
        description: str,
    ) -> None:
        """`block` is the memory of all the buffers."""
        self.policies, self.block = policies, block
        self.streams, self.description = streams, description
        # The first policy's. Its `episode`, `began`, `tick` and `reported` serve for all.
        self.buffers = next(iter(policies.values()))
        self._agents = [buffers.spaces.agents for buffers in policies.values()]

    def index_of(self, episode: Episode) -> int:
        """Which of an evaluation's episodes an agent played in."""
        env_index = episode.slot // self._agents[episode.policy]
        return episode.number * self.buffers.num_envs + env_index

    @abstractmethod
    def begin(self) -> None:
        """Starts an episode in every env."""

    @abstractmethod
    def send(self) -> None:
        """Starts a step with the actions in the buffers, which must then be left alone."""

    @abstractmethod
    def receive(self) -> Collection[Episode]:
        """Waits until that step is in the buffers, and returns the episodes that it ended."""

    @abstractmethod
    def start_over(self, *, as_new: bool = True) -> None:
        """Puts the envs back as they were at first, so that `begin` plays the same episodes.

        Without `as_new` only the seeds must start over, which can be much quicker.
        """

    @abstractmethod
    def first_env(self) -> Any:
        """The object whose `render` draws env 0."""

    @abstractmethod
    def state_dict(self) -> State:
        """What a resume needs. It is cheap to take, and later steps do not change it."""

    @abstractmethod
    def load_state_dict(self, state: State, *, same_task: bool = True) -> str | None:
        """Takes the place of `begin`. Returns what could not be restored, and why."""

    @abstractmethod
    def close(self) -> None:
        """Frees the envs. A second call does nothing."""

    def check(self) -> None:
        """Raises if a number in the buffers is NaN, infinite or outside its discrete space."""
        for buffers in self.policies.values():
            if fault := buffers.fault(self.streams):
                raise EnvMistake(f"env {fault.env_index} gave {fault.value}")
