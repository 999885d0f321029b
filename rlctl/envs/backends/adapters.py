"""Plays one env's episodes, one after another, on its slots of the board."""

import sys
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from gymnasium.wrappers import TimeLimit

from rlctl import imports
from rlctl.envs.attributes import Changes
from rlctl.envs.backends import atari
from rlctl.envs.backends.agent import Seat, mask_method
from rlctl.envs.buffers import Board
from rlctl.envs.episode_plan import SEEDS, Plan
from rlctl.envs.instance import Instance
from rlctl.envs.making import is_team
from rlctl.envs.protocol import Episode
from rlctl.envs.settings import EnvSettings
from rlctl.schema import Plain, Whole

EVALUATION_CAP = 10_000
SHORTEST_ANCHOR_GAP, LONGEST_ANCHOR_GAP = 64, 2000  # in ticks


class Anchor(Plain, frozen=True):
    """The start of an episode, with the env's attributes just before it. A replay begins here."""

    copy: Whole
    tick: Whole
    episode: Whole
    changes: Changes | None  # None for a new env


class Game(ABC):
    def __init__(
        self,
        instance: Instance,
        settings: EnvSettings,
        plan: Plan,
        board: Board,
        copy: int,
        reply: list[Episode | Anchor],
    ) -> None:
        self.instance, self.plan, self.board, self.copy = instance, plan, board, copy
        self.reply = reply
        self.training = plan.episodes is None
        slots = range(copy * board.spaces.agents, (copy + 1) * board.spaces.agents)
        self.seats = [Seat(board, slot, list(settings.all_streams), reply) for slot in slots]
        self.repeats = range(1 if settings.is_atari else settings.repeats)  # ALE repeats by itself
        guided = self.training and settings.heuristic
        self.heuristic = imports.load(guided) if guided else None
        self.heuristic_seeds = settings.heuristic_chance * SEEDS
        own_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None)
        has_limit = own_limit or settings.max_steps or atari.has_frame_limit(settings)
        self.capped = not (self.training or has_limit)
        self.limit = settings.max_steps or (EVALUATION_CAP if self.capped else sys.maxsize)
        self.elapsed = 0
        self.over = False
        self.next_anchor = 0  # the tick from which one is due

    @property
    def env(self) -> Any:
        return self.instance.env

    def begin(self, number: int) -> None:
        """Starts the episode of that number. It follows from its seed and the env's attributes."""
        tick = int(self.board.tick[0])
        self.board.episode[self.copy], self.board.began[self.copy] = number, tick
        seed = self.plan.seed_for(self.copy, self.board.envs, number)
        self.over, self.elapsed = seed is None, 0
        if seed is None:
            return
        for seat in self.seats:
            self.board.active[seat.slot] = False
            seat.heuristic = self.heuristic if seed < self.heuristic_seeds else None
        if self.training and tick >= self.next_anchor:
            self._reset_with_anchor(seed, tick, number)
        else:
            self.reset(seed)

    def _reset_with_anchor(self, seed: int, tick: int, number: int) -> None:
        """Anchors come further apart where they cost more, so they take a small share of time."""
        before = self.instance.attributes
        changes = before.changes() if before else None
        self.reset(seed)
        attributes = self.instance.attributes
        if attributes and attributes.holders:
            self.reply.append(Anchor(self.copy, tick, number, changes))
            gap = max(SHORTEST_ANCHOR_GAP, 2 * attributes.items)
            self.next_anchor = tick + min(gap, LONGEST_ANCHOR_GAP)
        else:
            self.next_anchor = sys.maxsize  # every episode's start serves as one

    def begin_anew(self, number: int) -> None:
        """Starts an episode that does not follow on from the last."""
        self.next_anchor = 0
        self.begin(number)

    def restore(self, changes: Changes) -> None:
        first_seed = self.plan.seed_for(self.copy, self.board.envs, 0) if self.training else 0
        self.instance.restore(changes, first_seed or 0)

    def begin_next(self) -> None:
        self.begin(int(self.board.episode[self.copy]) + 1)

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self) -> None: ...


