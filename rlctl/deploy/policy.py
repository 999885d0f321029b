"""A trained policy, for use from Python."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlctl.algos.returns import gae
from rlctl.deploy.hardware import choose_engine
from rlctl.deploy.player import Player, read_board
from rlctl.deploy.saved import load_model
from rlctl.envs.board import Board
from rlctl.envs.seat import EnvMistake, write_mask, write_observation
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Array, action_at
from rlctl.nets.distributions import Action
from rlctl.nets.model import Model, Output, Recall

SCORED_AT_ONCE = 256


class Scores(NamedTuple):
    """One number per step of an episode. Reward streams are summed by weight."""

    values: Array
    log_probs: Array
    advantages: Array
    targets: Array


def load(path: str | Path, *, best: bool = False, trust: bool = False) -> "Policy":
    """Loads a run folder's newest or `best` checkpoint, or a checkpoint file. No env is needed."""
    model, checkpoint = load_model(Path(path), best, trust)
    return Policy(model, checkpoint.config)


class Policy:
    """Plays one agent's episodes, in the env's own observations and actions."""

    def __init__(self, model: Model, config: Mapping[str, Any]) -> None:
        self.model, self.config, self.spaces = model, config, replace(model.spaces, agents=1)
        self._engine = choose_engine(model, "cpu", "auto")
        self._board = Board(self.spaces, envs=1, streams=1)
        self._rows = [array[0, ...] for array in self._board.observations]
        self._memory = torch.zeros(1, model.memory_size)
        self._weights = torch.tensor(model.design.stream_weights)
        self._generator = np.random.default_rng()
        self._players: dict[bool, Player] = {}
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode so far. A `seed` makes the samples that follow repeatable."""
        self._board.first[0] = True
        if seed is not None:
            self._generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The most likely legal action, or a sampled one. Memory moves on by a step."""
        if sample not in self._players:
            generator = self._generator if sample else None
            player = Player(self.model, self._board, self._engine, self._memory, generator)
            self._players[sample] = player
        self._show(observation, mask)
        self._players[sample].act()
        self._board.first[0] = False
        return action_at(self.spaces.actions, self._board.actions, 0)

    def value(self, observation: Any, mask: Any = None) -> float:
        """The discounted return that the critic expects from here. Memory stays as it is."""
        values = self.model.value_scale.to_raw(self._peek(observation, mask).values)
        return float(values[0] @ self._weights)

    def log_prob(self, observation: Any, action: Any, mask: Any = None) -> float:
        """For real actions, the density with their bounds scaled to -1 and 1. Memory stays."""
        parts = [torch.as_tensor(np.array(leaf.pick(action))) for leaf in self.spaces.actions]
        return float(self._peek(observation, mask).policy.log_prob(self.model.codec.encode(parts)))

    def score(self, episode: Mapping[str, Any]) -> Scores:
        """Scores one agent's episode, as `rlctl.read_episodes` gives it. See docs/deploying.md."""
        steps = len(episode["reward"])
        values, log_probs = self._run_through(episode, steps)
        terminated = np.zeros(steps, bool)
        terminated[steps - np.size(episode["terminated"]) :] = episode["terminated"]
        if len(values) == steps:
            if not terminated[-1]:
                raise ValueError("An episode that was cut short needs its last observation too.")
            values = torch.cat([values, values[:1]])  # a stand-in, which is multiplied by 0
        rewards = np.reshape(episode.get("streams", episode["reward"]), (steps, 1, -1))
        if rewards.shape[2] != len(self._weights):
            raise ValueError(f"The episode needs `streams`, with {len(self._weights)} per step.")
        algo, env = self.config["algo"], msgspec.convert(self.config["env"], EnvSettings)
        advantages = gae(
            torch.tensor(rewards, dtype=torch.float32),
            values[:, None],
            torch.from_numpy(terminated)[:, None],
            torch.ones(steps, 1, dtype=torch.bool),
            torch.tensor(env.gammas(algo["gamma"])),
            algo["gae_lambda"],
        )
        value, advantage = values[:-1] @ self._weights, advantages[:, 0] @ self._weights
        return Scores(*(x.numpy() for x in (value, log_probs, advantage, value + advantage)))

    def _run_through(self, episode: Mapping[str, Any], steps: int) -> tuple[Tensor, Tensor]:
        def column(name: str, dtype: str) -> Tensor:
            return torch.from_numpy(np.array(episode[name], dtype))

        spaces, model = self.spaces, self.model
        seen = [column(leaf.name("obs"), leaf.stored_dtype) for leaf in spaces.observations]
        if len(seen[0]) not in (steps, steps + 1):
            raise ValueError(f"There are {steps} rewards, but {len(seen[0])} observations.")
        # The last observation has no action, and may have no mask: repeat the one before.
        rows = torch.arange(len(seen[0]))
        done = model.codec.encode(
            [column(leaf.name("action"), leaf.dtype) for leaf in spaces.actions]
        )
        masks = column(MASK_KEY, "bool") if spaces.mask else None
        memory: Tensor | None = torch.zeros_like(self._memory) if model.memory_size else None
        values, log_probs = [], []
        for chunk in rows.split(SCORED_AT_ONCE):
            recall = None if memory is None else Recall(memory, (chunk == 0)[:, None])
            mask = None if masks is None else masks[chunk.clamp(max=len(masks) - 1)]
            policy, standard, _, memory = model.forward([x[chunk] for x in seen], mask, recall)
            values.append(model.value_scale.to_raw(standard))
            log_probs.append(
                policy.log_prob(Action(*(x[chunk.clamp(max=steps - 1)] for x in done)))
            )
        return torch.cat(values), torch.cat(log_probs)[:steps]

    def _peek(self, observation: Any, mask: Any) -> Output:
        before = self._board.memory.copy()
        try:
            self._show(observation, mask)
            return self.model.forward(*read_board(self._board, self._memory))
        finally:
            self._board.memory[:] = before

    def _show(self, observation: Any, mask: Any) -> None:
        spaces, whole = self.spaces, True
        for leaf in spaces.observations:
            shape = np.shape(leaf.pick(observation))
            if spaces.stack > 1 and shape == leaf.shape[1:]:
                whole = False  # one frame, which is ours to stack
            elif shape != leaf.shape and not math.prod(shape) == leaf.size == 1:
                raise ValueError(f"{leaf.name('obs')} has the shape {shape}, not {leaf.shape}.")
        write_observation(spaces, self._rows, observation, whole or self._board.first[0])
        if self._board.fault():
            raise ValueError("The observation holds NaN or infinity.")
        if mask is None and spaces.mask == "observation":
            mask = observation.get(MASK_KEY)
        if mask is None and spaces.mask:
            raise ValueError("This policy was trained with action masks, so it needs mask=.")
        if mask is not None and not spaces.mask:
            raise ValueError("This policy was trained without action masks.")
        if spaces.mask:
            try:
                write_mask(spaces, self._board.mask[0], mask)
            except EnvMistake as mistake:
                raise ValueError(str(mistake)) from None
