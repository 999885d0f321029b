"""Tells, once, why a policy cannot learn. docs/troubleshooting.md has each test and its limits."""

import math
from collections.abc import Iterator, Mapping
from statistics import pstdev
from typing import Any

import msgspec

from rlctl.algos.rollout import Rollout, acted
from rlctl.nets.model import Model
from rlctl.storage.metrics import Row
from rlctl.training.episodes import WINDOW, EpisodeWindow

LEAST_STEPS, MOST_STEPS = 10_000, 2_000_000  # before a lack is reported; else at half of the run
STILL_STEPS = 2000  # in which no observation changes
LARGE_KL, OFTEN_CLIPPED, MOSTLY_CLIPPED = 0.5, 0.3, 0.75
LARGE_UPDATES = 3
LEAST_EXPLAINED = 0.05
STEPS_BETWEEN_LOOKS, STUCK_SHARE, STUCK_LOOKS = 2000, 0.98, 5

MESSAGES = {
    "reward": (
        "In {step:,} steps the env has never paid anything but {reward:g}, so no action can be "
        "told from another. Check that step() returns the reward. If it is only rare, pay a little "
        "for progress, start some episodes near the goal, or show the way with demos= or "
        "env.heuristic."
    ),
    "observations": (
        "What the policy observes has never changed within an episode, so it cannot react to "
        "anything. Check that step() returns the new state, and that env.drop and "
        "network.critic_only leave it something to see."
    ),
    "updates": (
        "Updates are far too large: one moved the policy by a KL of {kl:.2g}, where 0.01 to 0.1 is "
        "usual. Divide algo.lr by 10, or set algo.target_kl=0.02."
    ),
    "critic": (
        "After {step:,} steps the critic explains none of the returns, and they have not risen. "
        "The observation may lack what the reward depends on: add it, or let the policy recall it "
        "with network.memory=64 or env.stack=4. If the reward is mostly noise, raise algo.horizon."
    ),
    "bounds": (
        "The actions are stuck at their bounds: {count} of {size} components no longer leave one. "
        "If the env needs larger actions, widen its action space. If not, check the sign of the "
        "reward, charge a little for large actions, or lower algo.lr."
    ),
}


class Evidence(msgspec.Struct, forbid_unknown_fields=True):
    ruled_out: set[str] = set()  # the faults, by their keys in `MESSAGES`
    reported: set[str] = set()
    still_steps: int = 0
    large_updates: int = 0
    explained: float = 0.0  # a moving mean
    first_return: float | None = None
    stuck_looks: int = 0
    last_look: int = 0


class Diagnosis:
    """A fault is looked for until it is reported or ruled out, so a healthy run pays little."""

    def __init__(
        self, model: Model, rollout: Rollout, episodes: EpisodeWindow, policies: int
    ) -> None:
        self.model, self.rollout, self.episodes = model, rollout, episodes
        # One policy of several may only have to pass on a goal, which stays for the episode.
        self.evidence = Evidence(ruled_out={"observations"} if policies > 1 else set())

    def of_rollout(self, step: int, total: int) -> Iterator[str]:
        """What the experience shows, before any bonus is added to its rewards."""
        if self._is_open("reward"):
            yield from self._check_reward(step, total)
        if self._is_open("observations"):
            yield from self._check_observations()
        if self._is_open("bounds") and step >= self.evidence.last_look + STEPS_BETWEEN_LOOKS:
            yield from self._check_bounds(step)

    def of_update(self, figures: Row, step: int, total: int) -> Iterator[str]:
        if self._is_open("updates"):
            yield from self._check_update(figures)
        if self._is_open("critic") and "explained_variance" in figures:
            yield from self._check_critic(figures["explained_variance"], step, total)

    def _check_reward(self, step: int, total: int) -> Iterator[str]:
        """Reports a reward that never varies, unless the policy can gain by ending episodes."""
        rollout = self.rollout
        is_paid = (rollout.reward[1:] != 0).any(-1)
        rewards = rollout.reward[1:][rollout.valid[:-1] | is_paid]
        if (rewards != rewards[0]).any() or (rollout.terminated[1:] & is_paid).any():
            self.evidence.ruled_out.add("reward")
        elif _is_late(step, total):
            yield self._report("reward", step=step, reward=float(rewards[0, 0]))

    def _check_observations(self) -> Iterator[str]:
        rollout, evidence = self.rollout, self.evidence
        continues = rollout.continues()
        seen = [rollout.observations[position] for position in self.model.inputs.read_by("actor")]
        for entry in seen if rollout.mask is None else [*seen, rollout.mask]:
            changes = (entry[1:] != entry[:-1]).reshape(*continues.shape, -1).any(-1)
            if (changes & continues).any():
                evidence.ruled_out.add("observations")
                return
        evidence.still_steps += int(continues.sum())
        if evidence.still_steps >= STILL_STEPS:
            yield self._report("observations")

    def _check_bounds(self, step: int) -> Iterator[str]:
        """Reports actions that stay at one bound. Swinging between the two is often right."""
        evidence, size = self.evidence, self.model.spaces.continuous_size
        if not (size and self.model.design.scaled_actions):
            evidence.ruled_out.add("bounds")
            return
        actions = acted(self.rollout.action.continuous)[acted(self.rollout.valid)]
        shares = (actions >= 1).float().mean(0).maximum((actions <= -1).float().mean(0))
        count = int((shares >= STUCK_SHARE).sum())
        evidence.stuck_looks = evidence.stuck_looks + 1 if 2 * count >= size else 0
        evidence.last_look = step
        if evidence.stuck_looks >= STUCK_LOOKS:
            yield self._report("bounds", count=count, size=size)

    def _check_update(self, figures: Row) -> Iterator[str]:
        """Reports a large KL that recurs, or that comes with most ratios clipped."""
        kl, clipped = figures.get("kl", 0), figures.get("clip_fraction", 0)
        if kl > LARGE_KL and clipped > OFTEN_CLIPPED:
            self.evidence.large_updates += 1
            if clipped > MOSTLY_CLIPPED or self.evidence.large_updates >= LARGE_UPDATES:
                yield self._report("updates", kl=kl)

    def _check_critic(self, explained: float, step: int, total: int) -> Iterator[str]:
        """Reports a critic that explains no variance late in the run, unless returns have risen."""
        evidence, episodes = self.evidence, self.episodes
        evidence.explained += 0.1 * (max(explained, -1) - evidence.explained)
        if evidence.explained > LEAST_EXPLAINED or self.rollout.competitive:
            evidence.ruled_out.add("critic")
        if not (episodes.recent and self._is_open("critic") and "reward" in evidence.ruled_out):
            return
        latest = episodes.means["episode_return"]
        if evidence.first_return is None:
            evidence.first_return = latest
        elif _is_late(step, total):
            noise = pstdev(episode.score for episode in episodes.recent) * math.sqrt(2 / WINDOW)
            if latest > evidence.first_return + 3 * noise or evidence.reported:
                evidence.ruled_out.add("critic")
            else:
                yield self._report("critic", step=step)

    def _is_open(self, fault: str) -> bool:
        return fault not in self.evidence.ruled_out and fault not in self.evidence.reported

    def _report(self, fault: str, **figures: float) -> str:
        self.evidence.reported.add(fault)
        return MESSAGES[fault].format(**figures)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = msgspec.to_builtins(self.evidence, order="sorted")
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.evidence = msgspec.convert(state, Evidence)


def _is_late(step: int, total: int) -> bool:
    return step >= max(LEAST_STEPS, min(total / 2, MOST_STEPS))
