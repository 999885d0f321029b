"""Rebuilds the model that a checkpoint holds."""

from pathlib import Path

import msgspec
import torch

from rlctl.nets.model import Model
from rlctl.nets.settings import NetworkSettings
from rlctl.runs import trust
from rlctl.runs.checkpoint import Checkpoint, restoring
from rlctl.runs.display import notify
from rlctl.runs.folder import find_checkpoint


def load_model(path: Path, best: bool, trusted: bool) -> tuple[Model, Checkpoint]:
    file, checkpoint = find_checkpoint(path, best, notify)
    with restoring(file):
        network = msgspec.convert(checkpoint.config["network"], NetworkSettings)
        trust.check(checkpoint, network.code, trusted)
        with torch.random.fork_rng([]):  # building draws numbers, which are the caller's
            model = Model(checkpoint.spaces, network, checkpoint.heads)
        model.load_arrays(checkpoint.model)
    return model.requires_grad_(False).eval(), checkpoint
