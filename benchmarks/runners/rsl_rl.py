"""Train with rsl_rl's PPO, on one of the envs of batched_envs.py."""

import os
from collections import deque
from typing import Any

import torch
from rsl_rl.runners import OnPolicyRunner

from benchmarks.runners.job import RECENT_EPISODES, Job
from benchmarks.work import Work


class Scored:
    """Lists the returns of an env's whole episodes. A staggered first episode is not whole."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.totals, self.lengths = torch.zeros(2, env.num_envs)
        self.returns: list[float] = []
        self.env_step, env.step = env.step, self.step

    def step(self, actions: torch.Tensor) -> Any:
        _, rewards, ended, _ = result = self.env_step(actions)
        totals, lengths = self.totals + rewards, self.lengths + 1
        self.returns += totals[lengths == self.env.max_episode_length].tolist()
        self.totals, self.lengths = totals * ~ended, lengths * ~ended
        return result


def settings(work: Work) -> dict[str, Any]:
    """The runner's configuration. `work.options` are arguments of its PPO."""
    network = {
        "class_name": "MLPModel",
        "hidden_dims": work.layers,
        "activation": "tanh",
        "obs_normalization": work.scored,
    }
    algorithm = {
        "class_name": "PPO",
        "num_learning_epochs": work.epochs,
        "num_mini_batches": work.minibatches,
    }
    return {
        "num_steps_per_env": work.horizon,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
        "algorithm": algorithm | work.options,
    }


def main() -> None:
    job = Job()
    work = job.work
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))
    torch.manual_seed(work.seed)
    env = job.make_env(num_envs=work.num_envs)
    scored = Scored(env) if work.scored else None

    def report(_runner: Any, iteration: int, *_figures: Any) -> None:
        if scored:  # as in rlctl, the window holds at least this iteration's episodes
            job.returns = deque(job.returns, max(RECENT_EPISODES, len(scored.returns)))
            job.returns.extend(scored.returns)
            scored.returns.clear()
        job.report((iteration + 1) * work.rollout)

    runner = OnPolicyRunner(env, settings(work), device=work.device)
    runner.iteration_callbacks.append(report)
    job.start()
    runner.learn(work.steps // work.rollout, init_at_random_ep_len=True)


if __name__ == "__main__":
    main()
