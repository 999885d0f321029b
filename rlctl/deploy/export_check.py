"""Runs an exported file against the model, on made-up inputs, so that no env is needed."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rlctl.deploy.greedy import GreedyPolicy
from rlctl.deploy.scoring import encode_actions
from rlctl.envs.spaces import Array, Leaf
from rlctl.errors import RlctlError
from rlctl.nets.distributions import Distribution
from rlctl.nets.inputs import Image, Vector
from rlctl.nets.model import Model

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
CHECKED_BATCHES = (1, 7, 64)
# How far rounding may move a log-probability, or a real action whose bounds are -1 and 1.
SLACK = 1e-4


def check_export(policy: GreedyPolicy, exported: Run) -> None:
    generator = np.random.default_rng(0)
    for size in CHECKED_BATCHES:
        inputs = plausible_inputs(policy, size, generator)
        for name in _wrong_outputs(policy, inputs, exported(inputs)):
            raise RlctlError(f"The exported {name} differs from the policy's, so no file was kept.")


def _wrong_outputs(
    policy: GreedyPolicy, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Iterator[str]:
    """Rounding may tip a near tie either way, so an action need only be one that it could give."""
    model = policy.model
    distribution, memory = policy.distribution(*map(torch.from_numpy, inputs.values()))
    greedy = distribution.act(None)
    slack = SLACK * greedy.real.abs().clamp(min=1)
    lows, bests, highs = (
        [part.numpy() for part in model.codec.decode(greedy._replace(real=real))]
        for real in (greedy.real - slack, greedy.real, greedy.real + slack)
    )
    for position, leaf in enumerate(model.spaces.actions):
        got, best = outputs[leaf.name("action")], bests[position]
        if (got.shape, got.dtype) != (best.shape, best.dtype):
            agrees = False
        elif leaf.discrete:
            swapped = [got if each is best else each for each in bests]
            agrees = _is_as_likely(model, distribution, swapped, bests)
        else:
            agrees = bool(np.all((lows[position] <= got) & (got <= highs[position])))
        if not agrees:
            yield leaf.name("action")
    if memory is not None:
        got = outputs["next_memory"]
        if got.shape != memory.shape or not np.allclose(got, memory.numpy(), SLACK, SLACK):
            yield "next_memory"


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
    policy: GreedyPolicy, size: int, generator: np.random.Generator
) -> dict[str, Array]:
    model, spaces = policy.model, policy.model.spaces
    inputs = [
        _observations(leaf, reader, size, generator).astype(leaf.dtype).reshape(size, *leaf.shape)
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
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
    """Spread like those of training."""
    shape = (size, leaf.size)
    if not isinstance(reader, Vector | Image):
        return np.asarray(generator.integers(leaf.choices, size=shape) + np.array(leaf.low))
    mean = reader.scale.mean
    noise = generator.normal(0, reader.scale.spread().sqrt().numpy(), shape)
    if isinstance(reader, Image):
        mean = mean[reader.flat(torch.arange(leaf.size))[0].argsort()]  # in the env's own layout
        # Dense noise all looks alike to an encoder, so some rows get a few strong specks.
        density = generator.random((size, 1)) ** 4
        noise *= (generator.random(shape) < density) / np.sqrt(density)
    drawn = (mean.numpy() + noise).clip(leaf.low[0], leaf.high[0])
    return np.asarray(drawn if np.dtype(leaf.dtype).kind == "f" else drawn.round())
