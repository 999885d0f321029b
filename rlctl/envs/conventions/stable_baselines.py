"""Stable-Baselines3's VecEnv."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlctl.envs.conventions.base import Adapted, attribute, mask_in
from rlctl.envs.conventions.foreign_spaces import converted
from rlctl.envs.simulator import Step
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.envs.values import EnvMistake

OF_SUB_ENVS = ("DummyVecEnv", "SubprocVecEnv")


class StableBaselines(Adapted):
    convention = "Stable-Baselines3's VecEnv"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = converted(env.observation_space)
        self.action_space = converted(env.action_space)
        self.inner = getattr(env, "unwrapped", env)
        has_sub_envs = type(self.inner).__name__ in OF_SUB_ENVS
        self.can_restart = has_sub_envs and self.inner is env  # a wrapper would not see it
        self.ask_masks = attribute(env, "action_masks")
        if not self.ask_masks and _sub_envs_have_masks(env):
            self.ask_masks = partial(env.env_method, "action_masks")
        self.is_masked = False
        if has_sub_envs:
            self.time_limit = getattr(env.get_attr("spec")[0], "max_episode_steps", None)

    def reset(self, seed: int) -> Step:
        if hasattr(self.env, "seed"):
            self.env.seed(seed)
        observations = self.env.reset()
        if isinstance(observations, tuple) and isinstance(observations[-1], dict):
            raise EnvMistake(
                f"reset returns (observations, info), but that of {self.convention} returns only "
                "observations, and a Gymnasium vector env has a single_action_space"
            )
        mask = self._masks(observations, self._reset_infos())
        self.is_masked = mask is not None
        return Step(observations, mask=mask)

    def restart(self, envs: Array) -> Step:
        indices = np.flatnonzero(envs).tolist()
        observations: list[Any] = [None] * self.num_envs
        infos: list[Any] = [{}] * self.num_envs
        for index, first in zip(
            indices, self.env.env_method("reset", indices=indices), strict=True
        ):
            observations[index], infos[index] = first
        if isinstance(observations[indices[0]], dict) and MASK_KEY in observations[indices[0]]:
            return Step(observations, mask=[each and each[MASK_KEY] for each in observations])
        return Step(observations, mask=self._masks(None, infos))

    def step(self, actions: Any) -> Step:
        names = ("observations", "rewards", "dones", "infos")
        observations, reward, dones, infos = self.unpacked(self.env.step(actions), "step", *names)
        if not isinstance(infos, list | tuple) or len(infos) != self.num_envs:
            raise EnvMistake(
                f"step returns a {type(infos).__name__} as its infos, but that of "
                f"{self.convention} returns a list with a dict for each env"
            )
        ended = np.asarray(dones, bool)
        truncated, latest = np.zeros_like(ended), list(infos)
        final: list[Any] | None = [None] * self.num_envs
        for index in np.flatnonzero(ended).tolist():
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
            latest[index] = self._reset_infos()[index]
            if final and "terminal_observation" in infos[index]:
                final[index] = infos[index]["terminal_observation"]
            else:
                final = None
        mask = self._masks(observations, latest)
        if mask is not None and not self.is_masked:
            raise EnvMistake(
                "the infos hold masks, but there are none for an episode's first step. Put those "
                "in reset_infos, or give the env an action_masks() method"
            )
        return Step(observations, reward, ended & ~truncated, truncated, final, mask, info=infos)

    def _reset_infos(self) -> Sequence[Any]:
        return getattr(self.inner, "reset_infos", None) or [{}] * self.num_envs

    def _masks(self, observations: Any, infos: Sequence[Any]) -> Any:
        if (mask := mask_in(observations, {})) is not None:
            return mask
        if any(MASK_KEY in info for info in infos):
            return [info.get(MASK_KEY) for info in infos]
        return self.ask_masks() if self.ask_masks else None

    def render(self) -> Any:
        return self.env.get_images()[0]


def _sub_envs_have_masks(env: Any) -> bool:
    """A subclass often fills in `get_attr` with a stub, which fails or gives nothing."""
    with suppress(Exception):
        is_subprocess = type(getattr(env, "unwrapped", env)).__name__ == "SubprocVecEnv"
        if is_subprocess:  # where asking for what is missing would end the processes
            return bool(env.has_attr("action_masks"))
        return callable(env.get_attr("action_masks")[0])
    return False
