"""Seconds until the mean of the recent training episodes passes a score; medians over seeds."""

import functools
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks import launch, report, zoo
from benchmarks.process import Row, Trace
from benchmarks.runners.job import RECENT_EPISODES
from benchmarks.work import BATCHED_ENVS, Work

COLUMNS = {
    "with start-up": ("wall_seconds", "{:.1f} s"),
    "without": ("seconds", "{:.1f} s"),
    "steps": ("step", "{:,.0f}"),
    "seeds that passed": ("passed", "{}"),
}
RLCTL = {  # overrides and cores
    "rlctl": ([], 1),
    "rlctl workers": (["env.workers=auto"], 2),
    "rlctl envpool": (["env.backend=envpool"], 2),
}


@dataclass(frozen=True)
class Task:
    env: str
    score: float
    steps: int | None  # rlctl's budget, which its schedules follow
    cap: float  # seconds after which a run counts as never passing
    peers: dict[str, Work]
    num_envs: int | None = None  # of a batched env, which has no workers and no EnvPool twin


RLTOOLS_PENDULUM = Work(
    "Pendulum-v1",
    num_envs=4,
    horizon=1024,
    minibatch=256,
    epochs=2,
    steps=1_000_000,
    options={"GAMMA": 0.9, "INITIAL_ACTION_STD": 2.0},
)
RLTOOLS_CHEETAH = Work(
    "HalfCheetah-v5",
    num_envs=16,
    horizon=128,
    minibatch=256,
    epochs=10,
    steps=1_000_000,
    options={"NORMALIZE_OBSERVATIONS": True, "OPTIMIZER_ALPHA": 3e-4},
)
# The usual sizes for rsl_rl, with its default settings. A discount of 0.95 or 0.9 was no faster.
RSL_RL_PENDULUMS = Work(
    f"{BATCHED_ENVS}:Pendulums",
    num_envs=1024,
    horizon=24,
    minibatch=6144,
    epochs=5,
)
TASKS = {
    "cartpole": Task("CartPole-v1", 475, 50_000, 90, {"sb3": zoo.CARTPOLE}),
    "pendulum": Task(
        "Pendulum-v1", -200, 100_000, 120, {"sb3": zoo.PENDULUM, "rltools": RLTOOLS_PENDULUM}
    ),
    "lander": Task("LunarLander-v3", 200, 1_000_000, 600, {"sb3": zoo.LANDER}),
    "cheetah": Task("HalfCheetah-v5", 3000, 1_000_000, 150, {"rltools": RLTOOLS_CHEETAH}),
    "pendulums": Task(RSL_RL_PENDULUMS.env, -200, None, 120, {"rsl_rl": RSL_RL_PENDULUMS}, 1024),
}


def first_pass(task: Task, label: str, seed: int, overrides: Sequence[str]) -> Row | None:
    """The first metrics row of one run that reaches the score."""

    def passed(trace: Trace) -> Row | None:
        scored = (row for row in trace.rows if row["episodes"] >= RECENT_EPISODES)
        return next((row for row in scored if row["episode_return"] >= task.score), None)

    def until(trace: Trace) -> bool:
        return trace.seconds > task.cap or passed(trace) is not None

    if label in task.peers:
        work = replace(task.peers[label], seed=seed, scored=True)
        return passed(launch.run_runner(label, work, launch.new_folder(), until))
    own, cores = RLCTL[label]
    work = Work(task.env, task.num_envs, hidden=None, steps=task.steps, seed=seed, cores=cores)
    return passed(launch.train_rlctl(work, launch.new_folder(), until, *own, *overrides))


def over_seeds(task: Task, label: str, seeds: Sequence[int], overrides: Sequence[str]) -> Row:
    """Medians, in which a run that never passes counts as infinitely long."""
    runs = [first_pass(task, label, seed, overrides) for seed in seeds]
    keys = ("wall_seconds", "seconds", "step")
    row: Row = {
        "passed": f"{sum(run is not None for run in runs)} of {len(runs)}",
        "runs": [run and {key: run[key] for key in keys} for run in runs],
    }
    medians = {k: statistics.median(run[k] if run else math.inf for run in runs) for k in keys}
    if math.isinf(medians["step"]):
        return row | {"note": f"not within {task.cap:g} s or the step budget"}
    return row | medians


def main() -> int:
    parser = report.parser(__doc__, TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="SEED")
    parser.add_argument("--cap", type=float, help="seconds per run, in place of each task's own")
    parser.add_argument("--plain", action="store_true", help="no rlctl with workers or EnvPool")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an override for rlctl"
    )
    options = parser.parse_args()
    rows: list[Row] = []
    for name in options.names:
        task = replace(TASKS[name], cap=options.cap or TASKS[name].cap)
        for label in [*(["rlctl"] if options.plain or task.num_envs else RLCTL), *task.peers]:
            if report.wanted(label, options):
                measure = functools.partial(over_seeds, task, label, options.seeds, options.set)
                result = report.attempt(f"{name}: {label}", measure)
                cells = {"note": result} if isinstance(result, str) else result
                rows.append({"case": name, "contender": label} | cells)
                report.save(rows, options.json)
    report.show(rows, COLUMNS)
    return int(any(row.get("note") == report.FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
