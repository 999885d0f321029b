"""Tiny envs, each of which needs one feature. The best return is 1 unless it says otherwise."""

import os
from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Text, Tuple
from pettingzoo import ParallelEnv


class Quiz(gym.Env):
    """Draws a hidden bit, shows something for `length` steps, and marks the last action."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    length = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return self.show(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        done = self.time == self.length
        reward = float(self.mark(action)) if done else 0.0
        return self.show(), reward, done, False, self.info()

    def show(self):
        return np.float32([self.bit])

    def mark(self, action):
        return action == self.bit

    def info(self):
        return {}


# Each is a space, and the two of its values that stand for a bit.
SPACES = {
    "offset": (Discrete(3, start=-1), [-1, 1]),
    "grid": (MultiDiscrete([[2, 3], [4, 5]]), np.array([[[0, 2], [3, 0]], [[1, 0], [1, 4]]])),
    "switches": (MultiBinary([2, 2]), np.int8([[[0, 1], [1, 1]], [[1, 0], [1, 0]]])),
    "double": (Box(10, 14, (2, 1), np.float64), np.array([[[11.0], [13.0]], [[13.0], [11.0]]])),
    "whole": (Box(-2, 5, (2,), np.int16), np.int16([[-1, 4], [3, 0]])),
    "infinite": (Box(-np.inf, np.inf, (1,)), np.float32([[-1], [1]])),
    "one_sided": (Box(5, np.inf, (1,)), np.float32([[5.2], [7]])),
    "tuple": (Tuple([Discrete(32), Discrete(11), Discrete(2)]), [(20, 3, 0), (12, 10, 1)]),
    "nested": (
        Dict(arm=Dict(force=Box(-2, 2, (1,)), grip=Discrete(2)), mode=Tuple([Discrete(3)])),
        [
            {"arm": {"force": np.float32([-1]), "grip": 1}, "mode": (2,)},
            {"arm": {"force": np.float32([1]), "grip": 0}, "mode": (0,)},
        ],
    ),
}


class Echo(Quiz):
    """Sees one of two values of a space, and earns 1 for coming near the same value."""

    def __init__(self, space):
        self.observation_space, self.values = deepcopy(SPACES[space])
        self.action_space = self.observation_space

    def show(self):
        return self.values[self.bit]

    def mark(self, action):
        got, wanted = (gym.spaces.flatten(self.action_space, x) for x in (action, self.show()))
        return 1 - np.abs(got.astype(float) - wanted).mean()


class Worded(Quiz):
    def __init__(self, graph=False):
        other = Graph(Box(0, 1, (1,)), None) if graph else Text(9)
        self.observation_space = Dict(bit=Box(0, 1, (1,)), mission=other)

    def show(self):
        return {"bit": super().show(), "mission": "say it"}


class Walk(gym.Env):
    """One seeded walk, told in several ways that must all mean the same."""

    observation_space = Dict(place=Box(-9, 9, (2,)), time=Discrete(9), speed=Box(-9, 9, (1,)))
    action_space = Discrete(3)

    def __init__(self, style="clean"):
        self.style, self.place, self.mask, self.shared = style, np.zeros(2, "f"), np.ones(3), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:], self.time = self.np_random.integers(-2, 3, 2), 0
        return self.tell(0)

    def step(self, action):
        self.time += 1
        self.place[self.time % 2] += action - 1
        observation, info = self.tell(action - 1)
        reward, ended = -float(abs(self.place).sum()), not self.place.any()
        if self.style == "scalars":
            reward, ended = np.float32(reward), np.bool_(ended)
        if self.style == "arrays":
            reward, ended = np.array([reward]), np.array([ended])
        if self.style == "lists":
            reward = int(reward)
        return observation, reward, ended, self.time == 6, info

    def tell(self, speed):
        self.mask[:] = np.arange(3) != self.time % 4
        self.shared.update(action_mask=self.mask, time=self.time)
        observation = {"place": self.place, "time": self.time, "speed": np.float32([speed])}
        if self.style == "lists":
            observation |= {"place": self.place.tolist(), "speed": speed}
            return observation, self.shared | {"action_mask": self.mask.tolist()}
        if self.style == "arrays":
            observation["time"] = np.array([self.time])
        told = observation, self.shared
        return told if self.style == "reused" else deepcopy(told)


class OldReset(Quiz):
    def reset(self):
        return super().reset()[0]


class OldStep(Quiz):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class Misshapen(Quiz):
    observation_space = Box(0, 1, (3,))


class Faulty(Quiz):
    """Goes wrong once, on this object's step number `at`."""

    length = 7

    def __init__(self, fault, at=40, spare=None):
        self.fault, self.left = fault, None if os.getpid() == spare else at

    def step(self, action):
        observation, reward, *ends, info = super().step(action)
        self.left = self.left and self.left - 1
        match self.left == 0 and self.fault:
            case "reward":
                reward = np.nan
            case "observation":
                observation[0] = np.inf
            case "stream":
                info = {"bonus": np.nan}
            case "pair":
                reward = [1.0, 2.0]
            case "raise":
                raise ZeroDivisionError("the arm fell off")
            case "die":
                os._exit(3)
        return observation, reward, *ends, info


