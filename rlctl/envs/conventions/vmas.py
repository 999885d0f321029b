"""VMAS, whose arrays come agent by agent, and which leaves resetting to its caller."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlctl.envs.arrays import library_of, on_device
from rlctl.envs.conventions.base import Adapted, device_of
from rlctl.envs.conventions.foreign_spaces import converted
from rlctl.envs.simulator import Step
from rlctl.envs.spaces import Array, shared_name
from rlctl.envs.values import EnvMistake


class Vmas(Adapted):
    convention = "VMAS"
    resets_itself, can_restart = False, True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.name, self.time_limit = "VMAS", getattr(env, "max_steps", None)
        names = [getattr(agent, "name", agent) for agent in getattr(env, "agents", [])]
        self.names = names if getattr(env, "dict_spaces", False) else None
        observed, actions = (
            self._listed(each) for each in (env.observation_space, env.action_space)
        )
        self.agents, self.policy = len(actions), shared_name(names)
        self.observation_space, self.action_space = converted(observed[0]), converted(actions[0])
        for agent in range(self.agents):
            if (observed[agent], actions[agent]) != (observed[0], actions[0]):
                raise EnvMistake(
                    f"its agents cannot share one policy: agent {agent} has the spaces "
                    f"{observed[agent]} and {actions[agent]}, "
                    f"and agent 0 {observed[0]} and {actions[0]}"
                )
        self.device = device_of(env.reset())
        self.elapsed = np.zeros(self.num_envs, np.int64)
        self.generator = np.random.default_rng(0)
        # By default each reset of one env observes them all.
        is_optional = "return_observations" in inspect.signature(env.reset_at).parameters
        self.unobserved = {"return_observations": False} if is_optional else {}

    def reset(self, seed: int) -> Step:
        self.elapsed[:], self.generator = 0, np.random.default_rng(seed)
        return Step(self._by_slot(self.env.reset(seed=seed)))

    def restart(self, envs: Array) -> Step:
        # All VMAS envs share one generator, which an evaluation would wind back.
        if hasattr(self.env, "vmas_random_state"):
            self.env.seed(int(self.generator.integers(2**31)))
        *others, last = np.flatnonzero(envs).tolist()
        for index in others:
            self.env.reset_at(index, **self.unobserved)
        self.elapsed[envs] = 0
        return Step(self._by_slot(self.env.reset_at(last)))

    def step(self, actions: Any) -> Step:
        by_agent = [actions[agent :: self.agents] for agent in range(self.agents)]
        outcome = self.env.step(by_agent)
        self.elapsed += 1
        if getattr(self.env, "terminated_truncated", False):
            observations, rewards, terminated, truncated, infos = outcome
        else:
            names = ("observations", "rewards", "dones", "infos")
            observations, rewards, dones, infos = self.unpacked(outcome, "step", *names)
            terminated, truncated = self._told_apart(dones)
        return Step(
            self._by_slot(observations),
            self._by_slot(rewards),
            self._interleaved([terminated] * self.agents),
            self._interleaved([truncated] * self.agents),
            info=self._by_slot(infos),
        )

    def _told_apart(self, dones: Any) -> tuple[Any, Any]:
        """The true ends and the time limits, which VMAS merges by default."""
        truncated = dones & on_device(self.elapsed >= (self.time_limit or np.inf), self.device)
        if hasattr(self.env, "scenario") and truncated.any():
            return self.env.scenario.done(), truncated
        return dones & ~truncated, truncated

    def _listed(self, by_agent: Any) -> list[Any]:
        return [by_agent[name] for name in self.names] if self.names else list(by_agent)

    def _by_slot(self, by_agent: Any) -> Any:
        return self._interleaved(self._listed(by_agent))

    def _interleaved(self, parts: list[Any]) -> Any:
        """One array with the agents of env 0 first. An entry that some agent lacks is left out."""
        if isinstance(parts[0], Mapping):
            keys = [key for key in parts[0] if all(key in part for part in parts)]
            return {key: self._interleaved([part[key] for part in parts]) for key in keys}
        if not np.ndim(parts[0]):
            return parts[0]
        return library_of(parts[0]).stack(parts, 1).reshape(-1, *parts[0].shape[1:])

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")
