"""Reads `demos`, a recording or a Minari dataset, and checks it against a policy's spaces."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlctl.deploy.recording import read_episodes
from rlctl.envs.making import family_of
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Array, Leaf, Spaces
from rlctl.errors import UsageError
from rlctl.imports import require

MINARI = "minari:"
MOST_STEPS = 2_000_000
STRAY = 0.25  # how far a continuous action may lie outside its bounds, as a share of their range


class Demonstration(NamedTuple):
    """One episode. Every array has a row for each action."""

    observations: list[Array]  # by leaf, as are the actions
    actions: list[Array]
    mask: Array | None
    rewards: Array  # [steps, streams], as learning would see them
    terminated: bool  # it was not cut short; taken to be so unless the source says otherwise


def read_demonstrations(source: str, spaces: Spaces, env: EnvSettings) -> list[Demonstration]:
    """Takes whole episodes until it has `MOST_STEPS`."""
    episodes = _from_minari(source) if source.startswith(MINARI) else _from_recording(source)
    demonstrations, steps = [], 0
    for episode in episodes:
        try:
            demonstrations.append(_checked(episode, spaces, env))
        except ValueError as misfit:
            raise UsageError(f"demos={source} does not fit this env: {misfit}.") from None
        steps += len(demonstrations[-1].rewards)
        if steps >= MOST_STEPS:
            break
    if not steps:
        raise UsageError(f"demos={source} holds no steps.")
    return [each for each in demonstrations if len(each.rewards)]


def _from_recording(source: str) -> Iterator[dict[str, Array]]:
    path = Path(source).expanduser()
    if not path.is_file():
        raise UsageError(
            f"There is no file {source}. Make one with rlctl eval RUN --record FILE.npz, or name a "
            f"dataset as demos={MINARI}ID."
        )
    try:
        return iter(read_episodes(path))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise UsageError(
            f"{source} is not a recording: an .npz file with lengths, obs, action and reward."
        ) from None


def _from_minari(source: str) -> Iterator[dict[str, Array]]:
    minari, name = require("minari", extra="minari", purpose=source), source.removeprefix(MINARI)
    try:
        dataset = minari.load_dataset(name)
    except (FileNotFoundError, ValueError) as error:
        raise UsageError(
            f"Minari cannot load {name}. To fetch it: minari download {name}\n{error}"
        ) from None
    for episode in dataset.iterate_episodes():
        columns = dict(_named("obs", episode.observations)) | dict(
            _named("action", episode.actions)
        )
        mask = columns.get(f"obs.{MASK_KEY}", (episode.infos or {}).get(MASK_KEY))
        columns |= {"reward": episode.rewards, "terminated": episode.terminations}
        yield columns if mask is None else columns | {MASK_KEY: mask}


def _named(name: str, nested: Any) -> Iterator[tuple[str, Array]]:
    """Each array under the name that a recording would give it."""
    if isinstance(nested, Mapping | tuple):
        for key, part in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from _named(f"{name}.{key}", part)
    else:
        yield name, nested


def _checked(episode: Mapping[str, Array], spaces: Spaces, env: EnvSettings) -> Demonstration:
    rewards = _rewards(episode, env)
    steps = len(rewards)
    observations = [
        _observations(episode, each, spaces.stack, steps) for each in spaces.observations
    ]
    actions = [_actions(episode, leaf, steps) for leaf in spaces.actions]
    mask = None
    if spaces.mask and MASK_KEY in episode:
        mask = _column(episode, MASK_KEY, (spaces.mask_size,), steps).astype(bool)
        _check_legal(actions, mask, spaces)
    terminated = bool(np.any(episode.get("terminated", True)))
    return Demonstration(observations, actions, mask, rewards, terminated)


def _rewards(episode: Mapping[str, Array], env: EnvSettings) -> Array:
    """A stream that the demonstrations lack pays nothing."""
    steps, streams = len(episode.get("reward", ())), len(env.all_streams)
    rewards = np.zeros((steps, streams), np.float32)
    if np.shape(episode.get("streams", ())) == rewards.shape:
        return _column(episode, "streams", (streams,), steps).astype(np.float32)
    rewards[:, 0] = _column(episode, "reward", (), steps)
    family_of(env).clip_rewards(rewards)
    return rewards


def _observations(episode: Mapping[str, Array], leaf: Leaf, stack: int, steps: int) -> Array:
    """Single frames are stacked as in training, with the first standing in for earlier ones."""
    name = leaf.name("obs")
    if stack > 1 and np.shape(episode.get(name, ()))[1:] == leaf.shape[1:]:
        times = np.arange(steps)[:, None] + np.arange(1 - stack, 1)
        column = _column(episode, name, leaf.shape[1:], steps)[times.clip(min=0)]
    else:
        column = _column(episode, name, leaf.shape, steps)
    if leaf.discrete:
        _check_choices(column, leaf, name)
    elif leaf.dtype == "uint8" and not np.array_equal(column, column.round().clip(0, 255)):
        raise ValueError(f"{name} holds other values than whole numbers from 0 to 255")
    return np.asarray(column, leaf.stored_dtype)


def _actions(episode: Mapping[str, Array], leaf: Leaf, steps: int) -> Array:
    name = leaf.name("action")
    column = _column(episode, name, leaf.shape, steps)
    if leaf.discrete:
        _check_choices(column, leaf, name)
    else:  # unclipped samples stray now and then, but actions in other units mostly do
        low, high, rows = np.array(leaf.low), np.array(leaf.high), column.reshape(steps, leaf.size)
        margin = STRAY * (high - low)
        if (2 * ((rows < low - margin) | (rows > high + margin)).sum(0) > steps).any():
            raise ValueError(f"most of {name} lies outside the bounds {leaf.low} and {leaf.high}")
    return column.astype(np.int64 if leaf.discrete else np.float64)


def _column(episode: Mapping[str, Array], name: str, shape: tuple[int, ...], steps: int) -> Array:
    """The rows that go with actions. An observation's entry may have one more."""
    if name not in episode:
        kind = name.partition(".")[0]
        others = ", ".join(key for key in episode if key.partition(".")[0] == kind)
        raise ValueError(f"they lack {name}" + (f", and hold {others}" if others else ""))
    column = np.asarray(episode[name])
    if column.shape[1:] != shape:
        raise ValueError(f"{name} is {list(column.shape[1:])} in them, and {list(shape)} here")
    if len(column) not in (steps, steps + 1):
        raise ValueError(f"{name} has {len(column):,} rows for {steps:,} rewards")
    if column.dtype.kind not in "biuf" or not np.isfinite(column[:steps]).all():
        raise ValueError(f"{name} holds something other than finite numbers")
    return column[:steps]


def _check_choices(column: Array, leaf: Leaf, name: str) -> None:
    rows = column.reshape(len(column), leaf.size).astype(float)
    if not np.array_equal(rows, rows.round().clip(leaf.low, leaf.high)):
        raise ValueError(f"{name} holds a value that is not {leaf}")


def _check_legal(actions: list[Array], mask: Array, spaces: Spaces) -> None:
    choices = [
        column.reshape(len(mask), leaf.size) - np.array(leaf.low, int)
        for leaf, column in zip(spaces.actions, actions, strict=True)
        if leaf.discrete
    ]
    places = np.hstack(choices) + np.cumsum([0, *spaces.branches[:-1]])
    if not np.take_along_axis(mask, places, 1).all():
        raise ValueError(f"they take an action that their {MASK_KEY} forbids")
