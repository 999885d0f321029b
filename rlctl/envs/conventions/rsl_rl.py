"""rsl_rl's VecEnv, which Genesis and the wrappers of Isaac Lab and mjlab follow too."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlctl.envs.conventions.base import Adapted, attribute, device_of, has_entries
from rlctl.envs.conventions.foreign_spaces import inferred
from rlctl.envs.simulator import Step


class RslRl(Adapted):
    """It has no spaces, and need not have a `reset`. Its actions have no bounds."""

    convention = "rsl_rl's VecEnv"
    exists_once = True  # a GPU simulator takes over its process

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.can_reset, self.has_stepped = hasattr(env, "reset"), False
        observations = self.reset(0).observations
        self.device = device_of(observations)
        self.observation_space = inferred(observations, is_batch=True)
        self.action_space = Box(-np.inf, np.inf, (int(env.num_actions),))

    def reset(self, seed: int) -> Step:
        """Its chance comes from torch's global generator, which the caller has seeded."""
        under_way: Any = False
        if self.can_reset:
            if callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            self.env.reset()
        else:
            counters = attribute(self.env, "episode_length_buf")
            under_way = self.has_stepped if counters is None else counters > 0
        shown = self.env.get_observations()
        observations, extras = shown if isinstance(shown, tuple) else (shown, {})
        return Step(_groups(observations, extras), under_way=under_way)

    def step(self, actions: Any) -> Step:
        names = ("observations", "rewards", "dones", "extras")
        observations, reward, dones, extras = self.unpacked(self.env.step(actions), "step", *names)
        self.has_stepped = True
        ended = dones != 0
        timed_out = self.checked_info(extras).get("time_outs")
        truncated = ended & (False if timed_out is None else timed_out.reshape(ended.shape) != 0)
        return Step(
            _groups(observations, extras),
            reward,
            ended & ~truncated,
            truncated,
            extras.get("final_obs"),
            info=extras,
        )


def _groups(observations: Any, extras: Any) -> Any:
    """Before rsl_rl 3, an env gave the actor's tensor alone, and the critic's in its extras."""
    if has_entries(observations) or "critic" not in extras.get("observations", {}):
        return observations
    return {"policy": observations, "critic": extras["observations"]["critic"]}
