"""Plays seeded episodes in parallel, and sums them up in raw reward."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from rlctl.deploy.player import Player, noise_generator
from rlctl.engine import Engine
from rlctl.envs.board import Board
from rlctl.envs.games import Plan
from rlctl.envs.group import seed_global_generators
from rlctl.envs.seat import EnvMistake, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.vector import GymnasiumEnvs
from rlctl.errors import RlctlError
from rlctl.nets.model import Model
from rlctl.runs.intervals import mean_interval

# Rounding can vary with the batch's size and physics amplifies it, so the size never varies,
# however few the envs.
BATCH = 16

# Called with the envs after each step, and before the first, with the episodes that just ended.
Watcher = Callable[[GymnasiumEnvs, Sequence[Episode]], None]


@dataclass(frozen=True)
class Evaluation:
    """Episode i was seeded `seed + i`. With many agents, its return is their mean."""

    returns: list[float]
    lengths: list[int]
    seed: int
    mode: str
    cut: int  # how many episodes met evaluation's cap on steps

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def ci95(self) -> tuple[float, float]:
        return mean_interval(self.returns)

    def as_json(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in ("mean_return", "std_return", "ci95")}
        return summary | vars(self)


def episode_index(board: Board, episode: Episode) -> int:
    """Which of an evaluation's episodes an agent played in."""
    return episode.number * board.envs + episode.slot // board.spaces.agents


class Evaluator:
    """Keeps its envs between evaluations."""

    def __init__(
        self,
        model: Model,
        settings: EnvSettings,
        spaces: Spaces,
        plan: Plan,
        engine: Engine,
        *,
        sample: bool = False,
        cores: int = 1,
    ) -> None:
        self.plan, self.sample = plan, sample
        copies = min(settings.num_envs, BATCH, plan.episodes or BATCH)
        with _own_global_generators():
            self.envs = GymnasiumEnvs(replace(settings, num_envs=copies), spaces, plan, cores)
        memory = torch.zeros(BATCH * spaces.agents, model.actor_memory, device=engine.device)
        generator = noise_generator(plan.seed) if sample else None
        self.player = Player(model, self.envs.board, engine, memory, generator)

    def run(self, watchers: Sequence[Watcher] = ()) -> Evaluation:
        board = self.envs.board
        played: dict[int, list[Episode]] = defaultdict(list)
        lengths: dict[int, int] = {}
        with _own_global_generators():
            seed_global_generators(self.plan.seed)
            for finished in self._steps():
                for episode in finished:
                    index = episode_index(board, episode)
                    played[index].append(episode)
                    # An agent's own length falls short if it joined late.
                    lengths[index] = int(board.tick[0] - board.began[index % board.envs])
                for watch in watchers:
                    watch(self.envs, finished)
        episodes = [played[index] for index in sorted(played)]
        return Evaluation(
            returns=[sum(e.score for e in each) / len({e.slot for e in each}) for each in episodes],
            lengths=[lengths[index] for index in sorted(played)],
            seed=self.plan.seed,
            mode="sample" if self.sample else "greedy",
            cut=sum(any(e.cut for e in each) for each in episodes),
        )

    def _steps(self) -> Iterator[Sequence[Episode]]:
        envs, board = self.envs, self.envs.board
        board.episode[:], steps = 0, 0
        try:
            envs.begin()
            yield []
            # A step with no agent active may be the pause between two episodes.
            while np.count_nonzero(board.active) or self._episodes_remain():
                self.player.act()
                steps += 1
                yield envs.step()
        except EnvMistake as mistake:
            raise RlctlError(f"At step {steps:,} of an evaluation: {mistake}.") from None

    def _episodes_remain(self) -> bool:
        board = self.envs.board
        numbers = board.episode * board.envs + np.arange(board.envs)
        return bool(numbers.min() < (self.plan.episodes or 0))

    def close(self) -> None:
        self.envs.close()


@contextmanager
def _own_global_generators() -> Iterator[None]:
    """An env that draws from the global generators must not carry evaluation into training."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
