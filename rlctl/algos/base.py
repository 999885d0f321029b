"""What the trainer asks of an algorithm, and the state that all of them keep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.batches import Batch
from rlctl.algos.optimisers import Adam, Optimiser
from rlctl.algos.returns import explained_variance, gae
from rlctl.algos.rollout import Rollout, acted
from rlctl.algos.settings import AlgoSettings
from rlctl.engine import Engine
from rlctl.envs.spaces import Spaces
from rlctl.nets.model import Model
from rlctl.nets.names import named_tensors, to_arrays
from rlctl.nets.normalisers import moments, moving_rate
from rlctl.nets.settings import Heads, NetworkSettings

S = TypeVar("S", bound=AlgoSettings)


class Meter:
    """Averages named scalars on the device, so that no gradient step waits to be read."""

    def __init__(self, names: Sequence[str], device: torch.device) -> None:
        self.names = list(names)
        self.table = torch.zeros(len(names), 2, device=device)  # totals and counts

    def add(self, **scalars: Tensor) -> None:
        for name, scalar in scalars.items():
            total, count = self.table[self.names.index(name)].unbind()
            total.add_(scalar.detach())
            count.add_(1)

    def read(self) -> dict[str, float]:
        rows = zip(self.names, self.table.tolist(), strict=True)
        self.table.zero_()
        return {name: total / count for name, (total, count) in rows if count}


class Algorithm(ABC, Generic[S]):
    Settings: ClassVar[type[AlgoSettings]]
    optimiser: ClassVar[type[Optimiser]] = Adam
    reports: ClassVar[tuple[str, ...]]
    pretrains = False

    @classmethod
    def heads(cls, settings: S, spaces: Spaces, network: NetworkSettings, plain: Heads) -> Heads:
        """Adjusts the `plain` heads, or refuses spaces and networks that cannot work."""
        return plain

    def __init__(self, settings: S, model: Model, rollout: Rollout, engine: Engine) -> None:
        self.settings, self.model, self.rollout = settings, model, rollout
        self.stream_weights = torch.tensor(model.design.stream_weights, device=engine.device)
        fan_ins = model.fan_ins()
        self.optimisers = {
            name: self.optimiser(parameters, settings.max_gradient_norm, settings.lr_width, fan_ins)
            for name, parameters in model.networks().items()
        }
        self.meter = Meter((*self.reports, "explained_variance"), engine.device)
        self._scheduled = torch.zeros(len(settings.scheduled), device=engine.device)
        self.now = dict(zip(settings.scheduled, self._scheduled, strict=True))
        # Rollout-shaped; values and targets are in the critic's standard units.
        self.advantages = rollout.zeros()
        self.old_values, self.targets = (torch.zeros_like(rollout.values) for _ in range(2))
        self.fresh_values = torch.zeros_like(rollout.values)  # in raw reward
        self.prepare(engine)

    @abstractmethod
    def prepare(self, engine: Engine) -> None:
        """Makes buffers, and captures the functions that `update` calls."""

    def start_policy(self) -> None:
        """Sets the starting mean and sd of a new model."""

    @abstractmethod
    def update(self, generator: np.random.Generator) -> None:
        """Learns from the rollout."""

    def pretrain(self, generator: np.random.Generator) -> None:
        """Takes the place of the first `update`, if `pretrains` is set."""

    def follow_schedules(self, step: int, total: int) -> dict[str, float]:
        values = {name: getattr(self.settings, name) or 0.0 for name in self.settings.scheduled}
        for name, schedule in self.settings.schedule.items():
            values[name] *= schedule.factor(step, total)
        # Many components that all drift carry the state too far from anything that was learned.
        values["noise_correlation"] **= max(1, self.model.spaces.continuous_size)
        self._scheduled.copy_(torch.from_numpy(np.fromiter(values.values(), np.float32)))
        return values

    def estimate(self, lam: float, values: Tensor) -> Tensor:
        """Each stream's advantages in raw reward, as [horizon * slots, streams]."""
        rollout = self.rollout
        outcome = rollout.reward[1:], values, rollout.terminated[1:], rollout.valid[:-1]
        return gae(*outcome, self.model.gammas, lam).flatten(0, 1)

    def set_targets(self, lam: float, fresh_values: Tensor | None = None) -> Tensor:
        """Fills `targets` and `old_values`, and returns the advantages summed by weight."""
        rollout, scale = self.rollout, self.model.popart
        values = rollout.values if fresh_values is None else fresh_values
        advantages, valid = self.estimate(lam, values), acted(rollout.valid)
        targets = advantages + acted(values)
        scale.update(targets, self.level_error(advantages, valid), valid, self.model.value_head)
        acted(self.targets).copy_(scale.to_standard(targets) * valid[:, None])
        acted(self.old_values).copy_(scale.to_standard(acted(rollout.values)) * valid[:, None])
        if fresh_values is None:
            self.meter.add(explained_variance=explained_variance(advantages, targets, valid))
        return (advantages * self.stream_weights).sum(1)

    def level_error(self, errors: Tensor, valid: Tensor) -> Tensor:
        """What to add to all values at once: an error that all rows share is slow to learn."""
        mean, scatter = (each.float() for each in moments(errors, valid))
        shared = mean * (mean.square() / (mean.square() + scatter + 1e-30)).square()
        return shared * min(1, 10 * moving_rate(len(errors)))

    def revaluer(self, batch: Batch, engine: Engine) -> Callable[[], None]:
        """A function that fills `fresh_values` by the critic as it is then. Not for memory."""
        model, rollout = self.model, self.rollout

        @torch.no_grad()
        def revalue() -> None:
            features = model.inputs.forward([batch.take(entry) for entry in rollout.observations])
            batch.put(self.fresh_values, model.popart.to_raw(model.values(features)))

        return partial(batch.run, engine.capture(revalue), np.arange(rollout.valid.numel()))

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
        """Where no optimiser's state was saved, they start anew."""
        for part, tensors in [("optimisers", self._optimiser_tensors()), ("own", self.tensors())]:
            for name, tensor in tensors.items() if state[part] is not None else ():
                tensor.copy_(torch.as_tensor(state[part][name]))
