"""The back end for a `Simulator`. It keeps the books of its episodes, for all slots at once."""

from typing import Any

import numpy as np

from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import EVALUATION_CAP, SEEDS, EpisodePlan
from rlctl.envs.family import Family
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.simulator import Simulator, Step
from rlctl.envs.spaces import Array, Spaces, nest
from rlctl.envs.values import EnvMistake, as_entry, as_flags, as_numbers


class BatchedEnvs(EnvBatch):
    def __init__(
        self,
        simulator: Simulator,
        spaces: Spaces,
        plan: EpisodePlan,
        family: Family,
        *,
        borrowed: bool = False,
    ) -> None:
        """A `borrowed` simulator is left open."""
        buffers = StepBuffers(spaces, simulator.num_envs, streams=1)
        self.name = simulator.name or type(simulator).__name__
        description = f"{simulator.num_envs} envs in {self.name}"
        super().__init__({spaces.policy: buffers}, ["reward"], description)
        self.simulator, self.plan, self.family = simulator, plan, family
        self.must_close = not borrowed
        self.lengths = np.zeros(buffers.slots, np.int64)  # the actions in each slot's episode
        self.ended = np.zeros(buffers.slots, bool)  # by the latest step
        self.actions: Any = None  # from `send` to `receive`

    def begin(self) -> None:
        self.buffers.events.fill(0)
        self._reset()

    def _reset(self) -> None:
        buffers, plan = self.buffers, self.plan
        tick = int(buffers.tick[0])
        seed = plan.seed + tick if plan.episodes else plan.seed_for(0, 1, tick) or 0
        step = self.simulator.reset(seed % (SEEDS // 2))  # which leaves room to add an env's index
        buffers.first[:], buffers.began[:] = True, tick
        buffers.score[:] = self.lengths[:] = self.ended[:] = 0
        self._show(step, padding=self.ended)

    def send(self) -> None:
        buffers = self.buffers
        self.actions = nest(buffers.spaces.actions, [array.copy() for array in buffers.actions])

    def receive(self) -> list[Episode]:
        buffers, step = self.buffers, self.simulator.step(self.actions)
        buffers.tick += 1
        reward = self._per_slot(step.reward, "reward")
        terminated = self._per_slot(step.terminated, "terminated").astype(bool)
        truncated = self._per_slot(step.truncated, "truncated").astype(bool) & ~terminated
        self.lengths += buffers.valid
        buffers.score += reward
        buffers.reward[:, 0], buffers.truncated[:] = reward, truncated
        buffers.terminated[:] = terminated | self._per_slot(step.life_lost, "life_lost")
        self.family.clip_rewards(buffers.reward)

        ended_before, self.ended = self.ended, terminated | truncated
        finished = self._finish(self.ended, terminated)
        if buffers.spaces.resets_within_step:
            if finished:
                self._keep_final_observations(step)
            self._count_new_episodes(self.ended)
            self._show(step, padding=np.zeros_like(self.ended))
        else:
            self._count_new_episodes(ended_before)
            self._show(step, padding=self.ended)
        if self.plan.episodes and buffers.tick[0] - buffers.began.min() >= EVALUATION_CAP:
            return finished + self._cut_all()
        return finished

    def _per_slot(self, value: Any, name: str) -> Array:
        array, slots = as_numbers(value, name), self.buffers.slots
        if array.shape not in ((), (slots,)):
            raise EnvMistake(f"{name} has the shape {array.shape}, and there are {slots} slots")
        return array if array.ndim else np.full(slots, array)

    def _finish(self, ended: Array, terminated: Array, *, cut: bool = False) -> list[Episode]:
        buffers, agents = self.buffers, self.buffers.spaces.agents
        if agents > 1 and np.ptp(ended.reshape(-1, agents).view(np.uint8), axis=1).any():
            raise EnvMistake("an episode ended for only some of an env's agents")
        slots = np.flatnonzero(ended)
        if not len(slots):
            return []
        numbers, scores, lengths = (
            buffers.episode[slots // agents],
            buffers.score[slots],
            self.lengths[slots],
        )
        columns = (each.tolist() for each in (slots, numbers, scores, lengths, terminated[slots]))
        buffers.score[slots] = self.lengths[slots] = 0
        return [Episode._make((*fields, False, cut, {})) for fields in zip(*columns, strict=True)]

    def _count_new_episodes(self, first: Array) -> None:
        buffers = self.buffers
        envs = first[:: buffers.spaces.agents]
        buffers.first[:] = first
        buffers.episode += envs
        buffers.began[envs] = buffers.tick[0]

    def _cut_all(self) -> list[Episode]:
        """Ends an evaluation's episodes where one seems endless: a simulator resets all or none."""
        buffers = self.buffers
        has_run = np.repeat(buffers.began < buffers.tick[0], buffers.spaces.agents)
        running = has_run & (buffers.spaces.resets_within_step | ~self.ended)
        cut = self._finish(running, np.zeros_like(running), cut=True)
        for final, latest in zip(buffers.final_observations, buffers.observations, strict=True):
            final[running] = latest[running]
        buffers.truncated |= running
        buffers.episode += has_run[:: buffers.spaces.agents]
        self._reset()
        return cut

    def _keep_final_observations(self, step: Step) -> None:
        buffers = self.buffers
        if step.final_observations is not None:
            self._write(step.final_observations, buffers.final_observations, "final_observations")
        # The critic reads every row, and a simulator may leave anything in those that go on.
        not_given = slice(None) if step.final_observations is None else ~self.ended
        for final, before in zip(buffers.final_observations, buffers.observations, strict=True):
            final[not_given] = before[not_given]
            if not np.isfinite(final[buffers.truncated]).all():
                raise EnvMistake("final_observations holds NaN or infinity at a time limit")

    def _show(self, step: Step, padding: Array) -> None:
        buffers = self.buffers
        self._write(step.observations, buffers.observations, "obs")
        buffers.waiting[:] = self._per_slot(step.waiting, "waiting").astype(bool) & ~padding
        buffers.valid[:] = ~(buffers.waiting | padding)
        if not buffers.spaces.takes_turns and step.waiting is not False and buffers.waiting.any():
            raise EnvMistake("a slot is waiting, which needs takes_turns = True")
        if buffers.spaces.mask:
            self._write_mask(step.mask)
        elif step.mask is not None:
            raise EnvMistake("the mask comes too late to be used: give one on reset too")
        self.check()

    def _write(self, observations: Any, arrays: list[Array], name: str) -> None:
        for leaf, array in zip(self.buffers.spaces.observations, arrays, strict=True):
            try:
                value = leaf.pick(observations)
            except (LookupError, TypeError):
                raise EnvMistake(f"the observations lack {leaf.name(name)}") from None
            array[:] = as_entry(value, leaf.name(name), array.shape, np.dtype(leaf.dtype))

    def _write_mask(self, mask: Any) -> None:
        """A slot that takes no action may forbid them all."""
        buffers = self.buffers
        legal = np.ones_like(buffers.mask) if mask is None else as_flags(np.asarray(mask))
        if legal.shape != buffers.mask.shape:
            raise EnvMistake(f"the mask has the shape {legal.shape}, not {buffers.mask.shape}")
        starts = np.cumsum([0, *buffers.spaces.branches[:-1]])
        cornered = ~np.logical_or.reduceat(legal, starts, axis=1).all(1)
        if len(slots := np.flatnonzero(cornered & buffers.valid)):
            raise EnvMistake(f"the mask of slot {slots[0]} forbids every action of a branch")
        buffers.mask[:] = legal | np.expand_dims(cornered, 1)

    def start_over(self) -> None:
        self.buffers.block.fill(0)

    def first_env(self) -> Any:
        return self.simulator

    def state_dict(self) -> State:
        return {"tick": int(self.buffers.tick[0])}

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str:
        self.buffers.tick[0] = state["tick"]
        self.begin()
        return f"{self.name} cannot save its envs, so it goes on from new episodes"

    def close(self) -> None:
        if self.must_close:
            self.must_close = False
            self.simulator.close()
