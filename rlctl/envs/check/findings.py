"""What the start-up check has learnt of an env, and how its instances are arranged to suit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rlctl.envs.instance import Instance
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.state.rewinding import Shared

# together: any number of instances in a process.
# apart: one instance in each process.
# alone: one instance in all, which training and evaluation take turns with.
Arrangement = Literal["together", "apart", "alone"]


@dataclass(frozen=True)
class Profile:
    """What `auto` goes by: what the env costs, and how to know it in a worker."""

    step_seconds: float
    making_seconds: float
    size: int  # the bytes of memory that one takes
    loading_seconds: float  # what a new process would take for its imports and its own check
    time_limit: int | None
    modules: list[str]  # of its classes
    spec_id: str | None  # in Gymnasium's registry
    trace: bytes | None  # a digest of its first steps, if they repeat
    play_anew: Callable[[EnvSettings], bytes | None]  # takes that digest of a new env


@dataclass(frozen=True)
class Findings:
    policies: tuple[Spaces, ...]
    arrangement: Arrangement = "together"
    obstacle: str = ""  # to a closer arrangement
    repeats: bool | None = None  # whether episodes follow from their seeds; None if unknown
    instance: Instance | None = None  # the one that was checked, where it must serve as env 0
    num_envs: int | None = None  # where the env leaves no choice
    is_simulator: bool = False
    flattened: tuple[str, ...] = ()  # the entries that a wrapper has merged into one array
    closing_disturbs: bool = False  # instances go together only while none of them is closed
    rewinding: Shared | None = None  # where a rewind can stand in for a new env
    profile: Profile | None = None  # where instances go together, and could be timed
    hides_information: bool = False  # the game says so, and is then best played with chance

    @property
    def agents(self) -> int:
        return sum(spaces.agents for spaces in self.policies)

    @property
    def acting_share(self) -> float:
        """The share of the slots that act at each tick. A simulator's is taken to be all."""
        is_aec = self.policies[0].takes_turns and not self.is_simulator
        return 1 / self.agents if is_aec else 1

    @property
    def actions_per_tick(self) -> int:
        """In one env, over all policies."""
        return round(self.agents * self.acting_share)

    @property
    def choice(self) -> str:
        """What rlctl does about the obstacle, if there is one."""
        return {
            "together": "",
            "apart": f"Each env gets a process of its own, since {self.obstacle}.",
            "alone": f"One env serves for training and evaluation, since {self.obstacle}.",
        }[self.arrangement]

    def close(self) -> None:
        if self.instance:
            self.instance.close()
