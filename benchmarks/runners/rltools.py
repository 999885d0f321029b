"""Train with RLtools' C++ PPO on the same Python env, with its default ReLU."""

import itertools
import zlib
from typing import Any

import gymnasium as gym
import numpy as np
from rltools import PPO

from benchmarks.runners.job import Job


class UnitActions(gym.Wrapper[Any, Any, Any, Any]):
    """RLtools needs bounds of -1 and 1, and does not clip. Lighter than Gymnasium's wrappers."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.high = env.action_space.high
        self.one = np.ones_like(self.high)
        self.minus_one = -self.one
        self.action_space = gym.spaces.Box(self.minus_one, self.one)

    def step(self, action: Any) -> Any:
        return self.env.step(np.minimum(np.maximum(action, self.minus_one), self.one) * self.high)


def main() -> None:
    job = Job()
    work = job.work
    assert work.num_envs and work.horizon
    seeds = itertools.count(work.seed * 1000)

    def make_env() -> UnitActions:
        env = UnitActions(job.make_env())
        env.reset(seed=next(seeds))  # RLtools' own resets pass no seed
        return env

    settings = {
        "N_ENVIRONMENTS": work.num_envs,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": work.horizon,
        "BATCH_SIZE": work.minibatch,
        "N_EPOCHS": work.epochs,
        "ACTOR_HIDDEN_DIM": work.hidden,
        "CRITIC_HIDDEN_DIM": work.hidden,
        "ACTION_ENTROPY_COEFFICIENT": 0.0,
        "TOTAL_STEP_LIMIT": work.steps,
    } | work.options
    build = f"bench_{zlib.crc32(repr((work.env, settings)).encode())}"  # its cache's key
    module = PPO(make_env, enable_evaluation=False, interface_name=build, **settings)
    state = module.State(work.seed)
    job.start()
    iteration_steps = work.num_envs * work.horizon
    for step in range(iteration_steps, work.steps + iteration_steps, iteration_steps):
        state.step()
        job.report(step)


if __name__ == "__main__":
    main()
