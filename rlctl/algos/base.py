"""What the trainer asks of an algorithm, and the state that all of them keep."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.optimisers import Adam, Optimiser, minimise
from rlctl.algos.replay import Replay
from rlctl.algos.rollout import Rollout
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.model import Model
from rlctl.nets.names import named_tensors, to_arrays
from rlctl.nets.settings import Heads, NetworkSettings

S = TypeVar("S", bound=AlgoSettings)
USUAL_GRADIENT_NORM = 0.5


class Meter:
    """Averages named scalars on the device, so that no gradient step waits to be read."""

    def __init__(self, names: Sequence[str], device: torch.device) -> None:
        self.names = list(names)
        self.table = torch.zeros(len(names), 2, device=device)  # totals and counts

    def add(self, **scalars: Tensor) -> None:
        for name, scalar in scalars.items():
            if name not in self.names:
                raise UsageError(f"Add {name} to the algorithm's `reports`, to log it.")
            total, count = self.table[self.names.index(name)].unbind()
            total.add_(scalar.detach())
            count.add_(1)

    def read(self) -> dict[str, float]:
        rows = zip(self.names, self.table.tolist(), strict=True)
        self.table.zero_()
        return {name: total / count for name, (total, count) in rows if count}


class Algorithm(ABC, Generic[S]):
    """Turns each rollout into an update of the model. docs/design.md shows how to add one.

    A subclass's `__init__` makes its buffers, and captures the functions that `update` calls.
    """

    Settings: ClassVar[type[AlgoSettings]] = AlgoSettings
    optimiser: ClassVar[type[Optimiser]] = Adam
    reports: ClassVar[tuple[str, ...]] = ()  # the names that it gives to `meter.add`
    replay: Replay | None = None  # a run saves it beside its checkpoints

    @classmethod
    def heads(cls, settings: S, spaces: Spaces, network: NetworkSettings, plain: Heads) -> Heads:
        """Adjusts the `plain` heads, or refuses spaces and networks that cannot work."""
        return plain

    def __init__(self, settings: S, model: Model, rollout: Rollout, engine: Engine) -> None:
        self.settings, self.model, self.rollout = settings, model, rollout
        self.stream_weights = torch.tensor(model.design.stream_weights, device=engine.device)
        fan_ins, given = model.fan_ins(), settings.max_gradient_norm
        limit = USUAL_GRADIENT_NORM if given == "auto" else given
        self.max_norm = None if limit is None else torch.tensor(limit, device=engine.device)
        self.optimisers = {
            name: self.optimiser(parameters, self.max_norm, settings.lr_width, fan_ins)
            for name, parameters in model.networks().items()
        }
        self.meter = Meter(self.reports, engine.device)
        self._scheduled = torch.zeros(len(settings.scheduled), device=engine.device)
        # This iteration's value of each setting that takes a schedule, as a tensor.
        self.scheduled = dict(zip(settings.scheduled, self._scheduled, strict=True))
        # For an algorithm to fill, and for minibatches to take their rows from.
        self.advantages = rollout.zeros()
        self.returns = torch.zeros_like(rollout.values)  # the critic's targets, in raw reward

    def start_policy(self) -> None:
        """Sets the starting mean and sd of a new model."""

    def after_imitation(self, demonstrations: Rollout) -> None:
        """Is called once after behaviour cloning, with the demonstrations as a rollout."""

    def temper(self, actor_rate: float, weight_decay: float) -> None:
        """Scales the rate of an actor with a body of its own, and decays all networks' weights."""
        for name, optimiser in self.optimisers.items():
            optimiser.rate_scale.mul_(actor_rate if name == "actor" else 1)
            optimiser.decay_weights(weight_decay)

    def slow_actor(self, factor: float) -> None:
        """Scales the learning rate of all but the critic's own parameters."""
        value_heads = {each for layer in self.model.value_layers() for each in layer.parameters()}
        for name, optimiser in self.optimisers.items():
            if name != "critic":
                optimiser.slow(factor, spared=value_heads)

    @abstractmethod
    def update(self, generator: np.random.Generator) -> None:
        """Learns from the rollout. All chance must come from `generator`."""

    def first_update(self, generator: np.random.Generator) -> None:
        """Takes the place of `update` in a run's first iteration."""
        self.update(generator)

    def follow_schedules(self, step: int, total: int) -> dict[str, float]:
        """Sets `scheduled` to the values at this step, and returns them."""
        values = self.settings.scheduled_values(step, total)
        # Correlated noise in many components would carry the state far from all that was learnt.
        values["noise_correlation"] **= max(1, self.model.spaces.continuous_size)
        self._scheduled.copy_(torch.from_numpy(np.fromiter(values.values(), np.float32)))
        return values

    def minimise(self, loss: Tensor, *networks: str) -> None:
        """Takes one optimiser step for each of these networks, by default all."""
        optimisers = [self.optimisers[name] for name in networks or self.optimisers]
        minimise(loss, optimisers, self.scheduled["lr"])

    def tensors(self) -> dict[str, Tensor]:
        """All that must be saved, apart from the model and the optimisers."""
        return {}

    def _optimiser_tensors(self) -> dict[str, Tensor]:
        names = {tensor: name for name, tensor in named_tensors(self.model).items()}
        named: dict[str, Tensor] = {}
        for network, optimiser in self.optimisers.items():
            named |= optimiser.named_state(network, names)
        return named

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimisers": to_arrays(self._optimiser_tensors()),
            "own": to_arrays(self.tensors()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores the optimisers and `tensors()`. A part saved as None starts anew."""
        for part, tensors in [("optimisers", self._optimiser_tensors()), ("own", self.tensors())]:
            for name, tensor in tensors.items() if state[part] is not None else ():
                tensor.copy_(torch.as_tensor(state[part][name]))
