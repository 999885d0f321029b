"""Tiny envs for the algorithms' tests."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rlctl.envs.simulator import Simulator, Step


class Constant(gymnasium.Env):
    """Reward 1 a step, for `length` steps."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=10**9, reals=0):
        self.length = length
        if reals:
            self.action_space = spaces.Box(-1, 1, (reals,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.ones(1, np.float32), 1.0, self.time == self.length, False, {}


class Turns(Simulator):
    """The agents move in turn, each move pays 1, and a time limit comes after five moves."""

    observation_space, action_space = Constant.observation_space, Constant.action_space

    def __init__(self, num_envs, agents=2):
        self.num_envs, self.agents, self.takes_turns = num_envs, agents, agents > 1
        self.seats = np.tile(np.arange(agents), num_envs)
        self.ones = np.ones((len(self.seats), 1), np.float32)

    def waiting(self):
        return self.seats != self.time % self.agents

    def reset(self, seed):
        self.time = 0
        return Step(self.ones, waiting=self.waiting())

    def step(self, actions):
        reward, self.time = 1.0 - self.waiting(), (self.time + 1) % 5
        return Step(self.ones, reward, truncated=self.time == 0, waiting=self.waiting())


class Bandit(Constant):
    """Arm 1 pays 1, and arm 0 nothing."""

    def __init__(self, camera=0):
        if camera:
            self.observation_space = spaces.Box(0, 255, (camera, camera, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.high, {}

    def step(self, action):
        return self.observation_space.high, float(action), True, False, {}


class Aim(gymnasium.Env):
    """The best action is the cue, which is seen as `offset + spread * cue`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, scale=1.0, offset=0.0, spread=1.0):
        self.scale, self.offset, self.spread = scale, offset, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.cue(), {}

    def cue(self):
        self.target = self.np_random.uniform(-0.8, 0.8)
        return np.array([self.offset + self.spread * self.target])

    def step(self, action):
        self.time += 1
        reward = -self.scale * abs(float(action[0]) - self.target)
        return self.cue(), reward, self.time == 4, False, {}


class Everything(gymnasium.Env):
    """Each kind of entry and action, a mask and a second reward, with or without a camera."""

    action_space = spaces.Dict(
        {"push": spaces.Box(-2, 3, (2,)), "pick": spaces.MultiDiscrete([3, 3, 2])}
    )

    def __init__(self, camera=0, smooth=False):
        entries = {"place": spaces.Box(-1, 1, (3,)), "kind": spaces.Discrete(4)}
        if camera:
            entries["camera"] = spaces.Box(0, 255, (camera, camera, 3), np.uint8)
        self.observation_space = spaces.Dict(entries)
        if smooth:
            self.action_space = spaces.Dict({"push": self.action_space["push"]})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observe()

    def observe(self):
        self.seen = self.observation_space.sample()
        mask = np.ones(8, bool)
        mask[self.seen["kind"]] = False
        return self.seen, {"action_mask": mask, "bonus": float(self.seen["kind"])}

    def step(self, action):
        reward = -abs(action["push"][0] - self.seen["place"][0]) + action.get("pick", [0])[0]
        ending = self.np_random.random()
        observation, info = self.observe()
        return observation, reward, ending < 0.05, ending > 0.95, info


class Pennies(Simulator):
    """Two players choose in turn, unseen. The first wins 2 if both take 0, and 1 if both take 1.

    At the equilibrium each takes 0 a third of the time. A player observes only its seat.
    """

    observation_space, action_space = Constant.observation_space, Constant.action_space
    agents, takes_turns = 2, True

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.seats = np.tile(np.arange(2), num_envs)

    def show(self, *outcome):
        seen = self.seats[:, None].astype(np.float32)
        return Step(seen, *outcome, waiting=self.seats != self.turn)

    def reset(self, seed):
        self.turn, self.first = 0, np.zeros(self.num_envs, int)
        return self.show()

    def step(self, actions):
        self.turn = 1 - self.turn
        if self.turn:
            self.first = actions[::2].copy()
            return self.show()
        won = (self.first == actions[1::2]) * (2.0 - self.first)
        return self.show(np.repeat(won, 2) * (1 - 2 * self.seats), True)


class Tug(Constant):
    """The action is paid as the reward, and again as the stream `other`."""

    def __init__(self):
        super().__init__(reals=1)

    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {"other": float(action[0])}


class Odometer(gymnasium.Env):
    """Shows and pays how many steps it has taken. Its fourth step ends the episode."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        ends = (self.time == 4 and self.terminates, self.time == 4 and not self.terminates)
        return np.full(1, self.time, np.float32), float(self.time), *ends, {}


def odometers(num_envs, terminates=False):
    """A batched env that resets within its step."""
    makers = [lambda: Odometer(terminates)] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
