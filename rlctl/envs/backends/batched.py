"""The back end for a `Simulator`. It keeps the books of its episodes, for all slots at once."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rlctl.envs import infos
from rlctl.envs.arrays import (
    copy_of,
    indices_of,
    on_device,
    on_host,
    seed_device_generator,
)
from rlctl.envs.batch_view import BatchView
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.device_buffers import DeviceBuffers
from rlctl.envs.episode_plan import EVALUATION_CAP, SEEDS, EpisodePlan
from rlctl.envs.episode_table import EpisodeTable
from rlctl.envs.family import Family
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.simulator_state import SimulatorState
from rlctl.envs.spaces import Spaces, nest
from rlctl.envs.surroundings import seed_global_generators
from rlctl.envs.values import EnvMistake

NO_LIMIT = 2**62
LONGEST_TIME_LIMIT = 1_000_000  # a longer one stands for none
STUCK_AFTER = 20  # time limits in a row
NO_FINAL_OBSERVATIONS = (
    "The env gives no final observations at its time limits, so the critic bootstraps from the "
    "observations before those steps."
)


class BatchedEnvs(EnvBatch):
    """Its arithmetic runs on NumPy arrays or, given a `device`, on tensors there.

    It also ends episodes itself, where the simulator can restart single envs: at `env.max_steps`,
    and early to stagger them. An episode that is not whole is learnt from, but not reported.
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
        super().__init__({spaces.policy: self._buffers}, streams, f"{num_envs} envs in {self.name}")
        self.simulator, self.plan, self.family = simulator, plan, family
        self.must_close, self.view = not borrowed, BatchView(self._buffers)
        # The simulator may well count the same limit, as a threaded one must.
        max_steps, limit = family.settings.max_steps or simulator.max_steps, simulator.time_limit
        self.max_steps = max_steps if simulator.can_restart else None
        limits = [max_steps, limit if limit and limit <= LONGEST_TIME_LIMIT else None]
        self.time_limit = min(filter(None, limits), default=None)
        self.tick = 0
        self.state: SimulatorState | None = None  # from the first reset on
        self.actions: Any = None  # from `send` to `receive`
        self.staggers_later = False  # once an episode has shown what the time limit is

        def vector(dtype: Any) -> Any:
            return on_device(np.zeros(self._buffers.slots, dtype), device)

        self.lengths = vector(np.int64)  # the actions in each slot's episode
        self.ended = vector(bool)  # by the latest step
        self.cut = vector(bool)  # of those, the ones that the simulator does not know of
        self.is_whole = vector(bool)  # the episode is seen from its start, and not staggered
        self.limits_in_a_row = vector(np.int64)  # since an episode of several steps met one
        self.limits: Any = None  # for each slot, the steps after which its episode is cut

    def begin(self) -> None:
        buffers, time_limit = self._buffers, self.time_limit
        buffers.events[:] = 0
        step = self._reset()
        if self.simulator.keeps_state and not self.state:
            self.state = SimulatorState(self.simulator)
        self.is_whole[:] = self.view.per_slot(step.under_way, "under_way") == 0
        self.limits = self.lengths + self.max_steps if self.max_steps else None
        self.staggers_later = False
        if self.plan.staggers and time_limit:
            self._stagger(time_limit)
        elif self.plan.staggers:
            self.staggers_later = self.simulator.can_restart
        if self.plan.episodes:  # an evaluation counts from each env's first whole episode
            buffers.episode[~self._by_env(self.is_whole)] -= 1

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
        self._settle()
        return step

    def _stagger(self, time_limit: int) -> None:
        """Gives the first episodes evenly spread lengths, in whichever way the simulator allows."""
        if self.simulator.can_age and not self.max_steps:
            steps = self._staggered_steps(time_limit)
            self.simulator.age_episodes(on_host(self._by_env(time_limit - steps)))
            self.is_whole &= steps == time_limit
        elif self.simulator.can_restart:
            self._cut_early(self._buffers.first, time_limit)

    def _cut_early(self, slots: Any, time_limit: int) -> None:
        """Sets staggered limits for the episodes that begin next in these slots."""
        steps = self._staggered_steps(time_limit)
        usual = self.max_steps or NO_LIMIT
        self.limits = self.view.xp.where(slots & (steps < time_limit), steps, usual)

    def _staggered_steps(self, time_limit: int) -> Any:
        buffers = self._buffers
        envs: Any = np.arange(buffers.slots) // buffers.spaces.agents
        return on_device(self.plan.first_limit(envs, buffers.num_envs, time_limit), buffers.device)

    def send(self) -> None:
        buffers, device = self._buffers, self.simulator.device
        actions = [on_device(copy_of(array), device) for array in buffers.actions]
        self.actions = nest(buffers.spaces.actions, actions)

    def receive(self) -> Collection[Episode]:
        buffers, step = self._buffers, self.simulator.step(self.actions)
        self.tick += 1
        buffers.tick[0] = self.tick
        within_step = buffers.spaces.resets_within_step
        padded, cut_before = (None, None) if within_step else (self.ended, self.cut)
        terminated = self._take_outcome(step, padded)
        has_ended = bool(self.ended.any())
        finished = None
        if has_ended:
            self._check_that_it_resets()
            finished = self._finish(self.ended, terminated, step)

        if not within_step:
            self._show(step)
            self._restart(cut_before)
            self._count_new_episodes(padded)
        elif has_ended:
            self._show_after_ends(step)
            self._count_new_episodes(self.ended)
        else:
            self._show(step)
            buffers.first[:] = False
        if has_ended and not within_step:
            self.view.clear_after_true_ends(indices_of(terminated))
        self._settle()
        if self.staggers_later and finished and buffers.truncated.any():
            self.staggers_later = False
            self._cut_early(buffers.truncated, int(finished.columns["length"].max()))
        if self.plan.episodes and self._seems_endless():
            return [*(finished or []), *self._cut_all()]
        return finished or []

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
        buffers.reward[:, 0] = reward
        self._take_streams(step, padded)
        self.lengths += buffers.valid
        buffers.score += reward
        if step.life_lost is not False:
            buffers.terminated |= per_slot(step.life_lost, "life_lost") != 0
        self.family.clip_rewards(buffers.reward)
        if self.limits is not None:
            self._apply_limits(padded)
        return terminated

    def _take_streams(self, step: Step, padded: Any) -> None:
        buffers, xp = self._buffers, self.view.xp
        for column, name in enumerate(self.streams[1:], start=1):
            values = infos.stream(step.info, name, buffers.slots, buffers.device)
            buffers.reward[:, column] = 0 if values is None else values
            if step.final_info is not None:
                final = infos.stream(step.final_info, name, buffers.slots, buffers.device)
                given = 0 if final is None else final
                buffers.reward[:, column] = xp.where(self.ended, given, buffers.reward[:, column])
                values = values if final is None else final
            if values is not None:
                buffers.reported[column - 1] = True
        if padded is not None and len(self.streams) > 1:
            buffers.reward[padded] = 0

    def _apply_limits(self, padded: Any) -> None:
        """Truncates the episodes that have reached rlctl's own limit."""
        buffers, usual = self._buffers, self.max_steps or NO_LIMIT
        agents = buffers.spaces.agents
        due = self.limits.reshape(-1, agents) <= (self.tick - buffers.began)[:, None]
        self.cut = due.reshape(-1) & ~self.ended
        if padded is not None:
            self.cut &= ~padded
        self.is_whole &= ~(self.cut & (self.limits < usual))
        buffers.truncated |= self.cut
        self.ended |= self.cut
        self.limits[self.ended] = usual

    def _check_that_it_resets(self) -> None:
        """An env that is never reset stays past its time limit, and says so at every step."""
        in_a_row, goes_on = self.limits_in_a_row, self.lengths == 1
        in_a_row[:] = self.view.xp.where(goes_on, in_a_row + (in_a_row > 0), 1)
        in_a_row *= self._buffers.truncated
        if in_a_row.max() >= STUCK_AFTER:
            raise EnvMistake(
                f"env {int(in_a_row.argmax()) // self._buffers.spaces.agents} has been at its time "
                f"limit for {STUCK_AFTER} steps, so it does not reset by itself"
            )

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
        }
        columns = {name: on_host(column) for name, column in columns.items()}
        buffers.score[ended] = self.lengths[ended] = 0
        self.is_whole |= ended
        return EpisodeTable(columns, self._figures(step, columns["slot"]) if step else {})

    def _figures(self, step: Step, slots: Any) -> dict[str, Any]:
        """The numbers in these slots' last `info`. For a cut episode, that is not `final_info`."""
        count = self._buffers.slots
        if not len(slots):
            return {}
        if step.final_info is None:
            return infos.figures(step.info, slots, count)
        final = infos.figures(step.final_info, slots, count)
        latest, is_cut = infos.figures(step.info, slots, count), on_host(self.cut)[slots]
        # Gymnasium's vector wrapper puts an episode's statistics beside the next one's first info.
        final = {key: each for key, each in latest.items() if key.startswith("episode/")} | final
        return {
            key: np.where(is_cut, latest.get(key, np.nan), final.get(key, np.nan))
            for key in latest | final
        }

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

    def _settle(self) -> None:
        """Marks the slots that must act, and checks what they see."""
        buffers = self._buffers
        if buffers.spaces.resets_within_step:
            buffers.valid[:] = ~buffers.waiting
        else:
            buffers.waiting &= ~self.ended
            buffers.valid[:] = ~(buffers.waiting | self.ended)
        self.view.check_mask()
        self.check()

    def _seems_endless(self) -> bool:
        longest = max(EVALUATION_CAP, self.time_limit + 2 if self.time_limit else 0)
        return bool(self.tick - self._buffers.began.min() >= longest)

    def _cut_all(self) -> EpisodeTable:
        """Ends all of an evaluation's episodes, since not every simulator can reset only some."""
        buffers = self._buffers
        has_run = np.repeat(buffers.began < self.tick, buffers.spaces.agents)
        running = has_run & (buffers.spaces.resets_within_step | ~self.ended)
        cut = self._finish(running, np.zeros_like(running))
        self.view.keep_as_final(running)
        buffers.truncated |= running
        buffers.episode += self._by_env(has_run)
        self._reset()
        return cut

    def _by_env(self, flags: Any) -> Any:
        return flags[:: self._buffers.spaces.agents]

    def start_over(self) -> None:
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
