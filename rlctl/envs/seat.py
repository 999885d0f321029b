"""One agent's place on the board: what it sees, earns and does."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rlctl.envs.board import Board
from rlctl.envs.spaces import MASK_KEY, action_at, flat_mask
from rlctl.errors import RlctlError


class Episode(NamedTuple):
    """One agent's whole episode, in raw reward."""

    slot: int
    number: int
    score: float
    length: int
    terminated: bool
    guided: bool = False
    cut: bool = False  # by evaluation's cap, not by the env
    info: Mapping[str, float] = {}


class EnvMistake(RlctlError):
    """The env gave something unusable. The vector env adds which env, and when."""


def mask_method(env: Any) -> Callable[[], Any] | None:
    try:
        method = env.get_wrapper_attr("action_masks")
    except AttributeError:
        method = getattr(env, "action_masks", None)
    return method if callable(method) else None


class View:
    """Writes what one slot sees. It runs at every step, so all it can is worked out first."""

    def __init__(self, board: Board, slot: int) -> None:
        spaces = self.spaces = board.spaces
        rows = (array[slot, ...] for array in board.observations)
        self.entries = [
            (leaf.path, row) for leaf, row in zip(spaces.observations, rows, strict=True)
        ]
        self.stacks, self.mask = spaces.stack > 1, board.mask[slot]
        self.branch_starts = [0, *accumulate(spaces.branches[:-1])]

    def write_observation(self, observation: Any, first: bool) -> None:
        """A stack starts out full of the first observation."""
        for path, row in self.entries:
            value = observation
            for key in path:
                value = value[key]
            if self.stacks and not first:
                row[:-1] = row[1:]
                row[-1] = value
            else:
                row[...] = value

    def write_mask(self, mask: Any, final: bool) -> None:
        """No mask means that all is legal. So does an empty one, on an episode's `final` step."""
        row, starts = self.mask, self.branch_starts
        try:
            legal = np.ones_like(row) if mask is None else flat_mask(mask, self.spaces.actions)
        except KeyError as error:
            raise EnvMistake(f"the action mask lacks the entry {error}") from None
        if legal.size != row.size:
            raise EnvMistake(f"the action mask has {legal.size} entries, for {row.size} choices")
        row[...] = legal
        several = len(starts) > 1
        if not (np.logical_or.reduceat(row, starts).all() if several else 1 in row.tobytes()):
            if not final:
                raise EnvMistake("the mask forbids every action" + " of a branch" * several)
            row[...] = True


class Seat:
    def __init__(self, board: Board, slot: int, streams: list[str], finished: list[Episode]):
        self.board, self.spaces, self.slot, self.finished = board, board.spaces, slot, finished
        self.view = View(board, slot)
        self.info_streams = list(enumerate(streams))[1:]
        self.heuristic: Callable[[Any], Any] | None = None
        self.ask_mask: Callable[[], Any] | None = None
        self.score, self.length = 0.0, 0
        # Memoryviews take a Python number several times faster than arrays do.
        self._reward, self._score = board.reward[slot].data, board.score.data
        self._reported = board.reported.data
        (only, *others), self._action = self.spaces.actions, board.actions[0][slot, ...]
        self._read_action: Callable[[], Any] = (
            (lambda: action_at(self.spaces.actions, board.actions, slot))
            if others or only.path
            else self._action.item
            if only.discrete and not only.shape
            else self._action.copy
        )

    def join(self, observation: Any, info: Any) -> None:
        board, slot = self.board, self.slot
        board.first[slot] = board.active[slot] = True
        board.guided[slot] = self.heuristic is not None
        self.score, self.length = 0.0, 0
        self._score[slot] = 0.0  # type: ignore[call-overload]
        self.show(observation, info, first=True)

    def action(self) -> Any:
        self.length += 1
        return self._read_action()

    def earn(self, reward: Any, info: Any) -> None:
        if not isinstance(reward, float):
            reward = _number(reward, "the reward")
        self.score += reward
        self._score[self.slot] = self.score
        self._reward[0] += reward
        for position, name in self.info_streams:
            if name in info:
                self._reward[position] += _number(info[name], name)
                self._reported[position - 1] = True

    def show(self, observation: Any, info: Any, first: bool = False, final: bool = False) -> None:
        spaces = self.spaces
        self.view.write_observation(observation, first)
        if spaces.mask:
            source = observation if spaces.mask == "observation" else info
            mask = self.ask_mask() if self.ask_mask else source.get(MASK_KEY)
            self.view.write_mask(mask, final)
        elif MASK_KEY in info and spaces.branches and info[MASK_KEY] is not None:
            raise EnvMistake(f'info["{MASK_KEY}"] comes too late to be used: give one on reset too')
        if self.heuristic and not final:
            self._advise(self.heuristic(observation))

    def _advise(self, advice: Any) -> None:
        try:
            for leaf, array in zip(self.spaces.actions, self.board.advice, strict=True):
                value = np.asarray_chkfinite(leaf.pick(advice), float)
                array[self.slot] = value.reshape(leaf.shape)
        except (LookupError, TypeError, ValueError):
            raise EnvMistake(f"env.heuristic gave {advice!r}, which is not an action") from None

    def leave(self, info: Any, *, terminated: bool, cut: bool = False) -> None:
        board, slot = self.board, self.slot
        board.active[slot], board.terminated[slot] = False, bool(terminated)
        numbers = {
            str(key): float(value)
            for key, value in info.items()
            if isinstance(value, int | float | np.number | np.bool_) and math.isfinite(value)
        }
        number = int(board.episode[slot // self.spaces.agents])
        guided = self.heuristic is not None
        self.finished.append(
            Episode(
                slot, number, float(self.score), self.length, bool(terminated), guided, cut, numbers
            )
        )


def _number(reward: Any, name: str) -> float:
    try:
        return float(reward if isinstance(reward, int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvMistake(f"{name} must be one number, not {reward!r}") from None
