"""Builds a run's models, new or from saved weights, and refuses one that cannot be trained."""

from typing import NamedTuple

import torch
from msgspec.structs import replace

from rlctl import imports, machine
from rlctl.algos.registry import find_algorithm
from rlctl.algos.settings import AlgoSettings
from rlctl.envs.check.findings import Findings
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.layers import SMALLER, initialise
from rlctl.nets.model import Model
from rlctl.nets.names import load_arrays, misfit
from rlctl.nets.settings import Heads
from rlctl.storage.checkpoint import Checkpoint, Resolved, SavedPolicy
from rlctl.training import auto
from rlctl.training.roles import network_for
from rlctl.training.settings import Settings

# A weight, its rate, two gradients, the optimiser's averages and step, and copies for saving.
BYTES_PER_TRAINED_WEIGHT = 4 * 12


class Built(NamedTuple):
    model: Model
    algo: AlgoSettings  # with numbers in place of `auto`
    resolved: Resolved  # those numbers, where they are this policy's own
    slots: int
    is_new: bool

    @property
    def rows(self) -> int:
        """The transitions in a gradient step, where the algorithm has minibatches."""
        minibatch = int(getattr(self.algo, "minibatch", 0) or 0)
        return min(minibatch, int(self.algo.horizon) * self.slots)


def build_policies(
    settings: Settings,
    for_run: Resolved,
    findings: Findings,
    weights: Checkpoint | None,
    resumes: bool,
) -> list[Built]:
    """Builds each policy's model, and resolves its `auto` settings beside those `for_run`."""
    in_effect, built = settings.with_numbers(for_run), []
    trained = weights.fitted_to(findings.policies, "the checkpoint") if weights else {}
    same_network = bool(weights and weights.config["network"] == settings.as_data()["network"])
    for position, spaces in enumerate(findings.policies):
        saved, stored = trained.get(spaces.policy), {}
        if weights and saved and resumes:
            stored = auto.still_valid(saved, weights, settings.algo)
        elif saved:
            stored = auto.from_weights(saved)
        resolved = auto.resolve_for_policy(in_effect, findings, spaces, stored)
        algo = in_effect.with_numbers(resolved).algo_settings()
        own = replace(in_effect, network=network_for(spaces, findings, settings.network))
        plain = auto.plain_heads(own, spaces, saved, same_network)
        heads = find_algorithm(settings.algo_name).heads(algo, spaces, own.network, plain)
        model = _build_model(settings, settings.seed + (position << 16), spaces, heads, saved)
        slots = in_effect.env.count * spaces.agents
        built.append(Built(model, algo, resolved, slots, is_new=saved is None))
    return built


def _build_model(
    settings: Settings, seed: int, spaces: Spaces, heads: Heads, saved: SavedPolicy | None
) -> Model:
    torch.set_num_threads(1)  # the starting weights must not depend on the cores
    for encoder in settings.network.code:  # an import may draw numbers, and happens only once
        torch.manual_seed(seed)
        imports.load(encoder)
    torch.manual_seed(seed)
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
