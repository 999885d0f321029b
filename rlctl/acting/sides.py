"""The sides of a game, which a run's policies take in turn against an opponent."""

from collections.abc import Sequence

import numpy as np

from rlctl.acting.players import Player, Slots
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.spaces import Spaces


def count_sides(policies: Sequence[Spaces]) -> int:
    return len(policies) if len(policies) > 1 else policies[0].agents


class Sides:
    """Each policy is a side or, where there is only one, each agent is.

    In episode i the run plays side i modulo their count, and the opponent all the others.
    """

    def __init__(self, envs: EnvBatch) -> None:
        self.envs, self.names = envs, list(envs.policies)
        self.count = count_sides([buffers.spaces for buffers in envs.policies.values()])
        self.of_slots = [
            np.full(buffers.slots, position)
            if len(self.names) > 1
            else np.arange(buffers.slots) % self.count
            for position, buffers in enumerate(envs.policies.values())
        ]

    def policy_in(self, index: int) -> str:
        """The policy that the run plays with in that episode."""
        return self.names[index % self.count % len(self.names)]

    def own(self, index: int, episodes: Sequence[Episode]) -> list[Episode]:
        """Those of the agents on the run's side."""
        return [e for e in episodes if self.of_slots[e.policy][e.slot] == index % self.count]

    def returns(self, index: int, episodes: Sequence[Episode]) -> tuple[float, list[float]]:
        """The return of the run's side in that episode, and those of the others."""
        by_side: list[list[Episode]] = [[] for _ in range(self.count)]
        for episode in episodes:
            by_side[self.of_slots[episode.policy][episode.slot]].append(episode)
        returns = [mean_return(each) if each else 0.0 for each in by_side]
        return returns.pop(index % self.count), returns

    def act(self, own: Player, opponent: Player) -> None:
        """Writes each player's actions for its slots."""
        policies, ours = self.envs.policies, self._own_slots()
        own.act(ours)
        kept = [
            (array, ours[name], array[ours[name]])
            for name, buffers in policies.items()
            for array in buffers.actions
        ]
        opponent.act({name: ~flags for name, flags in ours.items()})
        for array, flags, actions in kept:
            array[flags] = actions

    def _own_slots(self) -> Slots:
        episode = self.envs.buffers.episode
        side = (episode * len(episode) + np.arange(len(episode))) % self.count
        return {
            name: (sides.reshape(len(side), -1) == side[:, None]).ravel()
            for name, sides in zip(self.names, self.of_slots, strict=True)
        }


def mean_return(episodes: Sequence[Episode]) -> float:
    """The mean over the agents of one game. One that left and came back has several episodes."""
    return sum(each.score for each in episodes) / len({(e.policy, e.slot) for e in episodes})
