"""How rlctl's lead holds as one thing at a time changes, on envs that cost almost nothing."""

import sys
from dataclasses import replace
from typing import Any

from benchmarks import compare
from benchmarks.compare import Case
from benchmarks.measure import rlctl, runner
from benchmarks.work import BATCHED_ENVS, Work

ENVS = "benchmarks/envs.py"
BASE = Work(f"{ENVS}:Vector", num_envs=16, horizon=64, minibatch=256, epochs=4)
CONTINUOUS = {"continuous": True}
ALGORITHMS = {
    "ppo": BASE,
    "actor-critic": replace(BASE, algo="actor_critic", horizon=5, minibatch=None, epochs=None),
    "ppo-cma": replace(BASE, algo="ppo_cma", env_kwargs=CONTINUOUS),
}


def case(work: Work) -> Case:
    """Where Stable-Baselines3 lacks a feature, the bare env runs in its place."""
    overrides = ["env.streams.bonus.weight=1"] * work.env.endswith("Streams")
    contenders = {
        "rlctl": rlctl(work, *overrides),
        "rlctl eager": rlctl(work, *overrides, "engine=eager"),
    }
    only_ppo = work.memory or work.masked
    has_algorithm = work.algo == "ppo" or (work.algo == "actor_critic" and not only_ppo)
    if has_algorithm and not work.env.endswith(("Streams", "Crowd")):
        return Case(contenders | {"sb3": runner("sb3", work)}, {"rlctl eager": 1, "sb3": 2})
    return Case(contenders | {"env alone": runner("bare", work)}, {"rlctl eager": 1})


def variations(base: Work) -> dict[str, Work]:
    changes: dict[str, dict[str, Any]] = {
        "base": {},
        "units-256": {"hidden": 256},
        "units-1024": {"hidden": 1024},
        "envs-1": {"num_envs": 1, "horizon": base.rollout},
        "envs-1024": {"num_envs": 1024, "horizon": 8},
        "observation-4000": {"env_kwargs": base.env_kwargs | {"size": 4000}},
        "dict": {"env": f"{ENVS}:Entries"},
        "camera": {"env": f"{ENVS}:Camera", "pixels": True},
        "agents": {"env": f"{ENVS}:Crowd", "num_envs": 2},
        "streams": {"env": f"{ENVS}:Streams"},
    }
    if base.algo != "ppo_cma":
        changes |= {
            "continuous": {"env_kwargs": CONTINUOUS},
            "lstm": {"memory": 64},
            "masks": {"env": f"{ENVS}:Masked", "masked": True},
        }
    return {name: replace(base, **change) for name, change in changes.items()}


def with_slots(slots: int) -> Case:
    """A batched env at a fixed number of minibatches. A steady rate means time linear in slots."""
    work = Work(f"{BATCHED_ENVS}:Canned", slots, horizon=24, minibatch=6 * slots, epochs=5)
    return Case({"rlctl": rlctl(work), "rsl_rl": runner("rsl_rl", work)})


CASES = {
    f"{algorithm}/{name}": case(work)
    for algorithm, base in ALGORITHMS.items()
    for name, work in variations(base).items()
} | {f"slots/{slots}": with_slots(slots) for slots in (1024, 4096, 16384)}

if __name__ == "__main__":
    sys.exit(compare.run(CASES, compare.parser(__doc__, CASES, seconds=1.5).parse_args()))
