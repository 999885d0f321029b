"""What one iteration collects."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rlctl import machine
from rlctl.algos.advantages import Transitions, gae
from rlctl.nets.distributions import Action
from rlctl.nets.model import Model


class Rollout:
    """One iteration's experience, as [horizon + 1, slots, ...]. The last row is only valued.

    `reward[t]`, `terminated[t]` and `truncated[t]` tell what came of the action in row t - 1.
    Rows that are not `valid` are padding, and never reach a loss or a statistic.
    """

    def __init__(
        self,
        model: Model,
        horizon: int,
        slots: int,
        device: torch.device,
        competitive: bool = False,
    ) -> None:
        self.competitive = competitive  # `env.competitive`: the agents play against each other
        spaces, streams = model.spaces, len(model.design.stream_weights)
        self.horizon, self.slots, self.device = horizon, slots, device
        entries = [(getattr(torch, leaf.stored_dtype), leaf.shape) for leaf in spaces.observations]
        self.observation_bytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in entries)
        numbers = (
            model.memory_size + 4 * (spaces.continuous_size + sum(spaces.branches)) + 16 * streams
        )
        # Updating the normaliser takes three more copies of the vectors, as float64.
        self.check_fits(
            "A rollout", self.observation_bytes + 24 * model.inputs.vector_width + 4 * numbers
        )

        self.observations = [self.zeros(*shape, dtype=dtype) for dtype, shape in entries]
        self.mask = self.zeros(spaces.mask_size, dtype=torch.bool) if spaces.mask else None
        self.memory = self.zeros(model.memory_size) if model.memory_size else None
        self.action = Action(
            self.zeros(spaces.continuous_size), self.zeros(len(spaces.branches), dtype=torch.int64)
        )
        self.log_probs = self.zeros(spaces.continuous_size + len(spaces.branches))
        self.values = self.zeros(streams)
        self.reward = self.zeros(streams)
        self.terminated, self.truncated, self.first, self.valid, self.guided = (
            self.zeros(dtype=torch.bool) for _ in range(5)
        )
        self.waiting = self.zeros(dtype=torch.bool) if spaces.takes_turns else None
        # Where `truncated`, the value of the episode's last observation. An env that spends a step
        # on its reset shows that observation in the row itself, and needs none.
        self.final_values = self.zeros(streams) if spaces.resets_within_step else None
        # Replay needs that observation itself.
        self.final_observations = None
        if spaces.resets_within_step and model.twin_q:
            self.final_observations = [torch.zeros_like(entry) for entry in self.observations]

    def advantages(self, values: Tensor, gammas: Tensor, lam: float) -> Tensor:
        """Each stream's GAE in raw reward, [horizon * slots, streams], for raw `values`."""
        truncated, next_values = self.truncated[1:], values[1:]
        if self.final_values is not None:
            next_values = torch.where(truncated[..., None], self.final_values[1:], next_values)
        steps = Transitions(
            reward=self.reward[1:],
            values=values[:-1],
            next_values=next_values,
            terminated=self.terminated[1:],
            truncated=truncated,
            valid=self.valid[:-1],
            waiting=self.waiting,
        )
        return gae(steps, gammas, lam).flatten(0, 1)

    def continues(self) -> Tensor:
        """Where a step led to an observation to act on in the same episode, [horizon, slots]."""
        return (self.valid & ~self.first)[1:]

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(self.horizon + 1, self.slots, *shape, dtype=dtype, device=self.device)

    @property
    def memory_limit(self) -> int | None:
        """The bytes that its GPU has, if it is on one."""
        on_gpu = self.device.type == "cuda"
        return torch.cuda.get_device_properties(self.device).total_memory if on_gpu else None

    def check_fits(self, what: str, row_bytes: int, keys: Sequence[str] = ()) -> None:
        machine.check_fits(
            what,
            (self.horizon + 1) * self.slots * row_bytes,
            f"Lower {' or '.join([*keys, 'env.num_envs', 'algo.horizon'])}.",
            self.memory_limit,
        )


def acted(tensor: Tensor) -> Tensor:
    """A rollout tensor without its extra row, as [horizon * slots, ...]."""
    return tensor[:-1].flatten(0, 1)
