"""Steps a `Simulator` and keeps the books of its episodes, for all slots at once."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rlctl.envs.arrays import (
    copy_of,
    indices_of,
    on_device,
    on_host,
    seed_device_generator,
)
from rlctl.envs.backends.batched import infos
from rlctl.envs.backends.batched.state import SimulatorState
from rlctl.envs.backends.batched.time_limits import TimeLimits
from rlctl.envs.backends.batched.view import BatchView
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.device_buffers import DeviceBuffers
from rlctl.envs.episode_plan import SEEDS, EpisodePlan
from rlctl.envs.episode_table import EpisodeTable
from rlctl.envs.family import Family
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import Spaces, nest
from rlctl.envs.surroundings import seed_global_generators
from rlctl.envs.values import EnvMistake

NO_FINAL_OBSERVATIONS = (
    "The env gives no final observations at its time limits, so the critic bootstraps from the "
    "observations before those steps."
)


class BatchedEnvs(EnvBatch):
    """Steps a `Simulator`, and tracks each slot's score, length and episode number.

    It works on NumPy arrays or, given a `device`, on tensors there. An episode that is not whole,
    such as a staggered one, is learnt from but not reported.
    """

    def __init__(
        self,
        simulator: Simulator,
        spaces: Spaces,
        plan: EpisodePlan,
        family: Family,
        *,
        borrowed: bool = False,
        device: Any = None,
    ) -> None:
        """A `borrowed` simulator is left open."""
        streams, num_envs = list(family.settings.all_streams), simulator.num_envs
        if device is None:
            self._buffers = StepBuffers(spaces, num_envs, len(streams))
        else:
            self._buffers = DeviceBuffers(spaces, num_envs, len(streams), device)
        self.name = simulator.name or type(simulator).__name__
        description = f"{num_envs} envs in {self.name}"
        super().__init__({spaces.policy: self._buffers}, self._buffers.block, streams, description)
        self.simulator, self.plan, self.family = simulator, plan, family
        self.must_close, self.view = not borrowed, BatchView(self._buffers)
        self.time_limits = TimeLimits(simulator, self._buffers, plan, family.settings.max_steps)
        self.tick = 0
        self.state: SimulatorState | None = None  # from the first reset on
        self.actions: Any = None  # from `send` to `receive`
        self.lengths = self._buffers.vector(np.int64)  # the actions in each slot's episode
        self.ended = self._buffers.vector(bool)  # by the latest step
        self.cut = self._buffers.vector(bool)  # of those, the ones that rlctl has ended
        self.is_whole = self._buffers.vector(bool)  # seen from its start, and not staggered

    def begin(self) -> None:
        self._buffers.events[:] = 0
        under_way = self.view.per_slot(self._reset().under_way, "under_way") != 0
        if self.simulator.keeps_state and not self.state:
            self.state = SimulatorState(self.simulator)
        self.is_whole[:] = ~(under_way | self.time_limits.begin())
        if self.plan.episodes:  # an evaluation counts from each env's first whole episode
            self._buffers.episode[~self._by_env(self.is_whole)] -= 1

    def _reset(self) -> Step:
        buffers, plan = self._buffers, self.plan
        seed = plan.seed + self.tick if plan.episodes else plan.seed_for(0, 1, self.tick) or 0
        seed %= SEEDS // 2  # which leaves room to add an env's index
        seed_global_generators(seed)
        seed_device_generator(self.simulator.device, seed)
        step = self.simulator.reset(seed)
        buffers.first[:], buffers.began[:] = True, self.tick
        buffers.score[:] = self.lengths[:] = 0
        self.ended[:], self.cut[:], self.is_whole[:] = False, False, True
        self._show(step)
        self._mark_valid_and_check()
        return step

    def send(self) -> None:
        buffers, device = self._buffers, self.simulator.device
        actions = [on_device(copy_of(array), device) for array in buffers.actions]
        self.actions = nest(buffers.spaces.actions, actions)

    def receive(self) -> Collection[Episode]:
        buffers, step = self._buffers, self.simulator.step(self.actions)
        self.tick += 1
        buffers.tick[0] = self.tick
        # The slots that have spent this step on a reset, and those that rlctl must still reset.
        padded = None if buffers.spaces.resets_within_step else self.ended
        cut_before = self.cut
        terminated = self._take_outcome(step, padded)
        finished: Collection[Episode] = []
        if has_ended := bool(self.ended.any()):
            self.time_limits.take_in_ends(self.ended, self.lengths)
            finished = self._finish(self.ended, terminated, step)

        if padded is not None:
            self._show(step)
            self._restart(cut_before)
            self._count_new_episodes(padded)
            if has_ended:
                self.view.clear_after_true_ends(indices_of(terminated))
        elif has_ended:
            self._show_after_ends(step)
            self._count_new_episodes(self.ended)
        else:
            self._show(step)
            buffers.first[:] = False
        self._mark_valid_and_check()
        if self.plan.episodes and self.time_limits.seems_endless(self.tick):
            return [*finished, *self._cut_all()]
        return finished

    def _take_outcome(self, step: Step, padded: Any) -> Any:
        """Files the rewards and flags, and returns the true ends. Nothing comes of padding."""
        buffers, per_slot = self._buffers, self.view.per_slot
        reward = per_slot(step.reward, "reward")
        buffers.terminated[:] = per_slot(step.terminated, "terminated")
        buffers.truncated[:] = per_slot(step.truncated, "truncated")
        if padded is not None:
            reward = self.view.xp.where(padded, 0, reward)
            buffers.terminated &= ~padded
            buffers.truncated &= ~padded
        terminated = copy_of(buffers.terminated)
        buffers.truncated &= ~terminated
        self.ended = terminated | buffers.truncated
        if step.life_lost is not False:
            buffers.terminated |= per_slot(step.life_lost, "life_lost") != 0

        buffers.reward[:, 0] = reward
        self.view.write_streams(step, self.streams, self.ended, padded)
        self.family.clip_rewards(buffers.reward)
        buffers.score += reward
        self.lengths += buffers.valid

        if self.time_limits.limits is not None:
            is_over = self.ended if padded is None else self.ended | padded
            self.cut, is_early = self.time_limits.cut(self.tick, is_over)
            self.is_whole &= ~is_early
            buffers.truncated |= self.cut
            self.ended |= self.cut
        return terminated

    def _finish(self, ended: Any, terminated: Any, step: Step | None = None) -> EpisodeTable:
        """The whole episodes among those that ended. With no `step`, evaluation has cut them."""
        buffers, agents = self._buffers, self._buffers.spaces.agents
        if agents > 1 and (ended.reshape(-1, agents) != self._by_env(ended)[:, None]).any():
            raise EnvMistake("an episode ended for only some of an env's agents")
        slots = indices_of(ended & self.is_whole)
        if self.plan.episodes:  # an env that has played its share may play on
            index = buffers.episode[slots // agents] * buffers.num_envs + slots // agents
            slots = slots[index < self.plan.episodes]
        columns = {
            "slot": slots,
            "number": buffers.episode[slots // agents],
            "score": buffers.score[slots],
            "length": self.lengths[slots],
            "terminated": terminated[slots],
            "guided": np.zeros(len(slots), bool),
            "cut": np.full(len(slots), step is None),
            "policy": np.zeros(len(slots), int),
        }
        columns = {name: on_host(column) for name, column in columns.items()}
        buffers.score[ended] = self.lengths[ended] = 0
        self.is_whole |= ended
        if step is None or not len(slots):
            return EpisodeTable(columns, {})
        rows, is_cut = columns["slot"], on_host(self.cut[slots])
        return EpisodeTable(columns, infos.last_figures(step, rows, is_cut, buffers.slots))

    def _show_after_ends(self, step: Step) -> None:
        """Files the final observations, and shows the first ones of the episodes that follow."""
        view, ended = self.view, self.ended
        to_restart = self.cut if self.simulator.resets_itself else ended
        if len(were_reset := indices_of(ended & ~to_restart)):
            if step.final_observations is None:
                view.keep_as_final(were_reset)
                if self._buffers.truncated[were_reset].any():
                    self.notices = [NO_FINAL_OBSERVATIONS]
            else:
                view.write_final_observations(step.final_observations, were_reset)
        self._show(step)
        if len(rows := indices_of(to_restart)):
            view.keep_as_final(rows)
            self._restart(to_restart)
        view.check_final_observations()
        if self.plan.records:
            view.clear_after_true_ends(indices_of(ended))

    def _restart(self, slots: Any) -> None:
        if len(rows := indices_of(slots)):
            step = self.simulator.restart(on_host(self._by_env(slots)).copy())
            self.view.write_observations(step.observations, rows)
            self.view.write_mask(step.mask, rows)
            waiting = self.view.per_slot(step.waiting, "waiting") != 0
            self._buffers.waiting[:] = self.view.xp.where(slots, waiting, self._buffers.waiting)

    def _count_new_episodes(self, first: Any) -> None:
        buffers, envs = self._buffers, self._by_env(first)
        buffers.first[:] = first
        buffers.episode += envs
        buffers.began[envs] = self.tick

    def _show(self, step: Step) -> None:
        buffers = self._buffers
        self.view.write_observations(step.observations)
        self.view.write_mask(step.mask)
        if buffers.spaces.takes_turns:
            buffers.waiting[:] = self.view.per_slot(step.waiting, "waiting")
        elif step.waiting is not False and self.view.per_slot(step.waiting, "waiting").any():
            raise EnvMistake("a slot is waiting, which needs takes_turns = True")

    def _mark_valid_and_check(self) -> None:
        """Marks the slots that must act, and checks what they see."""
        buffers = self._buffers
        if buffers.spaces.resets_within_step:
            buffers.valid[:] = ~buffers.waiting
        else:
            buffers.waiting &= ~self.ended
            buffers.valid[:] = ~(buffers.waiting | self.ended)
        self.view.check_mask()
        self.check()

    def _cut_all(self) -> EpisodeTable:
        """Ends an evaluation's endless episodes, and starts the others again.

        All envs are reset, since not every simulator can reset only some.
        """
        buffers = self._buffers
        is_endless = np.repeat(buffers.began == buffers.began.min(), buffers.spaces.agents)
        running = is_endless & (buffers.spaces.resets_within_step | ~self.ended)
        is_over = is_endless | (self.ended & (not buffers.spaces.resets_within_step))
        cut = self._finish(running, np.zeros_like(running))
        self.view.keep_as_final(running)
        buffers.truncated |= running
        buffers.episode += self._by_env(is_over)
        self._reset()
        return cut

    def _by_env(self, flags: Any) -> Any:
        return flags[:: self._buffers.spaces.agents]

    def start_over(self, *, as_new: bool = True) -> None:
        self.tick = 0
        self._buffers.block[:] = 0
        if self.state:
            self.state.restore()

    def first_env(self) -> Any:
        return self.simulator

    def state_dict(self) -> State:
        return {"tick": self.tick, "attributes": self.state.changes() if self.state else []}

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str:
        """Attributes are restored only for the `same_task`: they could undo a new setting."""
        loss = f"{self.name} cannot save its envs, so it goes on from new episodes"
        saved = state.get("attributes", [])
        if any(saved) and not self.state:
            self.begin()  # as at the start of the run, since the attributes are changes from that
        self._buffers.tick[0] = self.tick = int(state["tick"])
        if self.state and any(saved) and same_task:
            present = self.state.changes()
            try:
                self.state.restore(saved)
                self.begin()
                return loss
            except Exception:  # an attribute may name a thing that is gone, such as a body
                self.state.restore(present)
        self.begin()
        return f"{loss}, and its own state starts anew" if any(saved) else loss

    def close(self) -> None:
        if self.must_close:
            self.must_close = False
            self.simulator.close()
