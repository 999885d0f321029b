"""What the adapters of all conventions share."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlctl.envs.arrays import is_tensor, on_device, on_host
from rlctl.envs.simulator import Simulator
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.envs.values import EnvMistake


class Adapted(Simulator):
    """Another library's batched env."""

    convention = ""  # its name, for the summary and for messages

    def __init__(self, env: Any) -> None:
        if type(env) is TimeLimit:  # `gymnasium.make` adds it, and it counts for a single env
            self.max_steps, env = env._max_episode_steps, env.env
        if any(type(layer) is TimeLimit for layer in wrapped(env)):
            raise EnvMistake("it is wrapped in TimeLimit, which is for one env. Use env.max_steps")
        self.env, self.num_envs = env, int(attribute(env, "num_envs"))
        self.name = type(getattr(env, "unwrapped", env)).__name__
        self.metadata = getattr(env, "metadata", None) or {}
        limits = (
            attribute(env, "max_episode_length"),
            attribute(env, "max_episode_steps"),
            getattr(attribute(env, "spec"), "max_episode_steps", None),
        )
        known = [limit for limit in limits if limit is not None and not callable(limit)]
        self.time_limit = int(known[0].max() if np.ndim(known[0]) else known[0]) if known else None
        self.can_age = bool(self.time_limit) and attribute(env, "episode_length_buf") is not None

    def age_episodes(self, steps: Array) -> None:
        counters = attribute(self.env, "episode_length_buf")
        counters[:] = on_device(steps, counters.device if is_tensor(counters) else None)

    def unpacked(self, outcome: Any, method: str, *names: str) -> Any:
        """`outcome`, if it is as many things as the convention says that `method` returns."""
        if isinstance(outcome, tuple | list) and len(outcome) == len(names):
            return outcome
        is_several = isinstance(outcome, tuple | list)
        found = f"{len(outcome)} things" if is_several else f"a {type(outcome).__name__}"
        raise EnvMistake(
            f"{method} returns {found}, but that of {self.convention} returns ({', '.join(names)})"
        )

    def checked_info(self, info: Any) -> Mapping[Any, Any]:
        if not isinstance(info, Mapping):
            raise EnvMistake(f"the info is {reprlib.repr(info)}, but {self.convention} has a dict")
        return info

    def render(self) -> Any:
        frames: Any = self.env.render() if hasattr(self.env, "render") else None
        if isinstance(frames, tuple | list) or np.ndim(frames) == 4:
            frames = frames[0]
        return on_host(frames)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def wrapped(env: Any) -> Iterator[Any]:
    """The env, and what each of its wrappers holds."""
    while env is not None:
        yield env
        held = (getattr(env, "__dict__", {}).get(name) for name in ("env", "venv", "_env"))
        env = next((each for each in held if each is not env and hasattr(each, "step")), None)


def attribute(env: Any, name: str) -> Any:
    """An attribute of the env or of what its wrappers hold, or None."""
    values = (
        getattr(each, name, None) for each in (*wrapped(env), getattr(env, "unwrapped", None))
    )
    return next((value for value in values if value is not None), None)


def own_object(simulator: Simulator) -> Any:
    """The object that the user's code made."""
    return simulator.env if isinstance(simulator, Adapted) else simulator


def sub_envs(env: Any) -> list[Any]:
    """The single envs that a vector env steps in this process, if it is made of such."""
    envs = attribute(env, "envs")
    return [each for each in envs if hasattr(each, "step")] if isinstance(envs, list) else []


def has_entries(value: Any) -> bool:
    """Whether it is a dict, or a TensorDict."""
    return hasattr(value, "keys")


def device_of(observations: Any) -> Any:
    """The device of nested tensors, or None for NumPy's arrays."""
    while has_entries(observations) or isinstance(observations, tuple | list):
        parts = observations.values() if has_entries(observations) else observations
        observations = next(iter(parts), None)
    return observations.device if is_tensor(observations) else None


def mask_in(observations: Any, info: Mapping[Any, Any]) -> Any:
    """The action masks that came with a batch, or None. A row without one allows all."""
    if has_entries(observations) and MASK_KEY in observations.keys():  # noqa: SIM118
        return observations[MASK_KEY]
    mask, given = info.get(MASK_KEY), info.get(f"_{MASK_KEY}")
    if isinstance(mask, np.ndarray) and mask.ndim == 2 and given is not None:
        return np.where(given[:, None], mask, np.ones((), mask.dtype))
    return mask
