"""Plays seeded episodes in parallel, and sums them up in raw reward."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlctl.acting.actor import noise_generator
from rlctl.acting.players import BATCH, ModelPlayer, Player
from rlctl.acting.results import Evaluation, Match
from rlctl.acting.sides import Sides, mean_return
from rlctl.engine import Engine
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.check.findings import Findings
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.episode_table import EpisodeTable
from rlctl.envs.opening import open_envs
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import own_global_generators, seed_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.errors import RlctlError
from rlctl.nets.model import Model
from rlctl.reports.display import OnProgress, ignore_progress
from rlctl.storage.checkpoint import Mode

# Called with the envs after each step, and before the first, with the episodes that just ended.
Watcher = Callable[[EnvBatch, Sequence[Episode]], None]
Games = dict[int, list[Episode]]  # the agents' episodes, by the index of the env's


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
        models: Mapping[str, Model],
        settings: EnvSettings,
        findings: Findings,
        plan: EpisodePlan,
        engine: Engine,
        cores: int,
        progress: OnProgress = ignore_progress,
    ) -> None:
        self.models, self.plan, self.engine, self.progress = models, plan, engine, progress
        self.name, self.count = settings.id, plan.episodes or 0
        num_envs = min(settings.count, self.count)
        if not findings.is_simulator:
            num_envs = findings.num_envs or min(num_envs, BATCH)
        with own_global_generators():
            seed_global_generators(plan.seed)
            self.envs = open_envs(replace(settings, num_envs=num_envs), findings, plan, cores)
        engine.pin(self.envs.block)
        self.players: dict[Mode, Player] = {}

    def run(self, mode: Mode, watchers: Sequence[Watcher] = ()) -> Evaluation:
        """The models play all the agents."""
        player = self._player(mode)
        player.start(noise_generator(self.plan.seed))
        games, figures = self._play(partial(player.act, {}), watchers)
        policies = {}
        for position, name in enumerate(self.envs.policies):
            own = [[each for each in game if each.policy == position] for game in games.values()]
            if any(own):
                policies[name] = fmean(map(mean_return, filter(None, own)))
        returns = list(map(mean_return, games.values()))
        info = _info_means([episode for game in games.values() for episode in game])
        return Evaluation(returns, mode=mode, policies=policies, info=info, **figures)

    def match(
        self,
        mode: Mode,
        opponent: Player,
        noise_seed: int,
        watchers: Sequence[Watcher] = (),
        *,
        as_new: bool = True,
    ) -> Match:
        """The models take each side in turn, and the opponent the others.

        A match that follows another at once can do without envs that are `as_new`.
        """
        player, sides = self._player(mode), Sides(self.envs)
        ours, theirs = noise_generator(noise_seed).spawn(2)
        player.start(ours)
        opponent.start(theirs)
        games, figures = self._play(
            partial(sides.act, player, opponent), watchers, as_new, sides.count
        )
        results = {index: sides.returns(index, game) for index, game in games.items()}
        by_policy = defaultdict(list)
        for index, (own, _) in results.items():
            by_policy[sides.policy_in(index)].append(own)
        return Match(
            [own for own, _ in results.values()],
            mode=mode,
            policies={name: fmean(returns) for name, returns in by_policy.items()},
            info=_info_means([each for n, game in games.items() for each in sides.own(n, game)]),
            margins=[own - fmean(others) for own, others in results.values()],
            outcomes=[int(np.sign(own - max(others))) for own, others in results.values()],
            has_chance=player.samples or opponent.samples,
            **figures,
        )

    def _player(self, mode: Mode) -> Player:
        if mode not in self.players:
            self.players[mode] = ModelPlayer(self.models, self.envs, self.engine, mode)
        return self.players[mode]

    def _play(
        self,
        act: Callable[[], None],
        watchers: Sequence[Watcher],
        as_new: bool = True,
        sides: int = 1,
    ) -> tuple[Games, dict[str, Any]]:
        """The games in order, and the fields of an `Evaluation` that are not about returns.

        The same game counts as distinct from each of the `sides`.
        """
        envs, buffers = self.envs, self.envs.buffers
        fingerprints = [Fingerprints(each, self.count) for each in envs.policies.values()]
        games: Games = defaultdict(list)
        seen: dict[int, list[tuple[int, float]]] = defaultdict(list)
        lengths: dict[int, int] = {}
        began = np.zeros_like(buffers.began)  # as it was before the step, which may begin another
        with own_global_generators():
            for ended in self._steps(act, as_new):
                for episode in ended:
                    index = envs.index_of(episode)
                    games[index].append(episode)
                    seen[index].append(fingerprints[episode.policy].pop(episode))
                    # An agent's own length falls short if it joined late or had to wait.
                    lengths[index] = int(buffers.tick[0] - began[index % buffers.num_envs])
                began[:] = buffers.began
                for each in fingerprints:
                    each.take_in()
                self.progress("evaluating", len(games), self.count)
                for watch in watchers:
                    watch(envs, ended)
        return dict(sorted(games.items())), {
            "lengths": [lengths[index] for index in sorted(games)],
            "seed": self.plan.seed,
            "cut": sum(any(each.cut for each in game) for game in games.values()),
            "distinct": len({(index % sides, *each) for index, each in seen.items()}),
        }

    def _steps(self, act: Callable[[], None], as_new: bool) -> Iterator[Sequence[Episode]]:
        """Plays until every episode has ended, and yields those that each step ends."""
        envs, buffers, steps = self.envs, self.envs.buffers, 0
        # Env i plays episodes i, i + num_envs and so on, so short ones cannot crowd out long ones.
        shares = (self.count - np.arange(buffers.num_envs) - 1) // buffers.num_envs + 1
        try:
            envs.start_over(as_new=as_new)
            envs.begin()
            yield []
            while np.count_nonzero(buffers.episode[: self.count] < shares[: self.count]):
                steps += 1
                act()
                envs.send()
                yield list(envs.receive())
        except EnvMistake as mistake:
            raise RlctlError(
                f"{self.name}, at step {steps:,} of an evaluation: {mistake}."
            ) from None

    def close(self) -> None:
        self.envs.close()


def _info_means(episodes: Sequence[Episode]) -> dict[str, float]:
    return EpisodeTable.of(episodes).info_means() if episodes else {}
