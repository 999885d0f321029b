"""Measures how rare an env's reward is, which decides how strong each bonus is."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from torch import Tensor

from rlctl.algos.rollout import Rollout
from rlctl.nets.normalisers import moving_rate
from rlctl.schema import Finite, Fraction, NonNegative, Plain

RECENT_EPISODES = 100  # or one for each slot, if that is more
COMMON_IN_EPISODES = 0.9  # the share of rewarded episodes from which on reward is common
LEAST_SIZE = 1e-6  # stands in for the size of rewards until there is one


class Tally(Plain, frozen=True):
    in_episodes: Fraction = 1.0
    usual: Finite | None = None  # the first rollout's median reward
    size: NonNegative = LEAST_SIZE  # of the largest reward
    rewarded: NonNegative = 0.0  # fading counts of the episodes that have ended
    unrewarded: NonNegative = 0.0
    in_goal: Fraction = 0.0  # a moving share of the steps


class Rarity:
    """Tracks two weights that fall from 1 to 0 as reward becomes common.

    An episode is rewarded if a step pays other than the usual reward, or ends it with a reward that
    is not 0. So -1 at every step is no reward, but putting an end to it is. A step is in a goal if
    it pays more than usual, as the one before it did.
    """

    def __init__(self, slots: int) -> None:
        self.tally = Tally()
        self.was_rewarded = np.zeros(slots, bool)  # in the running episode

    @property
    def in_episodes(self) -> float:
        """The novelty bonus's weight, by the share of episodes that are rewarded.

        It never rises, because a policy that has learnt never to fail sees only the usual reward.
        """
        return self.tally.in_episodes

    @property
    def in_steps(self) -> float:
        """The goal bonus's weight: the share of recent steps that were not in a goal.

        It rises again if the policy loses its way, since the reward alone would not lead it back.
        """
        return 1 - self.tally.in_goal

    def update(self, rollout: Rollout, reward: Tensor) -> Tensor:
        """Takes in the rollout's `reward`, [horizon, slots]. Returns which steps were in a goal."""
        tally, has_acted, is_paid = self.tally, rollout.valid[:-1], reward != 0
        usual = float(reward[has_acted].median()) if tally.usual is None else tally.usual
        events = (reward != usual) & (has_acted | is_paid) | (rollout.terminated[1:] & is_paid)
        rewarded, unrewarded = self._count(events, (rollout.terminated | rollout.truncated)[1:])
        # Successes often end sooner than failures, so each slot counts as at least one episode.
        successes = rewarded + int(self.was_rewarded.sum())
        share = successes / max(successes + unrewarded, rollout.slots)

        in_goal = (reward > usual) & has_acted & rollout.continues()
        in_goal[1:] &= in_goal[:-1].clone()
        in_goal[0] = False
        moved = moving_rate(reward.numel()) * (float(in_goal.float().mean()) - tally.in_goal)
        self.tally = Tally(
            in_episodes=min(tally.in_episodes, max(0.0, 1 - share / COMMON_IN_EPISODES)),
            usual=usual,
            size=max(tally.size, float(reward.abs().max())),
            rewarded=rewarded,
            unrewarded=unrewarded,
            in_goal=tally.in_goal + moved,
        )
        return in_goal

    def _count(self, events: Tensor, ends: Tensor) -> tuple[float, float]:
        """The fading counts of rewarded and of unrewarded episodes, after these steps."""
        rewarded = unrewarded = 0
        for event, end in zip(events.cpu().numpy(), ends.cpu().numpy(), strict=True):
            self.was_rewarded |= event
            rewarded += int(np.count_nonzero(end & self.was_rewarded))
            unrewarded += int(np.count_nonzero(end & ~self.was_rewarded))
            self.was_rewarded &= ~end
        window = max(RECENT_EPISODES, len(self.was_rewarded))
        fading = (1 - 1 / window) ** (rewarded + unrewarded)
        return fading * self.tally.rewarded + rewarded, fading * self.tally.unrewarded + unrewarded

    def state_dict(self) -> dict[str, Any]:
        return {"tally": msgspec.to_builtins(self.tally), "was_rewarded": self.was_rewarded}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tally = msgspec.convert(state["tally"], Tally)
        self.was_rewarded[:] = state["was_rewarded"]
