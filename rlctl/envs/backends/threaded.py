"""Back ends that step all copies in C++ threads: ALE's vector env and EnvPool."""

import warnings
from typing import Any

import numpy as np

from rlctl.envs.backends import atari
from rlctl.envs.backends.single import GymnasiumEnvs
from rlctl.envs.buffers import Board
from rlctl.envs.episode_plan import SEEDS, Plan
from rlctl.envs.findings import Findings
from rlctl.envs.protocol import Episode, State, VectorEnv
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array, Spaces, nest
from rlctl.errors import UsageError
from rlctl.imports import require


def open_envs(settings: EnvSettings, findings: Findings, seed: int, cores: int) -> VectorEnv:
    """The training envs, on the back end that suits the settings."""
    if settings.backend == "envpool":
        return EnvPoolEnvs(settings, findings.spaces, seed, cores)
    if atari.can_thread(settings):
        return AtariEnvs(settings, findings.spaces, seed, cores)
    return GymnasiumEnvs(settings, findings, Plan(seed), cores)


class BatchedEnvs(VectorEnv):
    """Both libraries spend the step after an episode's end on a reset: that is our filler row."""

    library: str

    def __init__(self, settings: EnvSettings, spaces: Spaces, seed: int, cores: int) -> None:
        self.settings, self.plan, self.cores = settings, Plan(seed), cores
        self.description = f"{settings.num_envs} copies in {self.library}"
        self.board = Board(spaces, settings.num_envs, streams=1)
        self.lengths = np.zeros(settings.num_envs, np.int64)
        self.envs: Any = None

    def start(self, seed: int) -> Any:
        """Makes `self.envs`, and returns their first observations."""
        raise NotImplementedError

    def shape_learning(self, info: Any) -> None:
        """May change what the board shows, which scores do not see."""

    def begin(self) -> None:
        seed = self.plan.seed_for(0, 1, int(self.board.tick[0])) or 0
        self._show(self.start(seed % (SEEDS // 2)))  # each copy adds its index to the seed
        self.board.first[:] = self.board.active[:] = True

    def step(self) -> list[Episode]:
        board = self.board
        actions = nest(board.spaces.actions, board.actions)
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        self._show(observations)
        board.tick += 1
        board.reward[:, 0], board.terminated[:] = rewards, terminated
        board.score += rewards
        self.lengths += board.active
        np.logical_not(board.active, out=board.first)
        np.logical_not(terminated | truncated, out=board.active)
        self.shape_learning(info)
        self.check()
        finished = []
        for slot in (~board.active).nonzero()[0].tolist():
            score, length = float(board.score[slot]), int(self.lengths[slot])
            finished.append(Episode(slot, 0, score, length, bool(terminated[slot])))
            board.score[slot] = self.lengths[slot] = 0
        return finished

    def _show(self, observations: Any) -> None:
        for leaf, array in zip(
            self.board.spaces.observations, self.board.observations, strict=True
        ):
            array[:] = leaf.pick(observations).reshape(array.shape)

    def state_dict(self) -> State:
        return {"tick": int(self.board.tick[0])}

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str:
        self.board.tick[0] = state["tick"]
        self.begin()
        return f"{self.library} cannot save its games, so it goes on from new episodes"

    def close(self) -> None:
        if self.envs is not None:
            self.envs.close()


class AtariEnvs(BatchedEnvs):
    library = "ALE's threaded env"

    def start(self, seed: int) -> Any:
        self.envs = atari.make_threaded(self.settings, self.cores)
        observations, info = self.envs.reset(seed=seed)
        self.lives = info["lives"].copy()
        self._pad_stacks(observations)
        return observations

    def shape_learning(self, info: Any) -> None:
        self.board.reward.clip(-1, 1, out=self.board.reward)
        self.board.terminated |= (info["lives"] < self.lives) & ~self.board.first
        self.lives = info["lives"].copy()
        self._pad_stacks(self.board.observations[0])

    def _pad_stacks(self, stacks: Array) -> None:
        """ALE pads a new game's stack with black. Evaluation and exports use the first frame."""
        missing = self.settings.frames - 1 - self.lengths
        for slot in (missing > 0).nonzero()[0]:
            stacks[slot, : missing[slot]] = stacks[slot, missing[slot]]


class EnvPoolEnvs(BatchedEnvs):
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
            "action masks": self.board.spaces.mask,
        }
        for name in (name for name, used in unsupported.items() if used):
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