class SoloGame(Game):
    """A Gymnasium env."""

    def reset(self, seed: int) -> None:
        first = self.instance.reset(seed)
        if self.board.spaces.mask == "method":
            self.seats[0].ask_mask = mask_method(self.env)
        self.env_step = self.env.step
        if type(self.env) is TimeLimit and self.env.spec:  # we count steps anyway: skip its call
            self.env_step = self.env.env.step
            self.limit = min(self.limit, self.env.spec.max_episode_steps or self.limit)
        self.seats[0].join(*first)

    def step(self) -> None:
        if self.over:
            self.begin_next()
            return
        seat = self.seats[0]
        action = seat.action()
        for _ in self.repeats:
            observation, reward, terminated, truncated, info = self.env_step(action)
            seat.earn(reward, info)
            self.elapsed += 1
            if terminated or truncated or self.elapsed >= self.limit:
                break
        else:
            seat.show(observation, info)
            return
        seat.leave(info, terminated=terminated, cut=self.capped and not (terminated or truncated))
        if terminated and self.training:
            self.begin_next()
            return
        self.over = True
        if not terminated:
            seat.show(observation, info, final=True)
        elif self.plan.records:
            seat.show_ending(observation, info)


class AtariGame(SoloGame):
    """Learning sees clipped rewards, and a lost life as an end. Scores see neither."""

    def step(self) -> None:
        ale, slot = self.env.unwrapped.ale, self.seats[0].slot
        lives, playing = ale.lives(), not self.over
        super().step()
        self.board.reward[slot, 0] = max(-1, min(1, self.board.reward[slot, 0]))
        self.board.terminated[slot] |= playing and ale.lives() < lives


class TeamGame(Game):
    """A PettingZoo parallel env, whose agents may join and leave."""

    def reset(self, seed: int) -> None:
        observations, infos = self.instance.reset(seed)
        self.seat_of = dict(zip(self.env.possible_agents, self.seats, strict=True))
        self.playing: dict[Any, Seat] = {}
        self._admit(self.env.agents, observations, infos)

    def step(self) -> None:
        if self.over:
            self.begin_next()
            return
        actions = {agent: seat.action() for agent, seat in self.playing.items()}
        leavers: dict[Any, bool] = {}  # for each: whether its last observation must be valued
        for _ in self.repeats:
            observations, rewards, terminations, truncations, infos = self.env.step(actions)
            self.elapsed += 1
            out_of_time, present = self.elapsed >= self.limit, set(self.env.agents)
            for agent, seat in list(self.playing.items()):
                info = infos.get(agent, {})
                seat.earn(rewards.get(agent, 0.0), info)
                ended = terminations.get(agent) or truncations.get(agent) or agent not in present
                if ended or out_of_time:
                    goes_on = truncations.get(agent, False) if ended else True
                    leavers[agent] = (
                        goes_on and not terminations.get(agent) and agent in observations
                    )
                    seat.leave(info, terminated=not leavers[agent], cut=self.capped and not ended)
                    if leavers[agent]:
                        seat.show(observations[agent], info, final=True)
                    del self.playing[agent]
            if out_of_time or leavers or present != set(actions):
                break  # a new cast needs new actions
        # Some envs keep finished agents on their list.
        cast = [a for a in self.env.agents if not (terminations.get(a) or truncations.get(a))]
        self.over = out_of_time or not cast
        if not self.over:
            self._admit(cast, observations, infos)
        elif self.training and not any(leavers.values()):
            self.begin_next()

    def _admit(self, cast: list[Any], observations: Any, infos: Any) -> None:
        for agent in cast:
            if agent in self.playing:
                self.playing[agent].show(observations[agent], infos.get(agent, {}))
            elif agent in observations:
                seat = self.playing[agent] = self.seat_of[agent]
                if self.board.spaces.mask == "method":
                    seat.ask_mask = partial(self.env.action_masks, agent)
                seat.join(observations[agent], infos.get(agent, {}))


def make_game(instance: Instance, settings: EnvSettings, *rest: Any) -> Game:
    """The kind of game that suits the env. It takes `Game`'s arguments."""
    kind = TeamGame if is_team(instance.env) else AtariGame if settings.is_atari else SoloGame
    return kind(instance, settings, *rest)
