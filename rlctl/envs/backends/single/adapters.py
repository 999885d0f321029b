"""Adapters that play one env's episodes on its slots: their base class, and Gymnasium's."""

import sys
from abc import ABC, abstractmethod
from typing import Any

from gymnasium.wrappers import TimeLimit

from rlctl import imports
from rlctl.envs.backends.single.agent import Agent, mask_method
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.episode_plan import EVALUATION_CAP, SEEDS, EpisodePlan
from rlctl.envs.instance import Instance
from rlctl.envs.making import family_of, time_limit_of
from rlctl.envs.protocol import Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.state.attributes import Changes
from rlctl.schema import Plain, Whole

SHORTEST_ANCHOR_GAP, LONGEST_ANCHOR_GAP = 64, 2000  # in ticks


class Anchor(Plain, frozen=True):
    """The start of an episode, with the env's attributes just before it. A replay begins here."""

    env_index: Whole
    tick: Whole
    episode: Whole
    changes: Changes | None  # None for a new env


class Adapter(ABC):
    """Steps one env, and starts its next episode when one ends."""

    def __init__(
        self,
        instance: Instance,
        settings: EnvSettings,
        plan: EpisodePlan,
        buffers: BatchBuffers,
        env_index: int,
        reply: list[Episode | Anchor],
    ) -> None:
        self.instance, self.plan, self.buffers, self.env_index = instance, plan, buffers, env_index
        self.reply = reply
        self.training = plan.episodes is None
        streams = list(settings.all_streams)
        self.agents = [
            Agent(own, policy, env_index * own.spaces.agents + place, streams, reply, self.training)
            for policy, own in enumerate(buffers.policies.values())
            for place in range(own.spaces.agents)
        ]
        self.family = family_of(settings)
        repeats = 1 if self.family.repeats_actions else settings.repeats
        self.repeats = tuple(range(repeats))  # quicker to loop over than a range
        guided = self.training and settings.heuristic
        self.heuristic = imports.load(guided) if guided else None
        self.heuristic_seeds = settings.heuristic_chance * SEEDS
        limits = filter(None, [time_limit_of(self.env), settings.max_steps])
        self.time_limit: int | None = min(limits, default=None)
        self.max_steps = settings.max_steps
        self.limit, self.capped = self._limit_of(0)
        self.elapsed = 0
        self.over = False
        self.next_anchor = 0  # the tick from which one is due

    @property
    def env(self) -> Any:
        return self.instance.env

    def begin(self, number: int) -> None:
        """Starts the episode of that number. It follows from its seed and the env's attributes."""
        tick = int(self.buffers.tick[0])
        self.buffers.episode[self.env_index], self.buffers.began[self.env_index] = number, tick
        seed = self.plan.seed_for(self.env_index, self.buffers.num_envs, number)
        self.over, self.elapsed = seed is None, 0
        if seed is None:
            return
        self.limit, self.capped = self._limit_of(number)
        for agent in self.agents:
            agent.leave()
            agent.heuristic = self.heuristic if seed < self.heuristic_seeds else None
        if self.training and tick >= self.next_anchor:
            self._reset_with_anchor(seed, tick, number)
        else:
            self.reset(seed)

    def _limit_of(self, number: int) -> tuple[int, bool]:
        """The most steps of that episode, and whether that limit is rlctl's and not the task's."""
        if self.training and number == 0 and self.time_limit:
            first = self.plan.first_limit(self.env_index, self.buffers.num_envs, self.time_limit)
            if first < self.time_limit:
                return first, True
        if not (self.training or self.time_limit or self.family.has_time_limit()):
            return EVALUATION_CAP, True
        return self.max_steps or sys.maxsize, False

    def _reset_with_anchor(self, seed: int, tick: int, number: int) -> None:
        """Resets the env, and records its attributes as a starting point for replay.

        Large attributes are recorded less often, so that this takes a small share of the time.
        """
        before = self.instance.attributes
        changes = before.changes() if before else None
        self.reset(seed)
        attributes = self.instance.attributes
        if attributes and attributes.inventory.holders:
            self.reply.append(Anchor(self.env_index, tick, number, changes))
            gap = max(SHORTEST_ANCHOR_GAP, 2 * attributes.items)
            self.next_anchor = tick + min(gap, LONGEST_ANCHOR_GAP)
        else:
            self.next_anchor = sys.maxsize  # every episode's start serves as one

    def begin_anew(self, number: int) -> None:
        """Starts an episode that does not follow on from the last."""
        self.next_anchor = 0
        self.begin(number)

    def restore(self, changes: Changes) -> None:
        """Sets the env's attributes. A new env is first reset as at the start of the run."""
        first_seed = self.plan.seed_for(self.env_index, self.buffers.num_envs, 0)
        self.instance.restore(changes, first_seed if self.training and first_seed else 0)

    def begin_next(self) -> None:
        self.begin(int(self.buffers.episode[self.env_index]) + 1)

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self) -> None: ...


class GymnasiumAdapter(Adapter):
    """A Gymnasium env."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.env_step = self.env.step

    def reset(self, seed: int) -> None:
        first = self.instance.reset(seed)
        if self.agents[0].mask_source == "method":
            self.agents[0].ask_mask = mask_method(self.env)
        self.env_step = self.env.step
        if type(self.env) is TimeLimit and self.env.spec:  # we count steps anyway: skip its call
            self.env_step = self.env.env.step
            self.limit = min(self.limit, self.env.spec.max_episode_steps or self.limit)
        self.agents[0].reset(*first)

    def step(self) -> None:
        if self.over:
            self.begin_next()
            return
        agent = self.agents[0]
        action = agent.action()
        for _ in self.repeats:
            observation, reward, terminated, truncated, info = self.env_step(action)
            agent.add_reward(reward, info)
            self.elapsed += 1
            if terminated or truncated or self.elapsed >= self.limit:
                break
        else:
            agent.write_observation(observation, info)
            return
        agent.end_episode(
            info, terminated=terminated, cut=self.capped and not (terminated or truncated)
        )
        if terminated and self.training:
            self.begin_next()
            return
        self.over = True
        if not terminated:
            agent.write_observation(observation, info, final=True)
        elif self.plan.records:
            agent.write_ending(observation, info)


class LivesAdapter(GymnasiumAdapter):
    """A Gymnasium env in which learning sees each lost life as an end."""

    def step(self) -> None:
        lives, playing = self.family.lives(self.env), not self.over
        super().step()
        if playing and self.family.lives(self.env) < lives:
            self.agents[0].buffers.terminated[self.agents[0].slot] = True
