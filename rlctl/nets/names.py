"""The names under which a checkpoint stores a model's tensors.

They are part of the file format. They are spelt out here so that the classes can change freely.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from rlctl.envs.spaces import Array
from rlctl.nets.body import Body
from rlctl.nets.inputs import Scaled
from rlctl.nets.layers import Conv, Dense
from rlctl.nets.model import Model
from rlctl.nets.own_modules import OwnModule

Named = Iterator[tuple[str, Tensor]]


def named_tensors(model: Model) -> dict[str, Tensor]:
    named = {"gammas": model.gammas, "log_sd": model.log_sd}
    for leaf, reader in zip(model.spaces.observations, model.inputs.readers, strict=True):
        if isinstance(reader, Scaled):
            scale, entry = reader.scale, leaf.name("obs")
            named |= {
                f"{entry}/count": scale.count,
                f"{entry}/mean": scale.mean,
                f"{entry}/variance": scale.variance,
                f"{entry}/departures": scale.departures,
                f"{entry}/log_departures": scale.log_departures,
                f"{entry}/shift": scale.shift,
                f"{entry}/factor": scale.factor,
            }
    for codec in model.codec.codecs:
        if not codec.leaf.discrete:
            entry = codec.leaf.name("action")
            named |= {f"{entry}/centre": codec.centre, f"{entry}/radius": codec.radius}
    returns = model.popart
    named |= {
        "returns/seen": returns.seen,
        "returns/mean": returns.mean,
        "returns/variance": returns.variance,
        "returns/sd": returns.sd,
    }
    networks = [
        ("actor", model.actor, model.policy_head),
        ("critic", model.critic, model.value_head),
        ("variance", model.spread, model.spread_head),
    ]
    for network, body, head in networks:
        if body:
            named.update(_body(network, body))
        if head:
            named.update(_layer(f"{network}/head", head))
    if twins := model.twin_q:
        for number, (layers, last) in enumerate(zip(twins.layers, twins.heads, strict=True), 1):
            named.update(_layers(f"critic/q{number}", layers))
            named.update(_layer(f"critic/q{number}/head", last))
    for name, extra in model.extra_heads.items():
        named.update(_layer(f"extra/{name}", extra))
    return named


def acting_tensors(model: Model) -> dict[str, Tensor]:
    """All but the critic's layers, which choosing an action does not need."""
    return {
        key: each for key, each in named_tensors(model).items() if not key.startswith("critic/")
    }


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def misfit(model: Model, arrays: Mapping[str, Array]) -> str | None:
    """The first difference in name or shape between a checkpoint's arrays and the model's."""
    ours = {name: tuple(tensor.shape) for name, tensor in named_tensors(model).items()}
    theirs = {name: array.shape for name, array in arrays.items()}
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return (
                f"{name} is {theirs.get(name, 'absent')} in the checkpoint, and "
                f"{ours.get(name, 'absent')} in the network"
            )
    return None


@torch.no_grad()
def load_arrays(model: Model, arrays: Mapping[str, Array]) -> None:
    if difference := misfit(model, arrays):
        raise ValueError(difference)
    for name, tensor in named_tensors(model).items():
        tensor.copy_(torch.as_tensor(arrays[name]))


def _body(network: str, body: Body) -> Named:
    for reader, encoder in zip(body.encoded.values(), body.encoders, strict=True):
        yield from _layers(f"{network}/{reader.name}", encoder)
    if body.own:
        yield from _layers(f"{network}/body", body.own)
    yield from _layers(network, body.layers)
    if body.lstm:
        yield from _layer(f"{network}/lstm", body.lstm.from_input)
        yield f"{network}/lstm/recurrent_weight", body.lstm.from_hidden


def _layers(prefix: str, module: nn.Module) -> Named:
    if isinstance(module, OwnModule):  # its tensors keep the names that the user gave them
        for name, value in module.module.state_dict(keep_vars=True).items():
            if isinstance(value, Tensor):
                yield f"{prefix}/{name}", value
        return
    layers = [each for each in module.modules() if isinstance(each, Conv | Dense)]
    for number, layer in enumerate(layers, 1):
        yield from _layer(f"{prefix}/layer{number}", layer)


def _layer(prefix: str, layer: Conv | Dense) -> Named:
    yield f"{prefix}/weight", layer.weight
    if layer.bias is not None:
        yield f"{prefix}/bias", layer.bias
