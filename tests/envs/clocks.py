"""One small task, written for each kind of back end.

An observation holds the time and a random number. Each step pays 1, action 1 stops the clock for
good, and the episode is truncated when the time reaches `limit`.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv

from rlctl.envs.simulator import Simulator, Step

FACE = Dict(noise=Box(0, 1, (2,)), time=Discrete(100))


class Clock(gymnasium.Env):
    observation_space, action_space = FACE, Discrete(2)

    def __init__(self, limit):
        self.limit = limit

    def look(self):
        return {"noise": self.np_random.random(2, np.float32), "time": self.time}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time += 1
        return self.look(), 1.0, bool(action), self.time == self.limit, {}


class SharedClock(ParallelEnv):
    """Two agents watch one clock, and either can stop it."""

    def __init__(self, limit):
        self.metadata, self.render_mode = {"name": "shared clock"}, None
        self.clock, self.possible_agents = Clock(limit), ["watcher_0", "watcher_1"]

    def observation_space(self, agent):
        return Clock.observation_space

    def action_space(self, agent):
        return Clock.action_space

    def for_all(self, values):
        return tuple(dict.fromkeys(self.possible_agents, value) for value in values)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.for_all(self.clock.reset(seed=seed))

    def step(self, actions):
        outcome = self.clock.step(max(actions.values()))
        if outcome[2] or outcome[3]:
            self.agents = []
        return self.for_all(outcome)


class PassedClock(AECEnv):
    """Two agents hold one clock in turn, and both are paid for each step."""

    observation_space, action_space = SharedClock.observation_space, SharedClock.action_space

    def __init__(self, limit):
        self.clock, self.possible_agents = Clock(limit), ["holder_0", "holder_1"]

    def observe(self, agent):
        return self.face

    def show(self, face, *outcome):
        self.face, self.agent_selection = face, self.agents[face["time"] % 2]
        self.rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys(self.agents, value) for value in outcome
        )

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.show(self.clock.reset(seed=seed)[0], 0, False, False, {})

    def step(self, action):
        self.show(*self.clock.step(action))


class Clocks(Simulator):
    observation_space, action_space = FACE, Discrete(2)

    def __init__(self, num_envs, limit, resets_within_step=True, shows_final=True):
        self.num_envs, self.limit, self.shows_final = num_envs, limit, shows_final
        self.resets_within_step, self.closings = resets_within_step, 0

    def look(self):
        noise = self.generator.random((len(self.times), 2))
        return {"noise": noise, "time": self.times.copy()}

    def reset(self, seed):
        self.generator = np.random.default_rng(seed)
        self.times = np.zeros(self.num_envs * self.agents, int)
        self.ended = np.zeros(len(self.times), bool)
        return Step(self.look())

    def step(self, actions):
        playing = ~self.ended
        self.times = (self.times + 1) * playing
        terminated, truncated = playing & (actions == 1), self.times == self.limit
        if not self.resets_within_step:
            self.ended = terminated | truncated
            return Step(self.look(), playing, terminated, truncated)
        shown, ended = self.look(), terminated | truncated
        final = shown | {"time": np.where(ended, self.times, -1)}  # nonsense where it goes on
        self.times[ended] = shown["time"][ended] = 0
        shown["noise"] = np.where(ended[:, None], 1 - shown["noise"], shown["noise"])
        return Step(shown, 1.0, terminated, truncated, final if self.shows_final else None)

    def close(self):
        self.closings += 1


class ChessClocks(Clocks):
    """Two players take turns, and only the critic sees the time."""

    agents, takes_turns, policy = 2, True, "player"

    def __init__(self, num_envs, limit, takes_turns=True):
        super().__init__(num_envs, limit)
        self.takes_turns, self.roles = takes_turns, {"time": "critic"}

    def waiting(self):
        return self.times % 2 != np.arange(len(self.times)) % 2

    def reset(self, seed):
        return super().reset(seed)._replace(waiting=self.waiting())

    def step(self, actions):
        moves = np.repeat(actions[~self.waiting()], 2)
        return super().step(moves)._replace(waiting=self.waiting())
