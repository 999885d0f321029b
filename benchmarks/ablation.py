"""What each rule of the default is worth: the change in score when it alone is turned off."""

import argparse
import json
import statistics

from rich.console import Console
from rich.table import Table

from benchmarks.learning import Trial, add_options, finish_all, summed_up
from benchmarks.tasks import Task, varied
from rlctl.training.rules import RULES, Rule

# Short runs, in which a slower start still shows.
DENSE = [
    varied("HalfCheetah-v5", 300_000),
    varied("CheetahRun-v1", 300_000),
    varied("Pendulum-v1", 100_000),
]
SPARSE = [
    varied("CartpoleSwingupSparse-v1", 500_000),
    varied("ReacherHard-v1", 300_000),
    varied("MountainCarContinuous-v0", 100_000),
]
LANDER, DOOR = varied("LunarLander-v3", 300_000), varied("DoorKey-16x16", 500_000)
WIDE = [DOOR, varied("MinAtar-breakout", 300_000)]
HUMANOID = varied("Humanoid-v5", 400_000)
CONTINUOUS = DENSE + SPARSE
ALL = [*CONTINUOUS, LANDER, *WIDE]
# The tasks in which a rule is measured, where it does not act in all of the above.
ACTS_IN = {
    "algo.clip_outliers": [LANDER],  # whose rewards vary the most
    "network.spread_units": [*CONTINUOUS, LANDER],
    "algo.lr_width": [*WIDE, HUMANOID],
    "algo.gamma": CONTINUOUS,
    "algo.novelty": [*SPARSE, DOOR],
    "algo.goal_pull": SPARSE,
    "algo.max_gradient_norm": [varied("LunarLanderContinuous-v3", 1_000_000)],
    "algo.min_sd": [
        varied(name, 1_000_000)
        for name in ("CartpoleSwingup-v1", "FingerSpin-v1", "LunarLanderContinuous-v3")
    ],
    "algo.max_sd": [*CONTINUOUS, HUMANOID],
    "algo.weight_decay": [HUMANOID],
    "env.num_envs": [task for task in [*CONTINUOUS, LANDER] if task.steps > 128_000],
}
MORE_ENVS = Rule("more envs", "env.num_envs", 16)


def tasks_for(rule: Rule) -> list[Task]:
    return ACTS_IN.get(rule.key, CONTINUOUS if rule.needs_continuous else ALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help="only the rules with these switches")
    add_options(parser)
    options = parser.parse_args()
    rules = {rule.key: rule for rule in (*RULES, MORE_ENVS)}
    if unknown := set(options.keys) - set(rules):
        parser.error(f"{unknown.pop()} is not one of {', '.join(rules)}")

    def scores(tasks: list[Task], *overrides: str) -> dict[Task, list[float]]:
        trials = [Trial(task, seed, overrides) for task in tasks for seed in options.seeds]
        by_task: dict[Task, list[float]] = {task: [] for task in tasks}
        for trial, row in finish_all(trials, options).items():
            by_task[trial.task].append(trial.task.normalised(row["eval_return"]))
        return by_task

    table = Table("without", "tasks", "change in score", "most on", "by", box=None)
    for rule in (rules[key] for key in options.keys or rules):
        tasks = tasks_for(rule)
        default, without = scores(tasks), scores(tasks, f"{rule.key}={json.dumps(rule.off)}")
        changes = {
            task: [off - on for off, on in zip(each, default[task], strict=True)]
            for task, each in without.items()
        }
        worst = min(changes, key=lambda task: statistics.fmean(changes[task]))
        change = summed_up(list(changes.values()), "+.2f")
        most = f"{statistics.fmean(changes[worst]):+.2f}"
        table.add_row(rule.name, str(len(tasks)), change, worst.name, most)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
