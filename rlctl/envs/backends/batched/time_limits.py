"""Ends a simulator's episodes at `env.max_steps`, and early to stagger them."""

from typing import Any

import numpy as np

from rlctl.envs.arrays import library_of, on_device, on_host
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import EVALUATION_CAP, EpisodePlan
from rlctl.envs.simulator import Simulator
from rlctl.envs.values import EnvMistake

NO_LIMIT = 2**62
LONGEST_TIME_LIMIT = 1_000_000  # a longer one stands for none
STUCK_AFTER = 20  # time limits in a row


class TimeLimits:
    """Truncates a simulator's episodes at `env.max_steps`, and staggers the first ones.

    Its vectors have an entry for each slot, and are on the buffers' device.
    """

    def __init__(
        self, simulator: Simulator, buffers: StepBuffers, plan: EpisodePlan, max_steps: int | None
    ) -> None:
        self.simulator, self.buffers, self.plan = simulator, buffers, plan
        self.xp = library_of(buffers.block)
        max_steps, own = max_steps or simulator.max_steps, simulator.time_limit
        # A simulator that cannot restart single envs counts `max_steps` itself.
        self.usual = max_steps if max_steps and simulator.can_restart else NO_LIMIT
        known = [limit for limit in (max_steps, own) if limit and limit <= LONGEST_TIME_LIMIT]
        self.time_limit = min(known, default=None)
        self.limits: Any = None  # the steps after which each running episode is cut, if any is
        self.awaits_time_limit = False  # to stagger by
        self.in_a_row = buffers.vector(np.int64)  # time limits, the first after several steps

    def begin(self) -> Any:
        """Sets the first episodes' limits. Returns where the simulator will end one early."""
        simulator, is_shortened = self.simulator, self.buffers.vector(bool)
        self.limits = None if self.usual == NO_LIMIT else self.buffers.vector(np.int64) + self.usual
        self.awaits_time_limit = False
        if not self.plan.staggers:
            return is_shortened
        if self.time_limit and simulator.can_age and self.limits is None:
            skipped = self.time_limit - self._staggered_steps(self.time_limit)
            simulator.age_episodes(on_host(skipped[:: self.buffers.spaces.agents]))
            return skipped > 0
        if self.time_limit and simulator.can_restart:
            self._cut_early(self.buffers.first, self.time_limit)
        else:
            self.awaits_time_limit = simulator.can_restart
        return is_shortened

    def cut(self, tick: int, is_over: Any) -> tuple[Any, Any]:
        """The slots to truncate now, and those of them whose episode is cut early.

        `is_over` marks the slots whose episode the simulator has ended, on this step or the last.
        """
        buffers = self.buffers
        due = self.limits.reshape(buffers.num_envs, -1) <= (tick - buffers.began)[:, None]
        cut = due.reshape(-1) & ~is_over
        return cut, cut & (self.limits < self.usual)

    def take_in_ends(self, ended: Any, lengths: Any) -> None:
        """Sets the limits of the episodes that follow those which have just ended."""
        truncated = self.buffers.truncated
        if self.limits is not None:
            self.limits[ended] = self.usual
        if self.awaits_time_limit and truncated.any():
            self.awaits_time_limit = False
            self._cut_early(truncated, int(lengths[truncated].max()))
        # An env that is never reset stays past its time limit, and says so at every step.
        count = self.xp.where(lengths == 1, self.in_a_row + (self.in_a_row > 0), 1)
        self.in_a_row = count * truncated
        if self.in_a_row.max() >= STUCK_AFTER:
            env_index = int(self.in_a_row.argmax()) // self.buffers.spaces.agents
            raise EnvMistake(
                f"env {env_index} has been at its time limit for {STUCK_AFTER} steps, so it does "
                "not reset by itself"
            )

    def seems_endless(self, tick: int) -> bool:
        """Whether an episode has outlasted both evaluation's cap and the time limit."""
        longest = max(EVALUATION_CAP, self.time_limit + 2 if self.time_limit else 0)
        return bool(tick - self.buffers.began.min() >= longest)

    def _cut_early(self, slots: Any, time_limit: int) -> None:
        steps = self._staggered_steps(time_limit)
        self.limits = self.xp.where(slots & (steps < time_limit), steps, self.usual)

    def _staggered_steps(self, time_limit: int) -> Any:
        buffers = self.buffers
        envs: Any = np.arange(buffers.slots) // buffers.spaces.agents
        return on_device(self.plan.first_limit(envs, buffers.num_envs, time_limit), buffers.device)
