"""Train with Stable-Baselines3, or sb3-contrib for masks and memory."""

import os
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from benchmarks.runners.job import Job
from benchmarks.work import Work


class InfoMasks(gym.Wrapper[Any, Any, Any, Any]):
    """Offers `info["action_mask"]` through the method that MaskablePPO calls."""

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self.mask = result[-1]["action_mask"]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.mask = result[-1]["action_mask"]
        return result

    def action_masks(self) -> Any:
        return self.mask


class Reporter(BaseCallback):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def _on_training_start(self) -> None:
        self.job.start()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:
            self.job.report(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def make_envs(job: Job) -> VecEnv:
    count = job.work.num_envs or 1
    if job.work.env == "pong":
        envs = make_atari_env(
            "ale_py:ALE/Pong-v5",
            count,
            env_kwargs={"frameskip": 1, "repeat_action_probability": 0.0},
            vec_env_cls=SubprocVecEnv if job.work.options.get("subprocesses") else DummyVecEnv,
        )
        return VecFrameStack(envs, 4)
    if job.work.masked:
        return DummyVecEnv([lambda: InfoMasks(job.make_env())] * count)
    return DummyVecEnv([job.make_env] * count)


def settings(work: Work) -> dict[str, Any]:
    """The algorithm's arguments. As in RL Zoo, "lin_0.2" falls linearly from 0.2 to 0."""
    network: dict[str, Any] = {} if work.pixels else {"net_arch": work.layers}
    if work.memory:
        network["lstm_hidden_size"] = work.memory
    sizes = {"n_steps": work.horizon, "batch_size": work.minibatch, "n_epochs": work.epochs}
    result: dict[str, Any] = {key: size for key, size in sizes.items() if size is not None}
    for key, value in work.options.items():
        if key != "subprocesses":
            falling = isinstance(value, str)
            result[key] = (
                LinearSchedule(float(value.removeprefix("lin_")), 0, 1) if falling else value
            )
    return result | {"policy_kwargs": network, "seed": work.seed, "device": work.device}


def train(job: Job, algorithm: Any) -> Any:
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))
    work, envs = job.work, make_envs(job)
    encoder = "Cnn" if work.pixels else "Mlp"
    if isinstance(envs.observation_space, gym.spaces.Dict):
        encoder = "MultiInput"
    policy = encoder + ("LstmPolicy" if work.memory else "Policy")
    return algorithm(policy, envs, **settings(work)).learn(work.steps, Reporter(job))


def main() -> None:
    job = Job()
    algorithm: Any = {"ppo": PPO, "actor_critic": A2C}[job.work.algo]
    if job.work.masked or job.work.memory:
        from sb3_contrib import MaskablePPO, RecurrentPPO

        algorithm = MaskablePPO if job.work.masked else RecurrentPPO
    train(job, algorithm).save(job.folder / "model.zip")


if __name__ == "__main__":
    main()
