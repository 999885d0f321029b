"""Rebuilds the model that a checkpoint holds."""

from contextlib import nullcontext
from pathlib import Path

import msgspec
import torch

from rlctl.console import notify
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import running_env_code
from rlctl.nets.model import Model
from rlctl.nets.names import load_arrays
from rlctl.nets.settings import NetworkSettings
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint, restoring
from rlctl.storage.folder import find_checkpoint


def load_model(path: Path, best: bool, trusted: bool) -> tuple[Model, Checkpoint]:
    file, checkpoint = find_checkpoint(path, best, notify)
    with restoring(file):
        network = msgspec.convert(checkpoint.config["network"], NetworkSettings)
        trust.check(checkpoint, network.code, trusted)
        env = msgspec.convert(checkpoint.config["env"], EnvSettings)
        # A user's encoder may read files by relative paths, as an env may.
        surroundings = running_env_code(env) if network.code else nullcontext()
        with surroundings, torch.random.fork_rng([]):  # building draws the caller's numbers
            model = Model(checkpoint.spaces, network, checkpoint.heads)
        load_arrays(model, checkpoint.model)
    if not checkpoint.step:
        notify(f"{file} was saved at step 0, before this run had learnt anything.")
    return model.requires_grad_(False).eval(), checkpoint
