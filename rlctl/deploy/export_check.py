"""Runs an exported file against the model, on made-up inputs, so that no env is needed."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rlctl.deploy.exported import ExportedPolicy
from rlctl.deploy.scoring import encode_actions
from rlctl.envs.spaces import Array, Leaf
from rlctl.errors import RlctlError
from rlctl.nets.distributions import FORBIDDEN, Distribution
from rlctl.nets.inputs import Image, Scaled, Table
from rlctl.nets.model import Model

ExportedFunction = Callable[[Mapping[str, Array]], Mapping[str, Array]]
CHECKED_BATCHES = (1, 7, 64)
# How far rounding may move a log-probability, or a continuous action whose bounds are -1 and 1.
SLACK = 1e-4
SAMPLED_BATCH, STANDARD_ERRORS = 512, 7  # chance alone would not stray so far


def check_export(
    policy: ExportedPolicy, exported: ExportedFunction, *, takes_floats: bool = False
) -> None:
    """Raises unless the exported file's outputs match the policy's on random inputs.

    If the file `takes_floats`, the inputs are first rounded to float32.
    """
    generator = np.random.default_rng(0)
    for size in (*CHECKED_BATCHES, SAMPLED_BATCH) if policy.samples else CHECKED_BATCHES:
        inputs = plausible_inputs(policy, size, generator)
        if takes_floats:
            inputs = {name: x.astype(np.float32).astype(x.dtype) for name, x in inputs.items()}
        if wrong := list(_wrong_outputs(policy, inputs, exported(inputs))):
            raise RlctlError(
                f"The exported {wrong[0]} differs from the policy's, so no file was kept."
            )


def _wrong_outputs(
    policy: ExportedPolicy, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Iterator[str]:
    model = policy.model
    distribution, memory = policy.distribution(*map(torch.from_numpy, inputs.values()))
    noise = policy.noise(len(distribution.mean)) if policy.samples else None
    ours = [part.numpy() for part in model.codec.decode(distribution.act(noise))]
    agrees = _is_sampled_alike if policy.samples else _is_greedy
    for position, leaf in enumerate(model.spaces.actions):
        got, own = outputs[leaf.name("action")], ours[position]
        theirs = [got if each is own else each for each in ours]
        fits = (got.shape, got.dtype) == (own.shape, own.dtype)
        if not (fits and agrees(model, distribution, theirs, ours, position)):
            yield leaf.name("action")
    if memory is not None:
        got = outputs["next_memory"]
        if got.shape != memory.shape or not np.allclose(got, memory.numpy(), SLACK, SLACK):
            yield "next_memory"


def _is_greedy(
    model: Model, distribution: Distribution, theirs: list[Array], ours: list[Array], position: int
) -> bool:
    """Whether their action is the greedy one up to rounding, which may tip a near tie."""
    if model.spaces.actions[position].discrete:
        return _is_as_likely(model, distribution, theirs, ours)
    greedy = distribution.act(None)
    slack = SLACK * greedy.continuous.abs().clamp(min=1)
    low, high = (
        model.codec.decode(greedy._replace(continuous=end))[position].numpy()
        for end in (greedy.continuous - slack, greedy.continuous + slack)
    )
    return bool(np.all((low <= theirs[position]) & (theirs[position] <= high)))


def _is_sampled_alike(
    model: Model, distribution: Distribution, theirs: list[Array], ours: list[Array], _: int
) -> bool:
    """Whether they are legal and, in a large batch, as large and as likely as ours on average."""
    try:
        actions = [encode_actions(model, each) for each in (theirs, ours)]
    except ValueError:  # a choice that does not exist
        return False
    log_probs = [distribution.log_prob_parts(action) for action in actions]
    if not (log_probs[0] > FORBIDDEN / 2).all():
        return False
    figures = [
        torch.cat([*action, each], 1) for action, each in zip(actions, log_probs, strict=True)
    ]
    differences = figures[0] - figures[1]
    if len(differences) < SAMPLED_BATCH:
        return True
    error = differences.std(0) / math.sqrt(len(differences))
    return bool((differences.mean(0).abs() <= STANDARD_ERRORS * error + SLACK).all())


def _is_as_likely(
    model: Model, distribution: Distribution, actions: list[Array], best: list[Array]
) -> bool:
    def log_probs(leaves: list[Array]) -> Tensor:
        return distribution.log_prob_parts(encode_actions(model, leaves))

    try:
        return bool((log_probs(actions) >= log_probs(best) - SLACK).all())
    except ValueError:  # a choice that does not exist
        return False


def plausible_inputs(
    policy: ExportedPolicy, size: int, generator: np.random.Generator
) -> dict[str, Array]:
    model, spaces = policy.model, policy.model.spaces
    inputs = [
        _observations(leaf, reader, size, generator).astype(leaf.dtype).reshape(size, *leaf.shape)
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
        if leaf.role != "critic"
    ]
    if spaces.mask:
        draws = [generator.random((size, choices)) for choices in spaces.branches]
        cuts = [draw.max(1, keepdims=True) * generator.random((size, 1)) for draw in draws]
        inputs.append(np.hstack(draws) >= np.repeat(np.hstack(cuts), spaces.branches, axis=1))
    if model.actor_memory:
        inputs.append(generator.uniform(-1, 1, (size, model.actor_memory)).astype(np.float32))
    return dict(zip(policy.input_names, inputs, strict=True))


def _observations(
    leaf: Leaf, reader: nn.Module, size: int, generator: np.random.Generator
) -> Array:
    """Random values for one entry, with the mean and spread that training saw."""
    shape = (size, leaf.size)
    if not isinstance(reader, Scaled):
        return np.asarray(generator.integers(leaf.choices, size=shape) + np.array(leaf.low))
    mean, sd = reader.scale.mean, reader.scale.sd()
    sd = sd.repeat(len(mean) // len(sd))
    if isinstance(reader, Image):
        order = reader.flat(torch.arange(leaf.size))[0].argsort()  # to the env's own layout
        mean, sd = mean[order], sd[order]
    if isinstance(reader, Table):
        frames, _, columns = reader.frames
        mean, sd = (x.view(frames, 1, columns).expand(reader.frames).flatten() for x in (mean, sd))
    noise = generator.normal(0, sd.numpy(), shape)
    if isinstance(reader, Image):
        # Dense noise all looks alike to an encoder, so some rows get a few strong specks.
        density = generator.random((size, 1)) ** 4
        noise *= (generator.random(shape) < density) / np.sqrt(density)
    drawn = (mean.numpy() + noise).clip(leaf.low[0], leaf.high[0])
    return np.asarray(drawn if np.dtype(leaf.dtype).kind == "f" else drawn.round())
