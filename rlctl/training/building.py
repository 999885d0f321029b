"""Builds a run's model, new or from saved weights, and refuses one that cannot be trained."""

import torch

from rlctl import imports, machine
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.layers import SMALLER, initialise
from rlctl.nets.model import Model
from rlctl.nets.names import load_arrays, misfit
from rlctl.nets.settings import Heads
from rlctl.storage.checkpoint import Checkpoint
from rlctl.training.settings import Settings

# A weight, its rate, two gradients, the optimiser's averages and step, and copies for saving.
BYTES_PER_TRAINED_WEIGHT = 4 * 12


def build_model(
    settings: Settings, spaces: Spaces, heads: Heads, saved: Checkpoint | None
) -> Model:
    torch.set_num_threads(1)  # the starting weights must not depend on the cores
    for encoder in settings.network.code:  # an import may draw numbers, and happens only once
        torch.manual_seed(settings.seed)
        imports.load(encoder)
    torch.manual_seed(settings.seed)
    model = Model(spaces, settings.network, heads)
    learning = [parameter for group in model.networks().values() for parameter in group]
    if len(set(learning)) < len(learning):
        raise UsageError(
            "The encoder's function gave the same weights twice, and each network needs its own. "
            "Make a new module on each call, or freeze the part that they share."
        )
    count = sum(parameter.numel() for parameter in learning)
    machine.check_fits(
        f"Training a network of {count:,} weights", count * BYTES_PER_TRAINED_WEIGHT, SMALLER
    )
    if saved is None:
        initialise(model)
    elif difference := misfit(model, saved.model):
        raise UsageError(
            f"The checkpoint's network is not this run's: {difference}. Use its network, algo and "
            "env.streams settings."
        )
    else:
        load_arrays(model, saved.model)
    return model
