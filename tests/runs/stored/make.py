"""Remakes the stored checkpoints and their actions: python -m tests.runs.stored.make

Run it for a new algorithm, naming that one. If the test fails on files that were here before,
users' checkpoints would fail too: teach `checkpoint.read` to upgrade them instead.
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import rlctl
from rlctl.config import presets
from rlctl.runs import checkpoint
from tests.training.tiny import SMALL, newest, stopped

HERE = Path(__file__).parent
CASES = {
    "ppo": ("env=Pendulum-v1", "network.memory=2"),
    "ppo_cma": ("env=Pendulum-v1", "algo.history=2"),
    "actor_critic": ("env=CartPole-v1", "algo.lr=1e-3"),
}


def act(file, observations):
    """The greedy actions along one sequence of observations, and the values along it."""
    policy = rlctl.load(file)
    played = {"values": [], "actions": []}
    for observation in np.array(observations, np.float32):
        played["values"].append(float(policy.value(observation)))
        played["actions"].append(np.asarray(policy.act(observation)).tolist())
    return played


def make(algo):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        saved = newest(stopped(*SMALL, f"algo={algo}", "algo.lr=0.02", *CASES[algo]))
    saved.config["checkpoint"]["path"] = None
    file = HERE / f"{algo}.ckpt"
    checkpoint.write(file, replace(saved, signature=""))
    shape = saved.spaces.observations[0].shape
    observations = np.random.default_rng(0).normal(0, 0.5, (8, *shape)).round(2).tolist()
    record = {"observations": observations} | act(file, observations)
    file.with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or presets.options("algo", [presets.CONF]):
        make(name)
