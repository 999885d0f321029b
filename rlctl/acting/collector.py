"""Fills a rollout: one captured call and one step of the envs for each row."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlctl.acting.actor import fetch, read_inputs, write_actions
from rlctl.algos.rollout import Rollout
from rlctl.engine import Engine
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.nets.distributions import Action, Noise, draw_noise
from rlctl.nets.model import Model


class Collector:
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
        self.env_seconds = 0.0
        self.steps_taken = 0  # in the rollout under way
        engine.pin(envs.buffers.block)
        self.act = engine.capture_reply(self._act)
        self.rewind = engine.capture(self._rewind)

    def collect(self, generator: np.random.Generator) -> list[Episode]:
        """Fills the rollout, and returns the episodes that ended in it."""
        rollout, act, step = self.rollout, self.act, self.envs.step
        fresh = draw_noise(generator, self.model.spaces, rollout.horizon + 1, rollout.slots)
        for buffer, drawn in zip(self.noise, fresh, strict=True):
            buffer.copy_(torch.from_numpy(drawn))
        finished: list[Episode] = []
        for self.steps_taken in range(rollout.horizon):
            act()
            started = perf_counter()
            finished += step()
            self.env_seconds += perf_counter() - started
        act()  # only for its values
        self.rewind()
        return finished

    @torch.no_grad()
    def _act(self, release: Callable[[], None]) -> None:
        model, buffers, rollout, device = (
            self.model,
            self.envs.buffers,
            self.rollout,
            self.time.device,
        )
        inputs = read_inputs(buffers, self.memory)
        policy, values, _, memory = model.forward(*inputs)

        normal, gumbel = (noise.index_select(0, self.time)[0] for noise in self.noise)
        outcome = buffers.reward, buffers.terminated, buffers.first, buffers.valid, buffers.guided
        reward, terminated, first, active, guided = (fetch(array, device) for array in outcome)
        # Noise that drifts through an episode explores further, and is still standard normal.
        kept = torch.where(first, 0, self.correlation)[:, None]
        self.correlated_noise.mul_(kept).add_(normal * (1 - kept.square()).sqrt())
        action = policy.act(Noise(self.correlated_noise, gumbel))
        if self.envs.takes_advice:
            advice = model.codec.encode([fetch(array, device) for array in buffers.advice])
            action = Action(
                *(a.where(guided[:, None], b) for a, b in zip(advice, action, strict=True))
            )
        write_actions(buffers, model.codec.decode(action))
        release()

        for table, row in [
            *zip(rollout.observations, inputs.observations, strict=True),
            *zip(rollout.action, action, strict=True),
            (rollout.mask, inputs.mask),
            (rollout.memory, self.memory),
            (rollout.log_probs, policy.log_prob_parts(action)),
            (rollout.values, model.popart.to_raw(values)),
            (rollout.reward, reward),
            (rollout.terminated, terminated),
            (rollout.first, first),
            (rollout.valid, active),
            (rollout.guided, guided),
        ]:
            if table is not None and row is not None:
                table.index_copy_(0, self.time, row[None])
        if memory is not None:
            self.memory.copy_(memory)
        self.time.add_(1)

    def _rewind(self) -> None:
        """Undoes the last row's step of memory, since the next rollout reads that row again."""
        self.time.zero_()
        if self.rollout.memory is not None:
            self.memory.copy_(self.rollout.memory[-1])

    def state_dict(self) -> dict[str, Any]:
        """A copy of what carries over between rollouts. Later steps do not change it."""
        carried = {"memory": self.memory, "correlated_noise": self.correlated_noise}
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in carried.items()}
        return arrays | {"envs": self.envs.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], same_task: bool) -> str | None:
        """Returns what the envs could not restore, if anything."""
        self.memory.copy_(torch.as_tensor(state["memory"]))
        self.correlated_noise.copy_(torch.as_tensor(state["correlated_noise"]))
        return self.envs.load_state_dict(state["envs"], same_task=same_task)
