"""Judges whether an env's agents play against each other, from games of random moves.

The games are the same whatever the run's seed, so all runs on one env agree.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from rlctl.envs.check.findings import Findings
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.opening import open_envs
from rlctl.envs.protocol import EnvBatch
from rlctl.envs.random_actions import choose_at_random
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array
from rlctl.envs.surroundings import own_global_generators

MOST_ACTIONS, MOST_GAMES = 8192, 200
FIRST_LOOK = 128  # ticks; the evidence is weighed again whenever they have doubled
LEAST_SAMPLES = 16
LEAST_GAMES = 4  # before equal rewards count as cooperation, since a game may pay only at its end
# The correlations from which on returns cancel out, and two teams' rewards oppose each other. The
# first is stricter, since the mean return still means something in a social dilemma.
CANCELLING, OPPOSED = -0.7, -0.5
STANDARD_ERRORS = 3


def is_competitive(settings: EnvSettings, findings: Findings) -> bool:
    """Plays until the evidence is clear or its allowance is spent.

    A batched env's steps can be costly, so it is tried only if it takes turns. A fault in these
    games is left for the run to find and report in its place.
    """
    if findings.agents == 1 or (findings.is_simulator and not findings.policies[0].takes_turns):
        return False
    evidence = Evidence([spaces.agents for spaces in findings.policies])
    trial = replace(settings, num_envs=1, workers=0, heuristic=None, backend="gymnasium")
    with own_global_generators(), closing(open_envs(trial, findings, EpisodePlan(0), 1)) as envs:
        with suppress(Exception):
            for _ in _play(envs, evidence, MOST_ACTIONS // findings.actions_per_tick):
                if evidence.is_clear():
                    break
        if findings.instance:  # the run goes on with this very env
            envs.start_over()
    return evidence.shows_opposition()


class Evidence:
    """What random games have paid. The agents are numbered policy by policy."""

    def __init__(self, team_sizes: list[int]) -> None:
        self.team_sizes, self.agents = team_sizes, sum(team_sizes)
        self.starts = np.cumsum([0, *team_sizes[:-1]])  # each policy's first agent
        self.rewards: list[Array] = []  # all agents' rewards, at each step that paid any
        self.returns: dict[int, Array] = defaultdict(lambda: np.zeros(self.agents))  # by game

    def is_clear(self) -> bool:
        rewards = np.array(self.rewards)
        if len(rewards) < LEAST_SAMPLES:
            return False
        are_equal = len(self.returns) >= LEAST_GAMES and (rewards == rewards[:, :1]).all()
        return bool(are_equal) or self.shows_opposition()

    def shows_opposition(self) -> bool:
        if not self.rewards:
            return False
        rewards = np.array(self.rewards)
        if sum_to_zero(rewards) or sum_to_zero_but_for_step_cost(rewards):
            return True
        teams = np.add.reduceat(rewards, self.starts, axis=1)
        pairs = (teams[:, pair] for pair in combinations(range(len(self.starts)), 2))
        returns = np.array(list(self.returns.values()))
        return cancel_out(returns) or any(map(move_apart, pairs))


def sum_to_zero(rows: Array) -> bool:
    """Whether each row does, but for rounding."""
    return bool((np.abs(rows.sum(1)) <= 1e-4 * np.abs(rows).sum(1)).all())


def sum_to_zero_but_for_step_cost(rows: Array) -> bool:
    """Whether most rows pay all agents one same amount, and the rest sum to zero beside it."""
    cost = np.median(rows)
    others = rows[(rows != cost).any(1)]
    is_usual = 0 < len(others) < len(rows) / 2
    return is_usual and (sum_to_zero(others) or sum_to_zero(others - cost))


def cancel_out(returns: Array) -> bool:
    """Whether the sum of the agents' returns varies far less than its parts. [games, agents]

    Var(sum) / ΣVar - 1 is 0 for unrelated agents and -1 for a constant sum. For two agents with
    the same spread it is their correlation.
    """
    if len(returns) < LEAST_SAMPLES or not (spread := returns.var(0).sum()):
        return False
    return _is_below(CANCELLING, returns.sum(1).var() / spread - 1, len(returns))


def move_apart(rewards: Array) -> bool:
    """Whether one team's reward falls as the other's rises, where both are paid. [steps, 2]

    This finds hunters and prey, whose returns also hold terms that the other side does not share.
    """
    changes = np.diff(rewards * rewards.all(1, keepdims=True), axis=0)
    changes = changes[changes.any(1)]
    if len(changes) < LEAST_SAMPLES or not changes.std(0).all():
        return False
    return _is_below(OPPOSED, np.corrcoef(changes.T)[0, 1], len(changes))


def _is_below(limit: float, correlation: float, samples: int) -> bool:
    """Whether it reaches the limit, and is below 0 beyond luck by Fisher's transformation."""
    return bool(correlation <= min(limit, -math.tanh(STANDARD_ERRORS / math.sqrt(samples - 3))))


def _play(envs: EnvBatch, evidence: Evidence, ticks: int) -> Iterator[None]:
    """Plays at random, and pauses whenever it is time to weigh the evidence."""
    generator, look, num_envs = np.random.default_rng(0), FIRST_LOOK, envs.buffers.num_envs
    envs.begin()
    for tick in range(1, ticks + 1):
        for buffers in envs.policies.values():
            choose_at_random(buffers, generator)
        envs.send()
        for episode in envs.receive():
            place = episode.slot % evidence.team_sizes[episode.policy]
            agent = evidence.starts[episode.policy] + place
            evidence.returns[envs.index_of(episode)][agent] += episode.score
        rewards = np.hstack([b.reward[:, 0].reshape(num_envs, -1) for b in envs.policies.values()])
        evidence.rewards.extend(rewards[rewards.any(1)].astype(float))
        if len(evidence.returns) > MOST_GAMES:
            return
        if tick == look:
            look *= 2
            yield
