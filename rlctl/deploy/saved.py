"""Rebuilds the models that a checkpoint holds."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch

from rlctl.console import notify
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.surroundings import running_env_code
from rlctl.nets.model import Model
from rlctl.nets.names import load_arrays
from rlctl.nets.settings import NetworkSettings
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint, own_or_only, restoring
from rlctl.storage.folder import find_checkpoint


class SavedRun(NamedTuple):
    models: dict[str, Model]  # by policy
    checkpoint: Checkpoint

    @property
    def needs_state(self) -> bool:
        """Whether its critics see the env's `state()`."""
        return any(model.spaces.has_state for model in self.models.values())

    def models_for(self, found: Sequence[Spaces], whose: str) -> dict[str, Model]:
        """The model for each of an env's policies. Refuses an env that they cannot play."""
        seen = [spaces if self.needs_state else spaces.without_state() for spaces in found]
        fitted = self.checkpoint.fitted_to(seen, whose)
        return {name: own_or_only(self.models, name) for name in fitted}


def load_run(path: Path, best: bool, trusted: bool) -> SavedRun:
    file, checkpoint = find_checkpoint(path, best, notify)
    models = {}
    with restoring(file):
        network = msgspec.convert(checkpoint.config["network"], NetworkSettings)
        trust.check(checkpoint, network.code, trusted)
        env = msgspec.convert(checkpoint.config["env"], EnvSettings)
        for name, saved in checkpoint.policies.items():
            # A user's encoder may read files by relative paths, as an env may.
            surroundings = running_env_code(env) if network.code else nullcontext()
            with surroundings, torch.random.fork_rng([]):  # building draws the caller's numbers
                model = Model(saved.spaces, network, saved.heads)
            load_arrays(model, saved.model)
            models[name] = model.requires_grad_(False).eval()
    if not checkpoint.step:
        notify(f"{file} was saved at step 0, before this run had learnt anything.")
    return SavedRun(models, checkpoint)


def load_model(
    path: Path, best: bool, trusted: bool, policy: str | None = None
) -> tuple[Model, Checkpoint]:
    models, checkpoint = load_run(path, best, trusted)
    return models[checkpoint.policy_name(policy)], checkpoint