class Needle(Quiz):
    """Sees nothing. Three of its actions are legal, the same three or new ones each episode."""

    def __init__(self, by="info", actions=50, moving=True, render_mode=None):
        self.by, self.moving, self.action_space = by, moving, Discrete(actions)
        if by == "observation":
            self.observation_space = Dict(action_mask=MultiBinary(actions), bit=Box(0, 1, (1,)))
        if by == "method":
            self.action_masks = lambda: self.mask

    def show(self):
        self.mask, count = np.zeros(self.action_space.n, np.int8), self.action_space.n
        self.mask[self.np_random.choice(count, 3, False) if self.moving else slice(3)] = 1
        blank = np.float32([0])
        return {"action_mask": self.mask, "bit": blank} if self.by == "observation" else blank

    def info(self):
        return {"action_mask": self.mask} if self.by == "info" else {}

    def mark(self, action):
        return self.mask[action]

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Cornered(Quiz):
    """Has no legal action at step `at` of its 3."""

    length = 3

    def __init__(self, at, truncate=False):
        self.at, self.truncate = at, truncate

    def info(self):
        return {"action_mask": np.full(2, self.time != self.at)}

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done and not self.truncate, done and self.truncate, info


class Cue(Quiz):
    """Shows the bit at step 0 only. Action 2 waits, and is all that is legal until `choice`."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(3)

    def __init__(self, choice=5):
        self.choice, self.length = choice, choice + 1

    def show(self):
        return np.float32([(2 * self.bit - 1) * (self.time == 0), self.time == self.choice])

    def info(self):
        now = self.time == self.choice
        return {"action_mask": np.array([now, now, not now])}


class Bonus(Quiz):
    """The reward prefers action 0 a little, and the bonus prefers action 1."""

    def step(self, action):
        observation, _, done, _, _ = super().step(action)
        return observation, 0.2 * (action == 0), done, False, {"bonus": action}


class Lock(gym.Env):
    """Eight digits in a row, of which chance finds one in 65,536. A wrong one ends it."""

    observation_space, action_space = Discrete(9), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        right = action == combination(self.time)
        self.time += right
        opened = self.time == 8
        return self.time, float(opened), opened or not right, False, {"is_success": opened}


def combination(time):
    return time * time % 7 % 4


def shrug(observation):
    return None


class Counter(gym.Env):
    """Counts its steps, earns 1 for each, and never ends by itself."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, pace=1):
        self.pace = pace

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += self.pace
        return np.float32([self.time]), 1.0, False, False, {"tick": 1}


class Fickle(Quiz):
    """Pays only if the same action comes 12 times in a row."""

    length = 12
    action_space = Discrete(4)

    def step(self, action):
        self.streak = action == self.bit and (self.time == 0 or self.streak)
        return super().step(action)

    def mark(self, action):
        return self.streak


