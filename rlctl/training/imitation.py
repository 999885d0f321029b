"""Fits a model to demonstrations before it learns from reward: behaviour cloning."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlctl.algos.losses import average
from rlctl.algos.minibatches import Minibatch, Minibatches
from rlctl.algos.optimisers import Optimiser, minimise
from rlctl.algos.rollout import Rollout, acted
from rlctl.engine import Engine
from rlctl.envs.spaces import Array
from rlctl.errors import UsageError
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import chosen
from rlctl.nets.model import Model
from rlctl.reports.display import OnProgress
from rlctl.training.demonstrations import Demonstration
from rlctl.training.normalising import ObservationStatistics

MINIBATCH, SEQUENCE, SLOTS = 256, 32, 16
EPOCHS, FEWEST_STEPS, MOST_STEPS = 200, 1000, 20_000
IMAGES_COST = 10  # times as much, so they get that many times fewer gradient steps
ROUNDS = 20  # after each of which the rate falls, and memory is worked out again
LR = 3e-3
SD = 0.25  # that a continuous action's error is measured in
# The normalisers count the demonstrations as at least this many steps. A policy's first failures
# would otherwise shift its inputs under it.
LEAST_WEIGHT = 200_000


class Imitation:
    """The actor learns the actions, and the critic the discounted returns that followed."""

    def __init__(self, model: Model, episodes: Sequence[Demonstration], engine: Engine) -> None:
        self.model, self.engine = model, engine
        self.rollout = _as_rollout(model, episodes, engine.device)
        self.returns = torch.zeros_like(self.rollout.values)
        self.minibatches = Minibatches(self.rollout, MINIBATCH, SEQUENCE)
        self.lr = torch.zeros((), device=engine.device)

    def fit(
        self, optimisers: Sequence[Optimiser], generator: np.random.Generator, progress: OnProgress
    ) -> None:
        """Uses the algorithm's `optimisers`, which own the weights, and leaves them as new."""
        self._standardise()
        take_gradient_steps = self.minibatches.capture(
            self.engine, partial(self._gradient_step, optimisers)
        )
        starts = self.minibatches.valid_starts()
        steps = min(MOST_STEPS, max(FEWEST_STEPS, EPOCHS * self.minibatches.count(starts)))
        steps //= IMAGES_COST if self.model.inputs.images else 1
        for number in range(ROUNDS):
            self.lr.fill_(LR * (1 - number / ROUNDS))
            self._refresh_memory()
            for minibatch in self.minibatches.shuffled(starts, steps // ROUNDS, generator):
                progress("imitating", number, ROUNDS)
                take_gradient_steps(minibatch)
        for optimiser in optimisers:
            optimiser.forget()

    def _standardise(self) -> None:
        """Fits the normalisers, and fills `returns`."""
        model, rollout = self.model, self.rollout
        if model.inputs.needs_statistics:
            ObservationStatistics(model.inputs, rollout, Engine()).update()
            for scale in model.inputs.scales:
                scale.count.clamp_(min=LEAST_WEIGHT)
        returns = rollout.advantages(rollout.values, model.gammas, lam=1)  # all values are 0
        acted(self.returns).copy_(returns)
        model.rescale_critic(returns, acted(rollout.valid))

    @torch.no_grad()
    def _refresh_memory(self) -> None:
        """Fills in the memory that each sequence starts from, by the present weights."""
        rollout = self.rollout
        if rollout.memory is None:
            return
        for start in range(0, rollout.horizon, SEQUENCE):
            rows = slice(start, start + SEQUENCE)
            observations = [entry[rows].flatten(0, 1) for entry in rollout.observations]
            state = RecurrentState(rollout.memory[start], rollout.first[rows])
            rollout.memory[start + SEQUENCE] = self.model(observations, None, state).memory

    def _gradient_step(self, optimisers: Sequence[Optimiser], batch: Minibatch) -> None:
        """Fits the actor and the critic. The sd is left alone, since a demonstrator's may be 0."""
        output, actions = batch.forward(self.model), batch.actions
        greedy = output.policy.act(None).continuous
        squared_error = ((greedy - actions.continuous) / SD).square().sum(1) / 2
        log_probs = output.policy.log_prob_parts(actions)
        cross_entropy = -log_probs[:, actions.continuous.shape[1] :].sum(1)

        values = output.values
        if output.action_values is not None:
            values = chosen(output.action_values, actions.discrete)
        errors = (values - self.model.popart.to_standard(batch.take(self.returns))).square().sum(1)
        minimise(
            average(squared_error + cross_entropy + errors / 2, batch.valid), optimisers, self.lr
        )


def _as_rollout(model: Model, episodes: Sequence[Demonstration], device: torch.device) -> Rollout:
    """Lays the episodes end to end, each in the slot that is shortest so far."""
    ends, places = np.zeros(min(SLOTS, len(episodes)), int), []
    for episode in episodes:
        slot = int(ends.argmin())
        places.append((slot, int(ends[slot])))
        ends[slot] += len(episode.rewards)
    try:
        rollout = Rollout(model, SEQUENCE * math.ceil(ends.max() / SEQUENCE), len(ends), device)
    except UsageError:
        raise UsageError("The demonstrations do not fit in memory. Give fewer episodes.") from None
    rollout.final_observations = None  # they are in the rows themselves
    if rollout.mask is not None:
        rollout.mask.fill_(True)

    def tensor(array: Array) -> Tensor:
        return torch.from_numpy(array).to(device)

    for episode, (slot, start) in zip(episodes, places, strict=True):
        end = start + len(episode.rewards)
        action = model.codec.encode([tensor(each) for each in episode.actions])
        columns = [*map(tensor, episode.observations), *action]
        for table, column in zip([*rollout.observations, *rollout.action], columns, strict=True):
            table[start:end, slot] = column
        if rollout.mask is not None and episode.mask is not None:
            rollout.mask[start:end, slot] = tensor(episode.mask)
        rollout.reward[start + 1 : end + 1, slot] = tensor(episode.rewards)
        rollout.valid[start:end, slot] = True
        rollout.first[start, slot] = True
        if episode.terminated or len(episode.rewards) == 1:
            rollout.terminated[end, slot] = True
        else:  # its last step serves as the observation at the time limit
            rollout.valid[end - 1, slot], rollout.truncated[end - 1, slot] = False, True
    return rollout
