"""Adam and RMSProp on one flat tensor, so that a step is a few operations for any network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

ALIGNMENT = 16  # floats in a cache line


class Optimiser(ABC):
    """Moves `parameters` into `weights`, and makes each a view of it."""

    state: dict[str, Tensor]

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float | None) -> None:
        self.parameters, self.max_norm = parameters, max_norm
        sizes = (-(-parameter.numel() // ALIGNMENT) * ALIGNMENT for parameter in parameters)
        *starts, total = accumulate(sizes, initial=0)
        self.weights, self.gradient = (parameters[0].detach().new_zeros(total) for _ in range(2))
        self.gradients = []
        for parameter, start in zip(parameters, starts, strict=True):
            place = (parameter.shape, parameter.stride(), start)
            parameter.data = self.weights.as_strided(*place).copy_(parameter.detach())
            self.gradients.append(self.gradient.as_strided(*place))

    def step(self, gradients: Sequence[Tensor], lr: Tensor) -> None:
        for place, gradient in zip(self.gradients, gradients, strict=True):
            place.copy_(gradient)
        if self.max_norm:
            norm = (self.gradient * self.gradient).sum().sqrt()
            self.gradient.mul_((self.max_norm / (norm + 1e-6)).clamp(max=1))
        self.descend(lr)

    @abstractmethod
    def descend(self, lr: Tensor) -> None: ...


class Adam(Optimiser):
    """Kingma and Ba (2015)."""

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float | None) -> None:
        super().__init__(parameters, max_norm)
        self.state = {
            "mean": torch.zeros_like(self.weights),
            "square": torch.zeros_like(self.weights),
            "mean_weight": self.weights.new_zeros(()),  # 1 - beta^t, without needing t
            "square_weight": self.weights.new_zeros(()),
        }

    def descend(self, lr: Tensor) -> None:
        gradient, state = self.gradient, self.state
        mean = state["mean"].lerp_(gradient, 0.1)
        square = state["square"].mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        mean_weight = state["mean_weight"].mul_(0.9).add_(0.1)
        root_weight = state["square_weight"].mul_(0.999).add_(0.001).sqrt()
        direction = mean / square.sqrt().add_(1e-5 * root_weight)
        self.weights.addcmul_(direction, lr * root_weight / mean_weight, value=-1)


class RmsProp(Optimiser):
    """TensorFlow's form, which starts more gently: the average from 1, and eps inside the root."""

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float | None) -> None:
        super().__init__(parameters, max_norm)
        self.state = {"square": torch.ones_like(self.weights)}

    def descend(self, lr: Tensor) -> None:
        gradient = self.gradient
        square = self.state["square"].mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        self.weights.addcmul_(gradient / (square + 1e-5).sqrt_(), lr, value=-1)


def minimise(loss: Tensor, optimisers: Sequence[Optimiser], lr: Tensor) -> None:
    """One backward pass, then a step for each network, clipped to its own gradient norm."""
    parameters = [parameter for each in optimisers for parameter in each.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters))
    for optimiser in optimisers:
        optimiser.step([next(gradients) for _ in optimiser.parameters], lr)
