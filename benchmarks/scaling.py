"""How rlctl's lead holds as one thing at a time changes, on envs that cost almost nothing."""

import sys
from dataclasses import replace
from typing import Any

from benchmarks import compare
from benchmarks.compare import Case
from benchmarks.measure import rlctl, runner
from benchmarks.work import Work

ENVS = "benchmarks/envs.py"
BASE = Work(f"{ENVS}:Vector", num_envs=16, horizon=64, minibatch=256, epochs=4)


def vary(*overrides: str, sb3: bool = True, **changes: Any) -> Case:
    """The base work with changes. Without `sb3`, which lacks some features, the bare env runs."""
    work = replace(BASE, **changes)
    contenders = {
        "rlctl": rlctl(work, *overrides),
        "rlctl eager": rlctl(work, *overrides, "engine=eager"),
    }
    contenders |= {"sb3": runner("sb3", work)} if sb3 else {"env alone": runner("bare", work)}
    return Case(contenders, {"rlctl eager": 1, "sb3": 2})


CONTINUOUS = {"continuous": True}
CASES = {
    "base": vary(),
    "units-256": vary(hidden=256),
    "units-1024": vary(hidden=1024),
    "envs-1": vary(num_envs=1, horizon=1024),
    "envs-1024": vary(num_envs=1024, horizon=8),
    "observation-4000": vary(env_kwargs={"size": 4000}),
    "continuous": vary(env_kwargs=CONTINUOUS),
    "lstm": vary(memory=64),
    "masks": vary(env=f"{ENVS}:Masked", masked=True),
    "dict": vary(env=f"{ENVS}:Entries"),
    "camera": vary(env=f"{ENVS}:Camera", pixels=True),
    "agents": vary(env=f"{ENVS}:Crowd", num_envs=2, sb3=False),
    "streams": vary("env.streams.bonus.weight=1", env=f"{ENVS}:Streams", sb3=False),
    "actor-critic": vary(algo="actor_critic", horizon=5, minibatch=None, epochs=None),
    "ppo-cma": vary(algo="ppo_cma", env_kwargs=CONTINUOUS, minibatch=None, epochs=None, sb3=False),
}

if __name__ == "__main__":
    sys.exit(compare.run(CASES, compare.parser(__doc__, CASES, seconds=2).parse_args()))
