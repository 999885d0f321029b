"""Tiny games for several agents."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """Keeps PettingZoo's books. A subclass has `deal`, `move` and `observe`."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["player_0", "player_1"]

    def reset(self, seed=None, options=None):
        self.generator, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.rewards, self._cumulative_rewards = self.for_all(0), self.for_all(0)
        self.terminations, self.truncations = self.for_all(False), self.for_all(False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection, self.time = self.agents[0], 0
        self.deal()

    def for_all(self, value):
        return dict.fromkeys(self.agents, value)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.time += 1
        self.move(agent, action)
        self._accumulate_rewards()
        self._deads_step_first()


class Script(Turns):
    """Three players, of whom a moves twice, then b, c and a. Each sees the time.

    c starts with 7 points. b leaves after its move, and the others end together.
    """

    MOVERS = "aabcaa"
    PAY = ({"b": 1}, {"a": 2}, {"a": 3, "b": 4}, {"a": 5}, {"a": 6, "c": -6})

    def __init__(self, truncates=False):
        self.metadata, self.possible_agents, self.truncates = {}, list("abc"), truncates
        self.observed = []

    def observation_space(self, agent):
        return Discrete(6)

    def action_space(self, agent):
        return Discrete(2)

    def deal(self):
        self._cumulative_rewards["c"], self.observed = 7, []

    def observe(self, agent):
        self.observed.append(agent)
        return self.time

    def move(self, agent, action):
        self.rewards |= self.PAY[self.time - 1]
        self.infos[agent], self.agent_selection = {"bonus": self.time}, self.MOVERS[self.time]
        if self.time == 3:
            self.terminations["b"] = True
        if self.time == 5:
            (self.truncations if self.truncates else self.terminations).update(self.for_all(True))


class Nim(Turns):
    """Players take 1 or 2 stones, and the last stone wins. Leaving a multiple of 3 is perfect."""

    def __init__(self, heaps=(4, 5, 7, 8), prize=1, render_mode=None):
        super().__init__()
        self.heaps, self.prize = heaps, prize

    def observation_space(self, agent):
        return Dict(heap=Discrete(max(self.heaps) + 1), action_mask=Box(0, 1, (2,), np.int8))

    def action_space(self, agent):
        return Discrete(2)

    def deal(self):
        self.heap = int(self.generator.choice(self.heaps))

    def observe(self, agent):
        mask = np.int8([self.heap >= 1, self.heap >= 2])
        return {"heap": self.heap, "action_mask": mask, "words": f"{self.heap} stones"}

    def state(self):
        return np.float32([self.heap])

    def render(self):
        return np.full((8, 8, 3), 20 * self.heap, np.uint8)

    def move(self, agent, action):
        self.heap -= 1 + int(action)
        assert self.heap >= 0
        self.agent_selection = other = self.agents[self.time % 2]
        if not self.heap:
            self.rewards = {agent: self.prize, other: -self.prize}
            self.terminations = self.for_all(True)


def perfect(observation):
    assert observation["words"] == f"{observation['heap']} stones"
    return int(observation["heap"] % 3 == 2)


def grabbing(observation):
    return 1


class Recall(Turns):
    """The first player sees a bit, and must say it on its second turn. It is paid a move later.

    The second player's 1 to 3 moves lie between its turns.
    """

    def observation_space(self, agent):
        return Discrete(4)

    def action_space(self, agent):
        return Discrete(2)

    def deal(self):
        self.bit, waits = int(self.generator.integers(2)), self.generator.integers(1, 4)
        self.movers = [0, *[1] * waits, 0, 1, 0]

    def observe(self, agent):
        return 3 if agent == "player_1" else 2 if self.time else self.bit

    def move(self, agent, action):
        self.agent_selection = self.agents[self.movers[self.time]]
        if agent == "player_0":
            self.answer = action
        if self.time == len(self.movers) - 1:
            self.rewards["player_0"] = float(self.answer == self.bit)
            self.terminations = self.for_all(True)


class Crowd(ParallelEnv):
    """All agents act for `length` steps, and `pay` gives their rewards."""

    length = 2

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Box(-1, 1, (1,))

    def look(self):
        spaces = {agent: self.observation_space(agent) for agent in self.possible_agents}
        return {agent: self.generator.random(each.shape) for agent, each in spaces.items()}

    def state(self):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.generator, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.look(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        rewards = self.pay([float(actions[agent][0]) for agent in self.agents])
        ended = dict.fromkeys(self.agents, self.time == self.length)
        self.agents = [] if self.time == self.length else self.agents
        return self.look(), dict(zip(ended, rewards, strict=True)), ended, {}, {}


class Opposites(Crowd):
    """The left agents are paid for going left, and the right one, ten times, for going right."""

    def __init__(self, unlike=True, names=("left_0", "right_0", "left_1")):
        self.possible_agents, self.unlike = list(names), unlike

    def observation_space(self, agent):
        return Box(0, 1, (1 + (self.unlike and agent == self.possible_agents[1]),))

    def pay(self, moves):
        return [-moves[0], 10 * moves[1], -moves[2]]


class Briefed(Opposites):
    """What an agent sees stays the same all through an episode."""

    def look(self):
        if self.time == 0:
            self.briefing = super().look()
        return self.briefing


class Payments(Crowd):
    """Two agents, whose rewards are related as `kind` says."""

    length = 4

    def __init__(self, kind):
        self.possible_agents, self.kind = ["hunter_0", "prey_0"], kind

    def pay(self, moves):
        (a, b), is_last = moves, self.time == self.length
        catch = 10 * (a > 0.6)
        return {
            "nothing": (0, 0),
            "shared": (a + b, a + b),
            "unrelated": (a, b),
            "unrelated, of opposite signs": (a + 2, b - 2),
            "zero-sum": (a - b, b - a),
            "one prize": (is_last * (a > b), is_last * (a <= b)),
            "zero-sum with costs": (a - b - 0.2 * a * a, b - a - 0.2 * b * b),
            "a chase with a fence": (catch, -catch - 60 * (a < -0.6) * (b > 0)),
        }[self.kind]
