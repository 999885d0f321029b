"""Gymnasium's vector envs, and the torch simulators like them: Isaac Lab, mjlab and ManiSkill."""

from collections.abc import Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space

from rlctl.envs.arrays import on_device, on_host
from rlctl.envs.conventions.base import Adapted, attribute, device_of, mask_in
from rlctl.envs.conventions.foreign_spaces import converted
from rlctl.envs.simulator import Step
from rlctl.envs.spaces import Array
from rlctl.envs.values import EnvMistake

OUTCOME = ("observations", "rewards", "terminated", "truncated", "info")
TRIAL_SECONDS = 5  # for seeing how an env resets that does not say
DECLARE = (
    'Set metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.NEXT_STEP, SAME_STEP or '
    "DISABLED"
)


class Seen(NamedTuple):
    """What one step of a trial shows."""

    is_paid: Array
    ended: Array
    has_final_observations: bool


class GymnasiumVector(Adapted):
    convention = "a Gymnasium vector env"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        env = self.env
        self.observation_space = converted(attribute(env, "single_observation_space"))
        self.action_space = converted(attribute(env, "single_action_space"))
        inner: Any = getattr(env, "unwrapped", env)
        has_sub_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.ask_masks = attribute(env, "action_masks")
        if has_sub_envs:
            specs = inner.get_attr("spec")
            self.time_limit = getattr(specs[0], "max_episode_steps", None)
            if all(inner.call("has_wrapper_attr", "action_masks")):
                self.ask_masks = lambda: list(inner.call("action_masks"))
        self.device = device_of(self._first(env.reset(seed=0)).observations)
        self.is_maniskill = any(
            kind.__module__.startswith("mani_skill.") for kind in type(inner).__mro__
        )
        self.mode = self._mode()
        self.resets_within_step = self.mode != AutoresetMode.NEXT_STEP
        self.resets_itself = self.mode != AutoresetMode.DISABLED
        self.can_restart = has_sub_envs or self.is_maniskill or not self.resets_itself
        # A GPU simulator takes over its process, and making a second can crash it.
        self.exists_once = self.device is not None and not has_sub_envs

    def _mode(self) -> AutoresetMode:
        env = self.env
        if self.is_maniskill:  # only its vector wrapper resets
            resets = getattr(env, "auto_reset", False)
            return AutoresetMode.SAME_STEP if resets else AutoresetMode.DISABLED
        if getattr(attribute(env, "cfg"), "auto_reset", True) is False:  # mjlab
            return AutoresetMode.DISABLED
        # Vector envs of one kind of sub-env share their metadata, so the attribute comes first.
        declared = attribute(env, "autoreset_mode") or self.metadata.get("autoreset_mode")
        if declared is None:
            is_like_isaac = attribute(env, "episode_length_buf") is not None
            return AutoresetMode.SAME_STEP if is_like_isaac else self._mode_by_trial()
        try:
            return AutoresetMode(declared)
        except ValueError:
            raise EnvMistake(f"its autoreset_mode is {declared!r}. {DECLARE}") from None

    def _mode_by_trial(self) -> AutoresetMode:
        """Plays at random until an episode ends, and goes by what that step and the next show."""
        steps, deadline = self._random_steps(), perf_counter() + TRIAL_SECONDS
        first = last = next(steps)
        after = None
        with suppress(Exception):  # a random action may be a masked one
            while not last.ended.any() and perf_counter() < deadline:
                last = next(steps)
            if last.ended.any() and not last.has_final_observations:
                after = next(steps)
        if last.has_final_observations and last.ended.any():
            return AutoresetMode.SAME_STEP
        if after and last is not first and after.ended[last.ended].all():
            raise EnvMistake(f"it does not say when it resets, and seems not to. {DECLARE}")
        is_padding = after and not (after.is_paid | after.ended)[last.ended].any()
        if is_padding and first.is_paid.all():
            return AutoresetMode.NEXT_STEP
        if self.device is not None:  # as the simulators in torch all do
            return AutoresetMode.SAME_STEP
        raise EnvMistake(f"it does not say when it resets, and a trial did not tell. {DECLARE}")

    def _random_steps(self) -> Iterator[Seen]:
        space = batch_space(self.action_space, self.num_envs)
        space.seed(0)
        while True:
            outcome = self.env.step(_placed(space.sample(), self.device))
            _, *arrays, info = self.unpacked(outcome, "step", *OUTCOME)
            is_paid, terminated, truncated = (np.ravel(on_host(each)) != 0 for each in arrays)
            final = _final_observations(self.checked_info(info))
            yield Seen(is_paid, terminated | truncated, final is not None)

    def reset(self, seed: int) -> Step:
        return self._first(self.env.reset(seed=seed))

    def restart(self, envs: Array) -> Step:
        indices = on_device(np.flatnonzero(envs), self.device)
        if self.is_maniskill:
            return self._first(self.env.reset(options={"env_idx": indices}))
        if hasattr(attribute(self.env, "cfg"), "auto_reset"):
            return self._first(self.env.reset(env_ids=indices))
        return self._first(self.env.reset(options={"reset_mask": envs}))

    def _first(self, outcome: Any) -> Step:
        observations, info = self.unpacked(outcome, "reset", "observations", "info")
        return Step(observations, mask=self._masks(observations, self.checked_info(info)))

    def step(self, actions: Any) -> Step:
        outcome = self.unpacked(self.env.step(actions), "step", *OUTCOME)
        observations, reward, terminated, truncated, info = outcome
        final = _final_observations(self.checked_info(info))
        if final is not None and self.mode != AutoresetMode.SAME_STEP:
            raise EnvMistake(
                f"the info holds final observations, as after a reset within the step, but the "
                f"autoreset mode is {self.mode.name}"
            )
        mask, final_info = self._masks(observations, info), info.get("final_info")
        if "final_observation" in info and self.device is not None and final_info is not None:
            info, final_info = final_info, None  # ManiSkill's is the step's, for every env
        return Step(
            *(observations, reward, terminated, truncated, final, mask),
            info=info,
            final_info=final_info,
        )

    def _masks(self, observations: Any, info: Any) -> Any:
        mask = mask_in(observations, info)
        return self.ask_masks() if mask is None and self.ask_masks else mask


def _final_observations(info: Any) -> Any:
    return info.get("final_obs", info.get("final_observation"))


def _placed(actions: Any, device: Any) -> Any:
    if isinstance(actions, dict):
        return {key: _placed(part, device) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return tuple(_placed(part, device) for part in actions)
    return on_device(actions, device)
