"""Runs of a few iterations, and ways to break into them."""

import signal
from pathlib import Path

import msgspec
import numpy as np
import pytest

from rlctl.errors import Stopped
from rlctl.schema import flattened
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder, find_checkpoint
from tests.support import TESTS, Notices, metrics, train

ENVS = TESTS / "training" / "envs.py"
SMALL = ("env.num_envs=2", "algo.horizon=8", "network.hidden=[8]", "steps=96")
WALK = (*SMALL, f"env={ENVS}:Walk", "engine=eager")  # six iterations of 16 steps, less filler


class After(Notices):
    """Calls `action` when that iteration is logged."""

    def __init__(self, iteration, action):
        super().__init__()
        self.iteration, self.action = iteration, action

    def start(self, summary, steps, measure):
        self.run = Path(summary["folder"])

    def update(self, row):
        if row["iteration"] == self.iteration:
            self.action()


def stopped(*overrides, after=3):
    """A run that Ctrl-C has stopped."""
    display = After(after, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped):
        train(*overrides, display=display)
    return display.run


def newest(run):
    return find_checkpoint(run, False, print)[1]


def saved_steps(run):
    return sorted(RunFolder(run).steps())


def contents(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


def damage(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def differences(first, second):
    """The parts of two runs' final states and metrics that are not equal bit for bit."""

    def state(run):
        saved = newest(run)
        models = {name: policy.model for name, policy in saved.policies.items()}
        parts = {"models": models, "training": msgspec.structs.asdict(saved.training)}
        return {
            key: msgspec.msgpack.encode(value, enc_hook=np.ndarray.tobytes)
            for key, value in flattened(parts | {"metrics": metrics(run)}).items()
            if "second" not in key
        }

    ours, theirs = state(first), state(second)
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]


def rewrite(file, **changes):
    """Changes a checkpoint as only its author could: with a valid checksum."""
    checkpoint.write(file, msgspec.structs.replace(checkpoint.read(file), **changes))
