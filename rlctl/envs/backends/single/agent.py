"""Writes one agent's observations and rewards to its slot, and reads its actions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlctl.envs.buffers import StepBuffers
from rlctl.envs.protocol import Episode
from rlctl.envs.spaces import MASK_KEY, Array, Leaf, action_at
from rlctl.envs.values import EnvMistake, as_reward, info_entry, info_numbers
from rlctl.envs.view import View


def mask_method(env: Any) -> Callable[[], Any] | None:
    try:
        method = env.get_wrapper_attr("action_masks")
    except AttributeError:
        method = getattr(env, "action_masks", None)
    return method if callable(method) else None


class Agent:
    """One agent's slot: reads its actions, and writes its observations and outcomes."""

    def __init__(
        self,
        buffers: StepBuffers,
        policy: int,
        slot: int,
        streams: list[str],
        finished: list[Any],
        training: bool = False,
    ) -> None:
        self.buffers, self.spaces, self.slot = buffers, buffers.spaces, slot
        self.policy, self.finished, self.training = policy, finished, training
        names = self.spaces.agent_names
        self.name = names[slot % len(names)] if names else ""
        self.observation: Any = None  # the latest, as the env gave it
        self.view, self.mask_source = View(buffers, slot), self.spaces.mask
        self.info_streams = list(enumerate(streams))[1:]
        self.heuristic: Callable[[Any], Any] | None = None
        self.ask_mask: Callable[[], Any] | None = None
        self.score, self.length = 0.0, 0
        # Memoryviews take a Python number several times faster than arrays do.
        self._reward, self._score = buffers.reward[slot].data, buffers.score.data
        self._reported = buffers.reported.data
        self._valid, self._waiting = buffers.valid.data, buffers.waiting.data
        only, *others = self.spaces.actions
        self._read_action: Callable[[], Any]
        if others or only.path:
            self._read_action = partial(action_at, self.spaces.actions, buffers.actions, slot)
        elif only.discrete and not only.shape:
            self._read_action = partial(buffers.actions[0].__getitem__, slot)
        else:
            self._read_action = buffers.actions[0][slot, ...].copy

    def reset(self, observation: Any, info: Any) -> None:
        self._begin(0.0)
        self._valid[self.slot] = True
        self.write_observation(observation, info, first=True)

    def join(self, score: float) -> None:
        """Begins an episode by waiting. No action has earned the `score` that it starts with."""
        self._begin(score)
        self.wait()

    def _begin(self, score: float) -> None:
        buffers, slot = self.buffers, self.slot
        buffers.first[slot], buffers.guided[slot] = True, self.heuristic is not None
        self.score, self.length = score, 0
        self._score[slot] = score  # type: ignore[call-overload]

    def wait(self) -> None:
        self._valid[self.slot], self._waiting[self.slot] = False, True

    def leave(self) -> None:
        """Makes its row padding."""
        self._valid[self.slot] = self._waiting[self.slot] = False

    def take_turn(self, observation: Any, info: Any) -> None:
        self._valid[self.slot], self._waiting[self.slot] = True, False
        self.write_observation(observation, info, first=not self.length)

    def action(self) -> Any:
        self.length += 1
        return self._read_action()

    def add_reward(self, reward: Any, info: Any) -> None:
        if type(reward) is not float:  # sums of NumPy's floats are several times slower
            reward = float(reward) if isinstance(reward, float) else as_reward(reward, "the reward")
        self._score[self.slot] = self.score = self.score + reward
        self._reward[0] += reward
        if not self.info_streams:
            return
        for position, name in self.info_streams:
            if (value := info_entry(info or {}, name)) is not None:
                self._reward[position] += as_reward(value, name)
                self._reported[position - 1] = True

    def write_observation(
        self, observation: Any, info: Any, first: bool = False, final: bool = False
    ) -> None:
        if info is None:
            raise EnvMistake("info is None, where it must be a dict, which may be empty")
        self.observation = observation
        self.view.write_observation(observation, first)
        if self.mask_source:
            source = observation if self.mask_source == "observation" else info
            mask = self.ask_mask() if self.ask_mask else source.get(MASK_KEY)
            self.view.write_mask(mask, final)
        elif MASK_KEY in info and self.spaces.branches and info[MASK_KEY] is not None:
            raise EnvMistake(f'step gives info["{MASK_KEY}"], and reset must give one too')
        if self.heuristic and not final:
            self.ask(self.heuristic, "env.heuristic", self.buffers.advice)

    def write_ending(self, observation: Any, info: Any) -> None:
        """Shows what follows a true end if that is sound, and else leaves the last observation.

        Only recordings keep it. Learning never reads it, so many envs give nothing of use there.
        """
        rows = [*(entry.row for entry in self.view.entries), self.view.mask]
        before = [row.copy() for row in rows]
        with suppress(Exception):
            self.write_observation(observation, info, final=True)
            if all(np.isfinite(row).all() for row in rows):
                return
        for row, kept in zip(rows, before, strict=True):
            row[...] = kept

    def ask(self, function: Callable[[Any], Any], role: str, arrays: Sequence[Array]) -> None:
        """Writes the action that a user's function gives for the latest observation."""
        advice, choices = function(self.observation), []
        name = f"{role} ({getattr(function, '__name__', function)})"
        try:
            for leaf, array in zip(self.spaces.actions, arrays, strict=True):
                value = np.asarray_chkfinite(leaf.pick(advice), float).reshape(leaf.size)
                choices += _choices(leaf, value) if leaf.discrete else []
                array[self.slot] = value.clip(leaf.low, leaf.high).reshape(leaf.shape)
        except (LookupError, TypeError, ValueError):
            raise EnvMistake(f"{name} gave {advice!r}, which is not an action") from None
        if self.mask_source and not self.view.mask[np.add(self.view.branch_starts, choices)].all():
            raise EnvMistake(f"{name} gave {advice!r}, which the action mask forbids")

    def end_episode(self, info: Any, *, terminated: bool, cut: bool = False) -> None:
        buffers, slot = self.buffers, self.slot
        self.leave()
        buffers.terminated[slot], buffers.truncated[slot] = bool(terminated), not terminated
        if cut and self.training:
            return  # a staggered first episode, whose return is only a part of one
        numbers = dict(info_numbers(info)) if info else {}
        number = int(buffers.episode[slot // self.spaces.agents])
        guided = self.heuristic is not None
        ending = (bool(terminated), guided, cut, self.policy, numbers)
        self.finished.append(Episode(slot, number, self.score, self.length, *ending))


def _choices(leaf: Leaf, value: Array) -> list[int]:
    """Each branch's choice, counted from 0. Raises ValueError for one that does not exist."""
    if not np.array_equal(value, value.round().clip(leaf.low, leaf.high)):
        raise ValueError(value)
    return [int(each) for each in value - leaf.low]
