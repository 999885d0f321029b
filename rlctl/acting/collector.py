"""Fills one policy's rollout, with one captured call for each row."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlctl.acting.actor import as_tensor, fetch, read_inputs, write_actions
from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.envs.protocol import EnvBatch
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import Action, Noise, draw_noise
from rlctl.nets.model import Model

# Time limits are valued a part of the slots at a time, since staggered ones come a few at once.
PARTS, SMALLEST_PART = 16, 16


class Collector:
    """Acts with one policy's model, and writes each step to its rollout."""

    def __init__(
        self, model: Model, envs: EnvBatch, rollout: Rollout, correlation: Tensor, engine: Engine
    ) -> None:
        self.model, self.envs, self.rollout, self.correlation = model, envs, rollout, correlation
        spaces, device = model.spaces, engine.device
        self.time = torch.zeros(1, dtype=torch.int64, device=device)
        self.noise = Noise(
            rollout.zeros(spaces.continuous_size), rollout.zeros(sum(spaces.branches))
        )
        self.memory = torch.zeros(rollout.slots, model.memory_size, device=device)
        self.correlated_noise = torch.zeros(rollout.slots, spaces.continuous_size, device=device)
        self.buffers = envs.policies[spaces.policy]
        self.act = engine.capture_reply(self._act)
        self.rewind = engine.capture(self._rewind)
        self.value_final_observations = None
        part = min(rollout.slots, max(SMALLEST_PART, rollout.slots // PARTS))
        self.truncated_slots = torch.zeros(part, dtype=torch.int64, device=device)
        if rollout.final_values is not None:
            self.value_final_observations = engine.capture(self._value_final_observations)

    def draw_noise(self, generator: np.random.Generator) -> None:
        """Draws the noise for all the actions of the next rollout."""
        rollout = self.rollout
        fresh = draw_noise(generator, self.model.spaces, rollout.horizon + 1, rollout.slots)
        for buffer, drawn in zip(self.noise, fresh, strict=True):
            buffer.copy_(torch.from_numpy(drawn))

    def value_time_limits(self) -> None:
        """Values the final observations of the slots just truncated. Call it after each step."""
        if self.value_final_observations and self.buffers.truncated.any():
            truncated = as_tensor(self.buffers.truncated).nonzero()[:, 0]
            for slots in truncated.split(len(self.truncated_slots)):
                self.truncated_slots[:] = slots[0]
                self.truncated_slots[: len(slots)] = slots
                self.value_final_observations()

    def finish(self) -> None:
        """Fills the rollout's last row, which is only valued."""
        self.act()
        self.rewind()

    @torch.no_grad()
    def _act(self, release: Callable[[], None]) -> None:
        """Chooses an action for each slot, and files the step in the rollout's next row."""
        model, buffers, rollout = self.model, self.buffers, self.rollout
        read = partial(fetch, device=self.time.device)
        inputs = read_inputs(buffers, self.memory)
        output = model.forward(*inputs)
        first, guided = read(buffers.first), read(buffers.guided)
        outcome = [
            (rollout.reward, read(buffers.reward)),
            (rollout.terminated, read(buffers.terminated)),
            (rollout.truncated, read(buffers.truncated)),
            (rollout.valid, read(buffers.valid)),
            (rollout.waiting, None if rollout.waiting is None else read(buffers.waiting)),
        ]

        # Noise correlated through an episode explores further, and is still standard normal.
        normal, gumbel = (noise.index_select(0, self.time)[0] for noise in self.noise)
        kept = torch.where(first, 0, self.correlation)[:, None]
        self.correlated_noise.mul_(kept).add_(normal * (1 - kept.square()).sqrt())
        action = output.policy.act(Noise(self.correlated_noise, gumbel))
        if self.envs.takes_advice:
            advice = model.codec.encode([read(array) for array in buffers.advice])
            action = Action(
                *(a.where(guided[:, None], b) for a, b in zip(advice, action, strict=True))
            )
        write_actions(buffers, model.codec.decode(action))
        release()

        for table, row in [
            *zip(rollout.observations, inputs.observations, strict=True),
            *zip(rollout.action, action, strict=True),
            *outcome,
            (rollout.first, first),
            (rollout.guided, guided),
            (rollout.mask, inputs.mask),
            (rollout.memory, self.memory),
            (rollout.log_probs, output.policy.log_prob_parts(action)),
            (rollout.values, model.popart.to_raw(output.values)),
        ]:
            if table is not None and row is not None:
                table.index_copy_(0, self.time, row[None])
        if output.memory is not None:
            self.memory.copy_(output.memory)
        self.time.add_(1)

    @torch.no_grad()
    def _value_final_observations(self) -> None:
        """Files the values to bootstrap from in `truncated_slots`, with their episodes' memory."""
        assert self.rollout.final_values is not None
        model, slots, state = self.model, self.truncated_slots, None
        observations = [
            fetch(each, slots.device).index_select(0, slots)
            for each in self.buffers.final_observations
        ]
        if model.memory_size:
            goes_on = torch.zeros(1, len(slots), dtype=torch.bool, device=slots.device)
            state = RecurrentState(self.memory.index_select(0, slots), goes_on)
        values = model.popart.to_raw(model.forward(observations, None, state).values)
        rows = self.time * self.rollout.slots + slots
        self.rollout.final_values.flatten(0, 1).index_copy_(0, rows, values)
        for table, entry in zip(self.rollout.final_observations or (), observations, strict=False):
            table.flatten(0, 1).index_copy_(0, rows, entry)

    def _rewind(self) -> None:
        """Undoes the last row's step of memory, since the next rollout reads that row again."""
        self.time.zero_()
        if self.rollout.memory is not None:
            self.memory.copy_(self.rollout.memory[-1])

    def state_dict(self) -> dict[str, Any]:
        """A copy of what carries over between rollouts. Later steps do not change it."""
        carried = {"memory": self.memory, "correlated_noise": self.correlated_noise}
        return {name: tensor.cpu().numpy().copy() for name, tensor in carried.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.memory.copy_(torch.as_tensor(state["memory"]))
        self.correlated_noise.copy_(torch.as_tensor(state["correlated_noise"]))
