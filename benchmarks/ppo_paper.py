"""Whether `experiment=ppo_paper` learns as Stable-Baselines3's PPO does at its default settings."""

import argparse
import statistics

from rich.console import Console
from rich.table import Table

from benchmarks import launch
from benchmarks.process import Trace
from benchmarks.work import Work
from rlctl.reports.display import number

ROLLOUT = 2048
ITERATIONS = {"CartPole-v1": 10, "Acrobot-v1": 15, "LunarLander-v3": 30, "Hopper-v5": 30}


def score(library: str, env: str, seed: int) -> float:
    """The mean return of the last 30 training episodes, once the env's iterations are done."""
    iterations = ITERATIONS[env]
    work = Work(env, steps=ROLLOUT * (iterations + 1), seed=seed, cores=None, scored=True)

    def is_done(trace: Trace) -> bool:
        return len(trace.rows) >= iterations

    if library == "sb3":
        trace = launch.run_runner("sb3", work, launch.new_folder(), is_done)
    else:
        trace = launch.train_rlctl(work, launch.new_folder(), is_done, "experiment=ppo_paper")
    return float(trace.rows[iterations - 1]["episode_return"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[701, 702, 703], metavar="SEED")
    seeds = parser.parse_args().seeds
    table = Table("env", "steps", "library", "mean", "each seed", box=None)
    for env, iterations in ITERATIONS.items():
        for library in ("rlctl", "sb3"):
            scores = [score(library, env, seed) for seed in seeds]
            mean, each = number(statistics.fmean(scores)), ", ".join(map(number, scores))
            table.add_row(env, f"{ROLLOUT * iterations:,}", library, mean, each)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
