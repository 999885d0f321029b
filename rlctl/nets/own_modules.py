"""Builds and runs a user's torch module, as an entry's encoder or as the whole body."""

import inspect
from typing import Any, Self

import torch
from torch import Tensor, nn

from rlctl import imports
from rlctl.errors import UsageError


class OwnModule(nn.Module):
    """Runs the module as given: on contiguous inputs, and in its own modes while it trains."""

    def __init__(self, reference: str, shape: tuple[int, ...], same_padding: bool) -> None:
        """`reference` names a function or class that takes one input's `shape`."""
        super().__init__()
        make = imports.load(reference)
        module = make(shape, same_padding) if _takes_padding(make) else make(shape)
        if not isinstance(module, nn.Module):
            raise UsageError(f"{reference} must return a torch module, not {module!r}.")
        self.module = module
        self.given_modes = [(part, part.training) for part in module.modules()]
        with torch.no_grad():
            encoded = self.eval()(torch.zeros(2, *shape))
        if not isinstance(encoded, Tensor) or encoded.ndim != 2 or len(encoded) != 2:
            found = list(encoded.shape) if isinstance(encoded, Tensor) else type(encoded).__name__
            raise UsageError(
                f"An encoder must give [batch, features]. For a batch of 2, it gave {found}."
            )
        self.width = encoded.shape[1]

    def train(self, mode: bool = True) -> Self:
        """A part that came in evaluation mode, such as a frozen backbone, stays in it."""
        self.training = mode
        for part, given in self.given_modes:
            part.training = mode and given
        return self

    def forward(self, x: Tensor) -> Tensor:
        encoded: Tensor = self.module(x.contiguous())
        return encoded


def _takes_padding(make: Any) -> bool:
    """Whether its second parameter is required or is named `same_padding`."""
    signature = inspect.signature(make)
    try:
        signature.bind("shape")
    except TypeError:
        return True
    return list(signature.parameters)[1:2] == ["same_padding"]
