"""Plays seeded episodes in parallel, and sums them up in raw reward."""

import statistics
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from rlctl.acting.actor import Actor, noise_generator
from rlctl.engine import Engine
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.findings import Findings
from rlctl.envs.opening import open_envs
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import own_global_generators, seed_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.errors import RlctlError
from rlctl.nets.model import Model
from rlctl.reports.intervals import mean_interval
from rlctl.storage.checkpoint import Mode

# Rounding can vary with the batch's size and physics amplifies it, so the size never varies,
# however few the envs.
BATCH = 16

# Called with the envs after each step, and before the first, with the episodes that just ended.
Watcher = Callable[[EnvBatch, Sequence[Episode]], None]


@dataclass(frozen=True)
class Evaluation:
    """An evaluation's results. Episode i was seeded `seed + i`, and its agents are averaged."""

    returns: list[float]
    lengths: list[int]
    seed: int
    mode: Mode
    cut: int  # how many episodes met evaluation's cap on steps
    distinct: int  # how many differed from all earlier ones, in an observation or the return
    step: int | None = None  # of the checkpoint that played

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def ci95(self) -> tuple[float, float]:
        """An episode that repeats another is no further evidence, and does not narrow it."""
        return mean_interval(self.returns, self.distinct)

    def as_json(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in ("mean_return", "std_return", "ci95")}
        return summary | vars(self)


def episode_index(buffers: StepBuffers, episode: Episode) -> int:
    """Which of an evaluation's episodes an agent played in."""
    return episode.number * buffers.num_envs + episode.slot // buffers.spaces.agents


class Fingerprints:
    """Keeps a checksum of all that each slot sees in its episode."""

    def __init__(self, buffers: StepBuffers, episodes: int) -> None:
        slots = min(buffers.num_envs, episodes) * buffers.spaces.agents  # the others' do not count
        self.buffers, self.running = buffers, [0] * slots
        self.rows = [
            (slot, array[slot : slot + 1].data)
            for array in buffers.observations
            for slot in range(slots)
        ]

    def take_in(self) -> None:
        running, valid = self.running, self.buffers.valid[: len(self.running)].tolist()
        for slot, row in self.rows:
            if valid[slot]:
                running[slot] = zlib.crc32(row, running[slot])

    def pop(self, episode: Episode) -> tuple[int, float]:
        checksum, self.running[episode.slot] = self.running[episode.slot], 0
        return checksum, episode.score


class Evaluator:
    """Plays the same episodes on each call, on envs that start over each time."""

    def __init__(
        self,
        model: Model,
        settings: EnvSettings,
        findings: Findings,
        plan: EpisodePlan,
        engine: Engine,
        cores: int,
    ) -> None:
        self.model, self.plan, self.engine = model, plan, engine
        self.name, self.count = settings.id, plan.episodes or 0
        num_envs = min(settings.num_envs, self.count)
        if not findings.is_simulator:
            num_envs = findings.num_envs or min(num_envs, BATCH)
        with own_global_generators():
            seed_global_generators(plan.seed)
            self.envs = open_envs(replace(settings, num_envs=num_envs), findings, plan, cores)
        rows = max(BATCH, self.envs.buffers.num_envs) * findings.spaces.agents
        self.memory = torch.zeros(rows, model.actor_memory, device=engine.device)
        engine.pin(self.envs.buffers.block)
        self.actors: dict[Mode, Actor] = {}

    def run(self, mode: Mode, watchers: Sequence[Watcher] = ()) -> Evaluation:
        buffers, fingerprints = self.envs.buffers, Fingerprints(self.envs.buffers, self.count)
        played: dict[int, list[Episode]] = defaultdict(list)
        seen: dict[int, list[tuple[int, float]]] = defaultdict(list)
        lengths: dict[int, int] = {}
        began = np.zeros_like(buffers.began)  # as it was before the step, which may begin another
        with own_global_generators():
            for ended in self._steps(self._actor(mode)):
                for episode in ended:
                    index = episode_index(buffers, episode)
                    played[index].append(episode)
                    seen[index].append(fingerprints.pop(episode))
                    # An agent's own length falls short if it joined late or had to wait.
                    lengths[index] = int(buffers.tick[0] - began[index % buffers.num_envs])
                began[:] = buffers.began
                fingerprints.take_in()
                for watch in watchers:
                    watch(self.envs, ended)
        episodes = [played[index] for index in sorted(played)]
        return Evaluation(
            returns=[sum(e.score for e in each) / len({e.slot for e in each}) for each in episodes],
            lengths=[lengths[index] for index in sorted(played)],
            seed=self.plan.seed,
            mode=mode,
            cut=sum(any(e.cut for e in each) for each in episodes),
            distinct=len({tuple(each) for each in seen.values()}),
        )

    def _actor(self, mode: Mode) -> Actor:
        generator = noise_generator(self.plan.seed) if mode == "sample" else None
        if mode not in self.actors:
            self.actors[mode] = Actor(
                self.model, self.envs.buffers, self.engine, self.memory, generator
            )
        self.actors[mode].generator = generator
        return self.actors[mode]

    def _steps(self, actor: Actor) -> Iterator[Sequence[Episode]]:
        """Plays until every episode has ended, and yields those that each step ends."""
        envs, buffers, steps = self.envs, self.envs.buffers, 0
        # Env i plays episodes i, i + num_envs and so on, so short ones cannot crowd out long ones.
        shares = (self.count - np.arange(buffers.num_envs) - 1) // buffers.num_envs + 1
        try:
            envs.start_over()
            envs.begin()
            yield []
            while np.count_nonzero(buffers.episode[: self.count] < shares[: self.count]):
                actor.act()
                steps += 1
                envs.send()
                yield list(envs.receive())
        except EnvMistake as mistake:
            raise RlctlError(
                f"{self.name}, at step {steps:,} of an evaluation: {mistake}."
            ) from None

    def close(self) -> None:
        self.envs.close()
