"""Batched envs. The classes follow rsl_rl's convention, so that they serve both it and rlctl.

rlctl loads this as a file (`env=benchmarks/batched_envs.py:Pendulums`), so it imports nothing
beside it.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDict
from torch import Tensor


def cartpoles(num_envs: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    """Gymnasium's own CartPole in NumPy arrays."""
    return gym.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")


class Batched(ABC):
    """Ends each episode at a time limit, and starts the next within the same step."""

    num_actions: int
    max_episode_length: int

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs, self.device = num_envs, device
        self.cfg: dict[str, Any] = {}
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.int64, device=device)

    @abstractmethod
    def observe(self) -> Tensor: ...

    @abstractmethod
    def advance(self, actions: Tensor, ended: Tensor) -> Tensor:
        """Takes one step, restarts the envs that have `ended` with it, and returns the rewards."""

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self.observe()}, [self.num_envs])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Tensor]]:
        lengths = self.episode_length_buf + 1
        ended = lengths >= self.max_episode_length
        self.episode_length_buf = lengths.masked_fill(ended, 0)
        rewards = self.advance(actions, ended)
        return self.get_observations(), rewards, ended, {"time_outs": ended}


class Pendulums(Batched):
    """The dynamics and rewards of Pendulum-v1. An action of 1 is the greatest torque."""

    num_actions = 1
    max_episode_length = 200

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        super().__init__(num_envs, device)
        self.angle, self.speed = self.starts()

    def starts(self) -> tuple[Tensor, Tensor]:
        angle, speed = torch.empty(2, self.num_envs, device=self.device).uniform_(-1, 1)
        return math.pi * angle, speed

    def observe(self) -> Tensor:
        return torch.stack([self.angle.cos(), self.angle.sin(), self.speed], 1)

    def advance(self, actions: Tensor, ended: Tensor) -> Tensor:
        torque = 2 * actions[:, 0].clamp(-1, 1)
        from_upright = (self.angle + math.pi) % math.tau - math.pi
        costs = from_upright.square() + 0.1 * self.speed.square() + 0.001 * torque.square()
        speed = (self.speed + 0.75 * self.angle.sin() + 0.15 * torque).clamp(-8, 8)
        start_angle, start_speed = self.starts()
        self.angle = torch.where(ended, start_angle, self.angle + 0.05 * speed)
        self.speed = torch.where(ended, start_speed, speed)
        return -costs


class Canned(Batched):
    """Costs almost nothing: it shows observations drawn once, and pays the first action."""

    max_episode_length = 100

    def __init__(self, num_envs: int, size: int = 4, actions: int = 2, device: str = "cpu") -> None:
        super().__init__(num_envs, device)
        self.num_actions = actions
        self.observations = torch.randn(num_envs, size, device=device)

    def observe(self) -> Tensor:
        return self.observations

    def advance(self, actions: Tensor, ended: Tensor) -> Tensor:
        return actions[:, 0].clamp(-1, 1)
