"""Shortcuts that the tests share."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rlctl.config.compose import compose
from rlctl.config.overrides import as_values
from rlctl.reports.display import Display
from rlctl.storage.folder import find_checkpoint
from rlctl.training import starting
from rlctl.training.learner import Learner
from rlctl.training.settings import resolve

TESTS = Path(__file__).parent
ROOT = TESTS.parent
RLCTL = [sys.executable, "-m", "rlctl"]


class Notices(Display):
    def __init__(self):
        self.messages = []

    def notice(self, message):
        self.messages.append(message)


def train(*overrides, display=None):
    """Trains in this process, by default with no evaluation, and returns the run folder."""
    folder = tempfile.mkdtemp(dir=Path.cwd())
    config = compose("eval.every=0", "device=cpu", f"checkpoint.path={folder}", *overrides)
    return starting.train(resolve(config), display or Notices(), cores=1).folder.path


def resume(path, *overrides, display=None, trusted=False):
    result = starting.resume(path, as_values(overrides), display or Notices(), 1, trusted)
    return result.folder.path


def make_learner(*overrides):
    learner = Learner(resolve(compose("device=cpu", *overrides)), cores=1)
    learner.begin()
    return learner


def only_policy(run):
    """A learner's or a checkpoint's."""
    (policy,) = run.policies.values()
    return policy


def run_cli(*arguments):
    """Runs the command in a new process, which costs a few seconds."""
    return subprocess.run([*RLCTL, *map(str, arguments)], capture_output=True, text=True)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def metrics(run):
    """The lines of metrics.jsonl, without their wall-clock figures."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def weights(run):
    policies = find_checkpoint(run, False, print)[1].policies
    if len(policies) == 1:
        return policies.popitem()[1].model
    return {(name, key): x for name, each in policies.items() for key, x in each.model.items()}


def same_weights(first, second):
    ours, theirs = weights(first), weights(second)
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
