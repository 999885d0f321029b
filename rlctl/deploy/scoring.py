"""Computes a model's values, log-probabilities and advantages for a played episode."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from rlctl.algos.advantages import Transitions, gae
from rlctl.envs.making import family_of
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.nets.body import RecurrentState
from rlctl.nets.distributions import Action
from rlctl.nets.model import Model

SCORED_AT_ONCE = 256


class Scores(NamedTuple):
    """One number per step of an episode. Reward streams are summed by weight."""

    values: Array
    log_probs: Array
    advantages: Array
    targets: Array


def score(model: Model, config: Mapping[str, Any], episode: Mapping[str, Any]) -> Scores:
    """`config` has numbers in place of `auto`."""
    algo, env = config["algo"], msgspec.convert(config["env"], EnvSettings)
    weights = torch.tensor(model.design.stream_weights)
    rewards = _rewards(episode, env)
    steps = len(rewards)
    if np.ndim(episode.get("terminated", False)) == 0:  # one flag, for the last step
        terminated = (torch.arange(steps) == steps - 1) & _column(episode, "terminated", "bool")
    else:
        terminated = _column(episode, "terminated", "bool", (), steps)
    values, log_probs = _run_through(model, episode, steps)
    if len(values) == steps:
        if not terminated[-1]:
            raise ValueError("An episode that was cut short needs its last observation too.")
        values = torch.cat([values, values[:1]])  # a stand-in, which is multiplied by 0
    valid = torch.ones(steps, 1, dtype=torch.bool)
    transitions = Transitions(
        reward=rewards[:, None],
        values=values[:-1, None],
        next_values=values[1:, None],
        terminated=terminated[:, None],
        truncated=~valid,
        valid=valid,
    )
    advantages = gae(transitions, model.gammas, algo["gae_lambda"])
    value, advantage = values[:-1] @ weights, advantages[:, 0] @ weights
    return Scores(*(x.numpy() for x in (value, log_probs, advantage, value + advantage)))


def encode_actions(model: Model, actions: Sequence[Any]) -> Action:
    """The model's action for one batch per leaf. A choice that does not exist is refused."""
    for leaf, batch in zip(model.spaces.actions, actions, strict=True):
        rows = np.asarray(batch).reshape(len(batch), -1)
        if rows.shape[1] != leaf.size or (
            leaf.discrete and not np.array_equal(rows, rows.round().clip(leaf.low, leaf.high))
        ):
            raise ValueError(f"{leaf.name('action')} is not in its space, which is {leaf}.")
    return model.codec.encode([torch.from_numpy(np.array(batch)) for batch in actions])


def _rewards(episode: Mapping[str, Any], env: EnvSettings) -> Tensor:
    """The rewards as learning saw them, [steps, streams]."""
    if "streams" in episode or len(env.all_streams) > 1:
        steps = len(_column(episode, "reward", "float32"))
        return _column(episode, "streams", "float32", (len(env.all_streams),), steps)
    rewards = _column(episode, "reward", "float32").reshape(-1, 1)
    family_of(env).clip_rewards(rewards.numpy())
    return rewards


def _run_through(model: Model, episode: Mapping[str, Any], steps: int) -> tuple[Tensor, Tensor]:
    spaces = model.spaces
    seen = [
        _column(episode, leaf.name("obs"), leaf.stored_dtype, leaf.shape, steps, steps + 1)
        for leaf in spaces.observations
    ]
    taken = encode_actions(
        model,
        [
            _column(episode, leaf.name("action"), leaf.dtype, leaf.shape, steps).numpy()
            for leaf in spaces.actions
        ],
    )
    masks = None
    if spaces.mask or MASK_KEY in episode:
        flags = _column(episode, MASK_KEY, "float32", (sum(spaces.branches),), steps, steps + 1)
        masks = flags.bool()
        if (masks != flags).any():
            raise ValueError(f"The episode's {MASK_KEY} must hold only 0 and 1, or booleans.")
    memory = torch.zeros(1, model.memory_size) if model.memory_size else None
    values, log_probs = [], []
    for rows in torch.arange(min(map(len, seen))).split(SCORED_AT_ONCE):
        # The last observation has no action, and may have no mask: repeat the one before.
        mask = None if masks is None else masks[rows.clamp(max=len(masks) - 1)]
        action = Action(*(part[rows.clamp(max=steps - 1)] for part in taken))
        state = None if memory is None else RecurrentState(memory, (rows == 0)[:, None])
        output = model.forward([entry[rows] for entry in seen], mask, state)
        values.append(model.popart.to_raw(output.values))
        log_probs.append(output.policy.log_prob(action))
        memory = output.memory
    return torch.cat(values), torch.cat(log_probs)[:steps]


def _column(
    episode: Mapping[str, Any], name: str, dtype: str, row: tuple[int, ...] = (), *lengths: int
) -> Tensor:
    """One of the episode's arrays. Given `lengths`, it must have that many rows of shape `row`."""
    if not np.size(episode.get(name, ())):
        raise ValueError(f"The episode lacks {name}.")
    column = np.array(episode[name], dtype)
    shapes = [(length, *row) for length in lengths]
    if shapes and column.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"The episode's {name} has the shape {column.shape}, not {wanted}.")
    return torch.from_numpy(column)
