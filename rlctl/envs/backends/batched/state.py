"""Saves and restores the state that a batched env keeps between episodes, such as a curriculum."""

from collections.abc import Sequence

from rlctl.envs.conventions.base import own_object, sub_envs
from rlctl.envs.simulator import Simulator
from rlctl.envs.state.attributes import Attributes, Changes


class SimulatorState:
    """Follows the attributes of a simulator and of its sub-envs. Make it after the first reset."""

    def __init__(self, simulator: Simulator) -> None:
        env = own_object(simulator)
        self.parts = [Attributes(each) for each in (env, *sub_envs(env))]

    def changes(self) -> list[Changes]:
        return [part.changes() for part in self.parts]

    def restore(self, changes: Sequence[Changes] = ()) -> None:
        """Sets the attributes, by default to what the first reset left. A reset must follow."""
        for part, saved in zip(self.parts, changes or [{}] * len(self.parts), strict=True):
            part.restore(saved)
