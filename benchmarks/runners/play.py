"""Use a trained policy, rlctl's or Stable-Baselines3's: single actions, or whole evaluations."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import WARM_UP_ITERATIONS
from benchmarks.runners.job import Job

ACTIONS_PER_ROUND = 1000
EPISODES_PER_ROUND = 100

Act = Callable[[Any], Any]
Evaluate = Callable[[int], int]  # episodes to env steps


def load_rlctl(job: Job, path: Path) -> tuple[Act, Evaluate]:
    import rlctl

    def evaluate(episodes: int) -> int:
        return int(sum(rlctl.evaluate(path, episodes=episodes).lengths))

    return rlctl.load(path).act, evaluate


def load_sb3(job: Job, path: Path) -> tuple[Act, Evaluate]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    from benchmarks.runners.sb3 import make_envs

    model, envs = PPO.load(path / "model.zip", device="cpu"), make_envs(job)

    def evaluate(episodes: int) -> int:
        result: Any = evaluate_policy(
            model, envs, episodes, return_episode_rewards=True, warn=False
        )
        return int(sum(result[1]))

    return lambda observation: model.predict(observation, deterministic=True), evaluate


def main() -> None:
    job = Job()
    options = job.work.options
    load = {"rlctl": load_rlctl, "sb3": load_sb3}[options["library"]]
    act, evaluate = load(job, Path(options["path"]))
    observation, _ = job.make_env().reset(seed=0)
    step = 0
    for iteration in itertools.count():
        if options["use"] == "evaluate":
            step += evaluate(1 if iteration < WARM_UP_ITERATIONS else EPISODES_PER_ROUND)
        else:
            for _ in range(ACTIONS_PER_ROUND):
                act(observation)
            step += ACTIONS_PER_ROUND
        job.report(step)


if __name__ == "__main__":
    main()
