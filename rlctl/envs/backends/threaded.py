"""Back ends that step all envs in C++ threads: ALE's vector env and EnvPool."""

import warnings
from typing import Any

import numpy as np

from rlctl.envs.backends import atari
from rlctl.envs.backends.single import SingleEnvs
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import SEEDS, EpisodePlan
from rlctl.envs.findings import Findings
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array, Spaces, nest
from rlctl.errors import UsageError
from rlctl.imports import require


def open_envs(settings: EnvSettings, findings: Findings, seed: int, cores: int) -> EnvBatch:
    """The training envs, on the back end that suits the settings."""
    if settings.backend == "envpool":
        return EnvPoolEnvs(settings, findings.spaces, seed, cores)
    if atari.can_thread(settings):
        return AtariEnvs(settings, findings.spaces, seed, cores)
    return SingleEnvs(settings, findings, EpisodePlan(seed), cores)


class ThreadedEnvs(EnvBatch):
    """Drives a library that spends the step after an episode's end on a reset."""

    library: str

    def __init__(self, settings: EnvSettings, spaces: Spaces, seed: int, cores: int) -> None:
        self.settings, self.plan, self.cores = settings, EpisodePlan(seed), cores
        self.description = f"{settings.num_envs} envs in {self.library}"
        self.buffers = StepBuffers(spaces, settings.num_envs, streams=1)
        self.lengths = np.zeros(settings.num_envs, np.int64)
        self.envs: Any = None

    def start(self, seed: int) -> Any:
        """Makes `self.envs`, and returns their first observations."""
        raise NotImplementedError

    def shape_learning(self, info: Any) -> None:
        """Changes the rewards and ends that learning sees. Scores do not see it."""

    def begin(self) -> None:
        seed = self.plan.seed_for(0, 1, int(self.buffers.tick[0])) or 0
        self._show(self.start(seed % (SEEDS // 2)))  # each env adds its index to the seed
        self.buffers.first[:] = self.buffers.valid[:] = True

    def step(self) -> list[Episode]:
        buffers = self.buffers
        actions = nest(buffers.spaces.actions, buffers.actions)
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        self._show(observations)
        buffers.tick += 1
        buffers.reward[:, 0], buffers.terminated[:] = rewards, terminated
        buffers.score += rewards
        self.lengths += buffers.valid
        np.logical_not(buffers.valid, out=buffers.first)
        np.logical_not(terminated | truncated, out=buffers.valid)
        self.shape_learning(info)
        self.check()
        finished = []
        for slot in (~buffers.valid).nonzero()[0].tolist():
            score, length = float(buffers.score[slot]), int(self.lengths[slot])
            finished.append(Episode(slot, 0, score, length, bool(terminated[slot])))
            buffers.score[slot] = self.lengths[slot] = 0
        return finished

    def _show(self, observations: Any) -> None:
        for leaf, array in zip(
            self.buffers.spaces.observations, self.buffers.observations, strict=True
        ):
            array[:] = leaf.pick(observations).reshape(array.shape)

    def state_dict(self) -> State:
        return {"tick": int(self.buffers.tick[0])}

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str:
        self.buffers.tick[0] = state["tick"]
        self.begin()
        return f"{self.library} cannot save its games, so it goes on from new episodes"

    def close(self) -> None:
        if self.envs is not None:
            self.envs.close()


class AtariEnvs(ThreadedEnvs):
    library = "ALE's threaded env"

    def start(self, seed: int) -> Any:
        self.envs = atari.make_threaded(self.settings, self.cores)
        observations, info = self.envs.reset(seed=seed)
        self.lives = info["lives"].copy()
        self._pad_stacks(observations)
        return observations

    def shape_learning(self, info: Any) -> None:
        self.buffers.reward.clip(-1, 1, out=self.buffers.reward)
        self.buffers.terminated |= (info["lives"] < self.lives) & ~self.buffers.first
        self.lives = info["lives"].copy()
        self._pad_stacks(self.buffers.observations[0])

    def _pad_stacks(self, stacks: Array) -> None:
        """Fills a new game's stack with its first frame, as evaluation does. ALE uses black."""
        missing = self.settings.frames - 1 - self.lengths
        for slot in (missing > 0).nonzero()[0]:
            stacks[slot, : missing[slot]] = stacks[slot, missing[slot]]


class EnvPoolEnvs(ThreadedEnvs):
    library = "EnvPool"

    def start(self, seed: int) -> Any:
        with warnings.catch_warnings(action="ignore"):  # about its own float64 bounds
            self.envs = self._make(seed)
            return self.envs.reset()[0]

    def _make(self, seed: int) -> Any:
        settings = self.settings
        envpool = require("envpool", extra="envpool", purpose="env.backend=envpool")
        has_env = settings.id in envpool.list_all_envs() and not settings.is_atari
        known = envpool.make_spec(settings.id).config._fields if has_env else ()
        unsupported = {
            f"env {settings.id}": not has_env,
            **{f"env.kwargs.{key}": key not in known for key in settings.kwargs},
            "env.wrappers": settings.wrappers,
            "env.heuristic": settings.heuristic,
            "env.streams": set(settings.streams) - {"reward"},
            "env.stack": settings.frames > 1,
            "env.action_repeat": settings.repeats > 1,
            "action masks": self.buffers.spaces.mask,
        }
        if name := next((name for name, used in unsupported.items() if used), None):
            raise UsageError(
                f"env.backend=envpool does not take {name}. Use env.backend=gymnasium."
            )
        limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
        return envpool.make_gymnasium(
            settings.id,
            num_envs=settings.num_envs,
            num_threads=min(self.cores, settings.num_envs),
            seed=seed,
            **settings.kwargs | limit,
        )
