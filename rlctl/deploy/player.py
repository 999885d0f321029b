"""Answers a board's observations with actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlctl.engine import Engine
from rlctl.envs.board import Board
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
    device = memory.device
    return Question(
        [fetch(array, device) for array in board.observations],
        fetch(board.mask, device) if board.spaces.mask else None,
        Recall(memory, fetch(board.first, device)[None]) if memory.shape[1] else None,
    )


def write_actions(board: Board, actions: Sequence[Tensor]) -> None:
    for array, action in zip(board.actions, actions, strict=True):
        torch.from_numpy(array).copy_(action, non_blocking=True)


class Player:
    """Acts greedily or, given a generator, samples. It moves each slot's `memory` on."""

    def __init__(
        self,
        model: Model,
        board: Board,
        engine: Engine,
        memory: Tensor,
        generator: np.random.Generator | None,
    ) -> None:
        self.model, self.board, self.memory, self.generator = model, board, memory, generator
        self.noise = draw_noise(np.random.default_rng(0), board.spaces, board.slots)
        engine.pin(board.memory)
        # Copies from unpinned memory cannot be part of a CUDA graph.
        capture = Engine().capture if generator and engine.kind == "cuda-graph" else engine.capture
        self._act = engine.blocking(capture(self._choose))

    def act(self) -> None:
        if self.generator:
            fresh = draw_noise(self.generator, self.board.spaces, self.board.slots)
            self.noise[0][:], self.noise[1][:] = fresh
        self._act()

    @torch.no_grad()
    def _choose(self) -> None:
        question = read_board(self.board, self.memory)
        if self.memory.shape[1] > self.model.actor_memory:  # the critic's must keep up too
            policy, _, _, memory = self.model.forward(*question)
        else:
            policy, memory = self.model.policy(*question)
        device = self.memory.device
        noise = Noise(*(fetch(part, device) for part in self.noise)) if self.generator else None
        write_actions(self.board, self.model.codec.decode(policy.act(noise)))
        if memory is not None:
            self.memory.copy_(memory)
