"""What the default settings score, over several seeds. Run it again to resume it."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import yaml
from rich.console import Console
from rich.table import Table

from rlctl.reports.display import number

RLCTL = [sys.executable, "-m", "rlctl"]


class Task(NamedTuple):
    env: str
    steps: int
    target: float
    episodes: int = 100
    memory: int = 0


class Suite(NamedTuple):
    algo: str
    tasks: list[Task]  # the slowest first, so that the cores finish together


SUITES = {
    "ppo": Suite(
        "ppo",
        [
            Task("BipedalWalker-v3", 2_000_000, 290),
            Task("Walker2d-v5", 1_000_000, 4500, episodes=20),
            Task("Hopper-v5", 1_000_000, 3200, episodes=20),
            Task("HalfCheetah-v5", 1_000_000, 7000, episodes=20),
            Task("LunarLander-v3", 1_000_000, 275),
            Task("MountainCar-v0", 500_000, -105),
            Task("Acrobot-v1", 200_000, -80),
            Task("Pendulum-v1", 100_000, -175),
            Task("MountainCarContinuous-v0", 100_000, 90),
            Task("CartPole-v1", 50_000, 495),
        ],
    ),
    "humanoid": Suite("ppo", [Task("Humanoid-v5", 1_000_000, 1500, episodes=20)]),
    "ppo_cma": Suite(
        "ppo_cma",
        [
            Task("Hopper-v5", 1_000_000, 2000, episodes=20),
            Task("HalfCheetah-v5", 1_000_000, 3000, episodes=20),
            Task("Pendulum-v1", 300_000, -200),
            Task("MountainCarContinuous-v0", 300_000, 90),
        ],
    ),
    "actor_critic": Suite(
        "actor_critic",
        [
            Task("LunarLander-v3", 1_000_000, 200),
            Task("Acrobot-v1", 500_000, -90),
            Task("CartPole-v1", 300_000, 475),
        ],
    ),
    "features": Suite(
        "ppo",
        [
            Task("mpe2.simple_spread_v4:parallel_env", 500_000, -20),
            Task("minigrid:MiniGrid-DoorKey-5x5-v0", 200_000, 0.9),
            Task("popgym:popgym-RepeatPreviousEasy-v0", 300_000, 0.8, memory=64),
            Task("Taxi-v4", 200_000, 7),
            Task("Blackjack-v1", 300_000, -0.08, episodes=20_000),
        ],
    ),
}


def sweep(suite: Suite, folder: Path, seeds: list[int]) -> None:
    """One sweep for all tasks. Each gets a preset that holds its budget, and no tuning."""
    runs, presets = folder / "runs", folder / "conf" / "env"
    if runs.exists():
        subprocess.run([*RLCTL, "resume", str(runs)], check=True)
        return
    presets.mkdir(parents=True, exist_ok=True)
    for index, task in enumerate(suite.tasks):
        preset = {
            "steps": task.steps,
            "env": {"id": task.env},
            "network": {"memory": task.memory},
            "eval": {"every": task.steps, "episodes": task.episodes},
        }
        (presets / f"task{index}.yaml").write_text(f"# @package _global_\n{yaml.dump(preset)}")
    overrides = [
        f"algo={suite.algo}",
        "env=" + ",".join(f"task{index}" for index in range(len(suite.tasks))),
        "seed=" + ",".join(map(str, seeds)),
        f"checkpoint.path={runs}",
        "hydra/launcher=joblib",
    ]
    subprocess.run([*RLCTL, "train", "-m", "-cd", str(presets.parent), *overrides], check=True)


def compare(suite: Suite, folder: Path) -> Table:
    """The final scores beside their targets. The curves go to curves.png."""
    command = [
        *RLCTL,
        "report",
        str(folder / "runs"),
        "--json",
        "--plot",
        str(folder / "curves.png"),
    ]
    groups = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    table = Table("env", "steps", "mean", "95% interval", "seeds", "target", box=None)
    for index, task in enumerate(suite.tasks):
        names = (task.env, f"task{index}")
        (group,) = (each for each in groups if each["overrides"].get("env", task.env) in names)
        table.add_row(
            task.env,
            f"{task.steps:,}",
            number(group["mean_return"]),
            " to ".join(map(number, group["ci95"] or ())),
            ", ".join(map(number, group["returns"])),
            f"{task.target:g}" + " (missed)" * (group["mean_return"] < task.target),
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="ppo", choices=SUITES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[301, 302, 303])
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    suite, folder = SUITES[options.suite], options.folder / options.suite
    sweep(suite, folder, options.seeds)
    Console(width=120).print(compare(suite, folder))


if __name__ == "__main__":
    main()
