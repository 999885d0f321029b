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
CONTINUOUS = [
    varied("HalfCheetah-v5", 300_000),
    varied("CheetahRun-v1", 500_000),
    varied("CartpoleSwingupSparse-v1", 1_000_000),
    varied("ReacherHard-v1", 300_000),
    varied("Pendulum-v1", 40_000),
    varied("MountainCarContinuous-v0", 100_000),
]
DISCRETE = [
    varied("simple_spread", 100_000),
    varied("DoorKey-16x16", 500_000),
    varied("MinAtar-breakout", 300_000),
    varied("LunarLander-v3", 300_000),
]


def tasks_for(rule: Rule) -> list[Task]:
    return CONTINUOUS if rule.needs_continuous else CONTINUOUS + DISCRETE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help="only the rules with these switches")
    add_options(parser)
    options = parser.parse_args()
    rules = {rule.key: rule for rule in RULES}
    if unknown := set(options.keys) - set(rules):
        parser.error(f"{unknown.pop()} is not one of {', '.join(rules)}")

    def scores(tasks: list[Task], *overrides: str) -> dict[Task, list[float]]:
        trials = [Trial(task, seed, overrides) for task in tasks for seed in options.seeds]
        by_task: dict[Task, list[float]] = {task: [] for task in tasks}
        for trial, row in finish_all(trials, options).items():
            by_task[trial.task].append(trial.task.normalised(row["eval_return"]))
        return by_task

    default = scores(CONTINUOUS + DISCRETE)
    table = Table("without", "change in score", "most on", "by", box=None)
    for rule in (rules[key] for key in options.keys or rules):
        without = scores(tasks_for(rule), f"{rule.key}={json.dumps(rule.off)}")
        changes = {
            task: [off - on for off, on in zip(each, default[task], strict=True)]
            for task, each in without.items()
        }
        worst = min(changes, key=lambda task: statistics.fmean(changes[task]))
        change = summed_up(list(changes.values()), "+.2f")
        table.add_row(rule.name, change, worst.name, f"{statistics.fmean(changes[worst]):+.2f}")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
