"""Adam and RMSProp on one flat tensor, so that a step is a few operations for any network."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

ALIGNMENT = 16  # floats in a cache line


class Optimiser(ABC):
    """Moves `parameters` into `weights`, and makes each a view of it.

    These optimisers move every weight about as far, so a layer with more inputs changes more.
    One with more than `lr_width` inputs is slowed by the root of its excess.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        max_norm: Tensor | None,
        lr_width: int | None,
        fan_ins: Mapping[Tensor, int],
    ) -> None:
        self.parameters, self.max_norm = parameters, max_norm
        sizes = (-(-parameter.numel() // ALIGNMENT) * ALIGNMENT for parameter in parameters)
        *starts, total = accumulate(sizes, initial=0)
        self.weights, self.gradient = (parameters[0].detach().new_zeros(total) for _ in range(2))
        self.gradients, self.rate_scale = [], torch.ones_like(self.weights)
        self.rates: dict[Tensor, tuple[Tensor, float]] = {}  # a view of that, and its usual value
        for parameter, start in zip(parameters, starts, strict=True):
            place = (parameter.shape, torch.empty_like(parameter).stride(), start)  # with no gaps
            parameter.data = self.weights.as_strided(*place).copy_(parameter.detach())
            self.gradients.append(self.gradient.as_strided(*place))
            usual = min(1, lr_width / fan_ins.get(parameter, 1)) ** 0.5 if lr_width else 1
            self.rates[parameter] = self.rate_scale.as_strided(*place).fill_(usual), usual
        self.state, self.lr_factor = self.first_state(), self.weights.new_ones(())
        self.decays: Tensor | None = None

    def decay_weights(self, rate: float) -> None:
        """Has each step shrink the matrices by this times the learning rate, as in AdamW."""
        if rate:
            self.decays = torch.zeros_like(self.weights)
            for like in (each for each in self.gradients if each.ndim > 1):
                self.decays.as_strided(like.shape, like.stride(), like.storage_offset()).fill_(rate)

    def named_state(self, network: str, names: Mapping[Tensor, str]) -> dict[str, Tensor]:
        """Views of the state: each average by its parameter's name, and the rest by `network`."""
        named = {}
        for kind, tensor in self.state.items():
            if not tensor.ndim:
                named[f"{kind}/{network}"] = tensor
                continue
            for parameter, like in zip(self.parameters, self.gradients, strict=True):
                view = tensor.as_strided(like.shape, like.stride(), like.storage_offset())
                named[f"{kind}/{names[parameter]}"] = view
        return named

    def slow(self, factor: float, spared: Collection[Tensor]) -> None:
        """Scales the learning rate of all parameters but the `spared` ones."""
        if self.rates.keys().isdisjoint(spared):
            self.lr_factor.fill_(factor)
            return
        for parameter in self.rates.keys() - spared:
            rate, usual = self.rates[parameter]
            rate.fill_(usual * factor)

    def forget(self) -> None:
        """Puts the state back as it was at first."""
        for name, first in self.first_state().items():
            self.state[name].copy_(first)

    def step(self, gradients: Sequence[Tensor], lr: Tensor) -> None:
        for place, gradient in zip(self.gradients, gradients, strict=True):
            place.copy_(gradient)
        if self.max_norm is not None:
            norm = (self.gradient * self.gradient).sum().sqrt()
            self.gradient.mul_((self.max_norm / (norm + 1e-6)).clamp(max=1))
        direction, factor = self.direction()
        if self.decays is not None:
            self.weights.mul_(1 - lr * self.lr_factor * self.decays)
        self.weights.addcmul_(
            direction.mul_(self.rate_scale), lr * self.lr_factor * factor, value=-1
        )

    @abstractmethod
    def first_state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def direction(self) -> tuple[Tensor, Tensor]:
        """Takes in `gradient`, and returns the step as a new tensor and a factor on it."""


class RmsProp(Optimiser):
    """RMSProp with Adam's bias correction, without which the first steps would be large."""

    decay = 0.99

    def first_state(self) -> dict[str, Tensor]:
        # Each `_weight` is 1 - decay^t, without needing t.
        return {
            "square": torch.zeros_like(self.weights),
            "square_weight": self.weights.new_zeros(()),
        }

    def direction(self) -> tuple[Tensor, Tensor]:
        return self.over_root_mean_square(self.gradient)

    def over_root_mean_square(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient, state, rate = self.gradient, self.state, 1 - self.decay
        square = state["square"].mul_(self.decay).addcmul_(gradient, gradient, value=rate)
        root_weight = state["square_weight"].mul_(self.decay).add_(rate).sqrt()
        return x / square.sqrt().add_(1e-5 * root_weight), root_weight


class Adam(RmsProp):
    """Kingma and Ba (2015): RMSProp on a moving mean of the gradient."""

    decay = 0.999

    def first_state(self) -> dict[str, Tensor]:
        mean = {"mean": torch.zeros_like(self.weights), "mean_weight": self.weights.new_zeros(())}
        return super().first_state() | mean

    def direction(self) -> tuple[Tensor, Tensor]:
        direction, factor = self.over_root_mean_square(self.state["mean"].lerp_(self.gradient, 0.1))
        return direction, factor / self.state["mean_weight"].mul_(0.9).add_(0.1)


def minimise(loss: Tensor, optimisers: Sequence[Optimiser], lr: Tensor) -> None:
    """One backward pass, then a step for each network, clipped to its own gradient norm."""
    parameters = [parameter for each in optimisers for parameter in each.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    for optimiser in optimisers:
        optimiser.step([next(gradients) for _ in optimiser.parameters], lr)