def picture(shape, bit, generator):
    """Noise, with a bright patch in its top or its bottom half."""
    image = generator.integers(0, 60, shape, np.uint8)
    half = shape[0] // 2
    image[bit * half : (bit + 1) * half, 2:-2] += 180
    return image


class Pixels(Quiz):
    """The bit is in a picture, and the action is a choice or a number."""

    def __init__(self, shape=(20, 20, 3), real=False):
        self.observation_space, self.real = Box(0, 255, tuple(shape), np.uint8), real
        self.action_space = Box(-1, 1, (1,)) if real else Discrete(2)

    def show(self):
        return picture(self.observation_space.shape, self.bit, self.np_random)

    def mark(self, action):
        return (action[0] > 0 if self.real else action) == self.bit


class Cameras(Quiz):
    """Two cameras and a vector hold a bit each. The action must name all three."""

    observation_space = Dict(
        front=Box(0, 255, (20, 24, 3), np.uint8),
        joints=Box(0, 1, (1,)),
        wrist=Box(0, 255, (1, 20, 20), np.uint8),
    )
    action_space = Discrete(8)

    def show(self):
        self.bits = self.np_random.integers(2, size=3) if self.time == 0 else self.bits
        return {
            "front": picture((20, 24, 3), self.bits[0], self.np_random),
            "joints": np.float32(self.bits[1:2]),
            "wrist": picture((20, 20), self.bits[2], self.np_random)[None],
        }

    def mark(self, action):
        return action == self.bits @ [4, 2, 1]


class Robot(Cameras):
    """Cameras, masks, memory and mixed actions at once.

    The front camera goes dark after step 0. At step 1 its bit picks the tool, and the wrist's
    picks the direction of the force. One tool in four is broken, and using it is an error.
    """

    action_space, length = Dict(force=Box(-2, 2, (1,)), tool=Discrete(4, start=1)), 2

    def show(self):
        observation = super().show()
        observation["front"] *= self.time == 0
        return observation

    def info(self):
        self.mask = np.arange(1, 5) != self.np_random.integers(3, 5)
        return {"action_mask": {"force": None, "tool": self.mask}}

    def step(self, action):
        assert self.mask[action["tool"] - 1], "a broken tool"
        return super().step(action)

    def mark(self, action):
        return action["tool"] == 1 + self.bits[0] and (action["force"][0] > 0) == self.bits[2]


class Relay(ParallelEnv):
    """Agent n joins at step n, and echoes its own bit for 2 steps, at 0.5 each.

    The last agent is truncated, and the others terminate.
    """

    def __init__(self, tidy=True, unlike=False):
        self.metadata, self.render_mode = {"name": "relay"}, None
        self.possible_agents, self.tidy, self.unlike = ["a0", "a1", "a2"], tidy, unlike

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(3 + (self.unlike and agent == "a2"))

    def reset(self, seed=None, options=None):
        self.generator, self.time, self.agents = np.random.default_rng(seed), 0, ["a0"]
        return self.look()

    def look(self):
        self.bits = {agent: int(self.generator.integers(2)) for agent in self.agents}
        return self.bits, {agent: {"action_mask": [1, 1, 0]} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.possible_agents[max(self.time - 1, 0) : self.time + 1]
        assert 2 not in actions.values()
        rewards = {agent: 0.5 * (action == self.bits[agent]) for agent, action in actions.items()}
        self.time += 1
        self.agents += self.possible_agents[self.time : self.time + 1]
        observations, infos = self.look()
        done = {agent: self.time >= int(agent[1]) + 2 for agent in self.agents}
        if self.tidy:
            self.agents = [agent for agent in self.agents if not done[agent]]
        terminations = {agent: ended and agent != "a2" for agent, ended in done.items()}
        truncations = {agent: ended and agent == "a2" for agent, ended in done.items()}
        return observations, rewards, terminations, truncations, infos


def turn_based():
    from pettingzoo.utils import parallel_to_aec

    return parallel_to_aec(Relay())
