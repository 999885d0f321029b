"""Answers a board's observations with actions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl.engine import Engine
from rlctl.envs.buffers import Board
from rlctl.envs.spaces import Array
from rlctl.nets.distributions import Noise, draw_noise
from rlctl.nets.model import Model, Recall


class Question(NamedTuple):
    """The model's arguments."""

    observations: list[Tensor]
    mask: Tensor | None
    recall: Recall | None


def fetch(array: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def read_board(board: Board, memory: Tensor) -> Question:
    """If `memory` has more rows than the board, copies of the first slot fill the batch."""
    spare = len(memory) - board.slots

    def read(array: Array) -> Tensor:
        rows = fetch(array, memory.device)
        return torch.cat([rows, rows[:1].expand(spare, *rows.shape[1:])]) if spare else rows

    return Question(
        [read(array) for array in board.observations],
        read(board.mask) if board.spaces.mask else None,
        Recall(memory, read(board.first)[None]) if memory.shape[1] else None,
    )


def write_actions(board: Board, actions: Sequence[Tensor]) -> None:
    for array, action in zip(board.actions, actions, strict=True):
        torch.from_numpy(array).copy_(action, non_blocking=True)


def noise_generator(seed: int | None) -> np.random.Generator:
    """A stream apart from the one that Gymnasium gives an env for the same seed."""
    return np.random.default_rng(seed).spawn(1)[0]


class Player:
    """Acts greedily or, given a generator, samples. It moves each row of `memory` on."""

    def __init__(
        self,
        model: Model,
        board: Board,
        engine: Engine,
        memory: Tensor,
        generator: np.random.Generator | None,
    ) -> None:
        self.model, self.board, self.memory, self.generator = model, board, memory, generator
        self.noise = draw_noise(np.random.default_rng(0), board.spaces, len(memory))
        # Copies from unpinned memory cannot be part of a CUDA graph.
        if generator and engine.kind == "cuda-graph":
            engine = replace(engine, kind="eager")
        self._act = engine.capture_reply(self._choose)

    def act(self) -> None:
        if self.generator:
            fresh = draw_noise(self.generator, self.board.spaces, len(self.memory))
            self.noise[0][:], self.noise[1][:] = fresh
        self._act()

    @torch.no_grad()
    def _choose(self, done: Callable[[], None]) -> None:
        question = read_board(self.board, self.memory)
        if self.memory.shape[1] > self.model.actor_memory:  # the critic's must keep up too
            policy, _, _, memory = self.model.forward(*question)
        else:
            policy, memory = self.model.policy(*question)
        device = self.memory.device
        noise = Noise(*(fetch(part, device) for part in self.noise)) if self.generator else None
        actions = self.model.codec.decode(policy.act(noise))
        write_actions(self.board, [action[: self.board.slots] for action in actions])
        done()
        if memory is not None:
            self.memory.copy_(memory)
