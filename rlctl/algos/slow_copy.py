"""A copy of a model whose weights trail the model's own."""

from collections.abc import Iterable
from copy import deepcopy

import torch
from torch import Tensor, nn

from rlctl.nets.model import Model
from rlctl.nets.names import named_tensors


class SlowCopy:
    """It uses the model's own observation normalisers, and whichever other parts are `shared`."""

    def __init__(self, model: Model, name: str, shared: Iterable[nn.Module | None]) -> None:
        parts = {id(part): part for part in (*model.inputs.modules(), *shared)}
        self.model, self.name = deepcopy(model, parts).eval(), name
        self.latest = named_tensors(model)
        copies = named_tensors(self.model).items()
        self.averages = {key: each.detach() for key, each in copies if each is not self.latest[key]}

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Moves each weight this share of the way to the model's."""
        for key, average in self.averages.items():
            latest = self.latest[key]
            average.copy_(average.lerp(latest, rate) if average.is_floating_point() else latest)

    def tensors(self) -> dict[str, Tensor]:
        return {f"{self.name}/{key}": average for key, average in self.averages.items()}
