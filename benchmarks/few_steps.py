"""The steps and seconds that SAC needs to solve a task, beside a peer's SAC, on one core."""

import argparse
import statistics
import tempfile
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import torch

import rlctl
from benchmarks.launch import PEERS

EPISODES, FIRST_SEED = 20, 1_000_000


class Task(NamedTuple):
    env: str
    score: float  # the mean return of greedy episodes
    steps: int  # the budget
    every: int  # steps between evaluations, whose time does not count
    updates_per_step: float
    peers_rate: float  # the peer's learning rate; its other settings are its defaults


TASKS = {
    "pendulum": Task("Pendulum-v1", -200, 20_000, 500, 2, 1e-3),
    "fetch": Task("gymnasium_robotics:FetchReachDense-v4", -2, 40_000, 1000, 2, 1e-3),
    "cheetah": Task("HalfCheetah-v5", 0.75 * 11_321, 1_000_000, 25_000, 0.5, 3e-4),
}
Result = tuple[float, float]  # steps and seconds; infinite if it was not solved


def with_rlctl(task: Task, seed: int) -> Result:
    overrides = {"algo": "sac", "algo.updates_per_step": task.updates_per_step, "threads": 1}
    overrides |= {"eval.every": task.every, "eval.episodes": EPISODES, "eval.mode": "greedy"}
    overrides |= {"eval.seed": FIRST_SEED, "stop.score": task.score, "env.workers": 0}
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"steps": task.steps, "seed": seed, "progress": False}
        row = rlctl.train(task.env, path=folder, overrides=overrides, **options).last_row
    if row["eval_return"] < task.score:
        return float("inf"), float("inf")
    return row["step"], row["seconds"] - row["eval_seconds"]


def with_peer(peer: str, task: Task, seed: int) -> Result:
    env, seconds = gymnasium.make(task.env), 0.0
    is_dict = isinstance(env.observation_space, gymnasium.spaces.Dict)
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = import_module(PEERS[peer]).SAC(policy, env, learning_rate=task.peers_rate, seed=seed)
    for step in range(task.every, task.steps + 1, task.every):
        started = perf_counter()
        model.learn(task.every, reset_num_timesteps=False)
        seconds += perf_counter() - started
        if _mean_return(model, gymnasium.make(task.env)) >= task.score:
            return step, seconds
    return float("inf"), float("inf")


def _mean_return(model: Any, env: gymnasium.Env[Any, Any]) -> float:
    total = 0.0
    for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--peers", nargs="*", default=["sb3"], choices=["sb3", "sbx"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[701, 702], metavar="SEED")
    options = parser.parse_args()
    torch.set_num_threads(1)
    task = TASKS[options.task]
    for name in ["rlctl", *options.peers]:
        runs = [
            with_rlctl(task, seed) if name == "rlctl" else with_peer(name, task, seed)
            for seed in options.seeds
        ]
        steps, seconds = (statistics.fmean(column) for column in zip(*runs, strict=True))
        each = ", ".join(f"{run[0]:,.0f}" for run in runs)
        print(f"{name}: {steps:,.0f} steps ({each}) in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
