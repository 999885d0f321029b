"""Envs as people really write them. Most are `Match`, in which chance earns 2 and the best is 6."""

import argparse
import enum
import os
import random
import subprocess
import sys
from collections import defaultdict, deque
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from pettingzoo import ParallelEnv

COLOURS, ROUNDS = 3, 6


def unbounded(*shape, dtype=np.float32):
    return Box(-np.inf, np.inf, shape, dtype)


class Match(gym.Env):
    """Shows one of three colours, and pays 1 for naming it."""

    observation_space, action_space = Box(0, 1, (COLOURS,)), Discrete(COLOURS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        self.draw()
        return self.observation(), self.info()

    def step(self, action):
        reward = self.reward(action)
        self.round += 1
        self.draw()
        return self.observation(), reward, self.round == ROUNDS, False, self.info()

    def draw(self):
        self.colour = int(self.np_random.integers(COLOURS))

    def observation(self):
        return np.float32(np.arange(COLOURS) == self.colour)

    def reward(self, action):
        return float(action == self.colour)

    def info(self):
        return {}


# What the network sees


class Corner(Match):
    """Only the last row and column of the picture show the colour."""

    def __init__(self, side):
        self.observation_space = Box(0, 255, (side, side, 3), np.uint8)

    def observation(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[-1, :, self.colour] = picture[:, -1, self.colour] = 200
        return picture


class Scaled(Match):
    """Now and then, if it has a `glitch`, the sensor gives that in place of all its numbers."""

    def __init__(self, offset=0, scale=1, dtype="float32", glitch=None, chance=0.003):
        self.observation_space = unbounded(COLOURS, dtype=np.dtype(dtype))
        self.offset, self.scale, self.glitch, self.chance = offset, scale, glitch, chance

    def observation(self):
        seen = self.offset + self.scale * super().observation().astype(float)
        if self.np_random.random() < self.chance and self.glitch is not None:
            seen[:] = self.glitch
        return seen.astype(self.observation_space.dtype)


class Jolted(Match):
    """One env of a run meets one wild reading, or one wild reward, after 40 episodes."""

    def __init__(self, reading=None, reward=None):
        self.reading, self.wild_reward, self.steps = reading, reward, 0
        self.observation_space = unbounded(COLOURS)

    def strikes(self):
        return self.steps == 40 * ROUNDS + 2 and not Path("struck").exists()

    def reward(self, action):
        self.steps += 1
        if self.wild_reward and self.strikes():
            Path("struck").touch()
            return self.wild_reward
        return super().reward(action)

    def observation(self):
        if self.reading and self.strikes():
            Path("struck").touch()
            return np.full(COLOURS, self.reading, np.float32)
        return super().observation()


class Jackpot(Match):
    """Pays a trifle for colour 0, and a fortune at the end if the last colour was named."""

    def reward(self, action):
        return 1e-3 * (action == 0) + 1e6 * (self.round == ROUNDS - 1 and action == self.colour)


class Dial(Match):
    """The last two numbers are a setting that nothing depends on."""

    observation_space = unbounded(COLOURS + 2, dtype=np.float64)

    def __init__(self, setting=0.3):
        self.setting = setting

    def observation(self):
        return np.array([*super().observation(), self.setting, -self.setting])


class Ledger(Match):
    """A table with three axes: two small changes that show the colour, and a huge noisy volume."""

    def __init__(self, low, axis):
        self.observation_space, self.axis = Box(float(low), np.inf, (21, 21, 3)), axis

    def observation(self):
        volume = self.np_random.normal(5e6, 4e5)
        row = np.float32([1e-3 * (self.colour == 1), 1e-3 * (self.colour == 2), volume])
        return np.moveaxis(
            np.resize(row, (21, 21, 3) if self.axis == 2 else (21, 3, 21)), 2, self.axis
        )


class Throttle(Match):
    """Pays 1 at four fifths of the action's range, and less the further from there."""

    def __init__(self, top, dtype):
        self.top, self.action_space = top, Box(0, top, (1,), np.dtype(dtype))

    def reward(self, action):
        return 1 - abs(float(action[0]) / self.top - 0.8)


# What the env gives and takes


class Odd(Match):
    """From its `at`-th round on, it gives `value` for an entry of that `dtype` and `shape`."""

    def __init__(self, value, dtype="float32", shape=(3,), at=0):
        self.value, self.at = value, at
        self.space = Discrete(3) if dtype == "discrete" else Box(0, 100, tuple(shape), dtype)
        self.observation_space = Dict(sensor=self.space)

    def observation(self):
        usual = np.zeros(self.space.shape, self.space.dtype)
        return {"sensor": self.value if self.round >= self.at else usual}


class Masked(Match):
    """One wrong colour is forbidden, by the two numbers that it is given."""

    def __init__(self, legal=1, illegal=0):
        self.legal, self.illegal = float(legal), float(illegal)

    def info(self):
        forbidden = np.arange(COLOURS) == (self.colour + 1) % COLOURS
        return {"action_mask": np.where(forbidden, self.illegal, self.legal)}


def forbidden_colour(observation):
    return (observation.argmax() + 1) % COLOURS


def no_colour(observation):
    return COLOURS


class Hollow(Match):
    """What it shows after its end is of no use."""

    def __init__(self, last):
        self.last = {"none": None, "invalid": np.full(COLOURS, np.nan), "empty": np.zeros(0)}[last]

    def observation(self):
        return self.last if self.round == ROUNDS else super().observation()


class Fussy(Match):
    """Takes only actions of the very types that its space samples."""

    def __init__(self, nested=False):
        parts = Dict(gear=Discrete(2, start=1), keys=MultiDiscrete([2, 2]), force=Box(0, 1, ()))
        self.action_space = Tuple([Discrete(3), parts]) if nested else Discrete(3)

    def reward(self, action):
        assert types_in(action) == types_in(self.action_space.sample()), repr(action)
        return 0.0


def types_in(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return type(value), [types_in(part) for part in parts]
    return type(value), getattr(value, "dtype", None)


class Talkative(Match):
    def info(self):
        return {"terms": {"alive": 1.0, "arm": {"torque": np.array([2.5])}, "name": "text"}}


class Quitter(Match):
    def __init__(self, at):
        self.left = at
        if not at:
            sys.exit(0)

    def reward(self, action):
        self.left -= 1
        return super().reward(action) if self.left else sys.exit()


class Fog(gym.Env):
    """Two rooms look alike, and each has another door. Greedy play never leaves one of them."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.room = self.time = 0
        return 0, {}

    def step(self, action):
        self.room, self.time = self.room + int(action == self.room), self.time + 1
        return 0, -1.0, self.room == 2, self.time == 50, {}


class FewLevels(Match):
    """Has only three different episodes, whose returns are 0, 6 and 12 whatever is played."""

    def draw(self):
        if self.round == 0:
            super().draw()

    def reward(self, action):
        return float(self.colour)


# Envs with state of their own

SINGLETON = Match()


def singleton():
    return SINGLETON


class OneWorld(Match):
    """All instances in a process draw into one simulator."""

    world: ClassVar = {}

    def draw(self):
        super().draw()
        self.world["colour"] = self.colour

    def reward(self, action):
        return float(action == self.world["colour"])


class OnePerProcess(Match):
    """Closing it does not make room for another."""

    owner = None

    def __init__(self, render_mode=None):
        if OnePerProcess.owner:
            raise RuntimeError("the emulator is taken")
        OnePerProcess.owner = self

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Levels(Match):
    """Rises a level every fifth episode, and pays more there."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def info(self):
        return {"level": self.episodes // 5}

    def reward(self, action):
        return super().reward(action) + self.episodes // 5


class OneInAll(Levels):
    """Holds a lock file, so that no other process can have one either."""

    def __init__(self):
        Path("simulator.lock").touch(exist_ok=False)

    def close(self):
        Path("simulator.lock").unlink()


class Phase(enum.Enum):
    EARLY, LATE = 0, 1


class Teacher:
    def __init__(self):
        self.results, self.generator = deque(maxlen=7), np.random.default_rng(5)


class Schooled(gym.Wrapper):
    """Keeps many kinds of state between episodes, and pays by all of them."""

    def __init__(self):
        super().__init__(Levels())
        self.teacher, self.phase, self.visits = Teacher(), Phase.EARLY, np.zeros(COLOURS)
        self.counts, self.also_visits = defaultdict(lambda: 1), [self.visits]

    def reset(self, **options):
        self.teacher.results.append(self.teacher.generator.random())
        self.phase = Phase.LATE if self.env.episodes > 3 else self.phase
        return self.env.reset(**options)

    def step(self, action):
        self.visits[action] += 1
        self.counts[int(action), "taken"] += 1
        observation, reward, *rest = self.env.step(action)
        extras = [
            *self.teacher.results,
            self.phase.value,
            *self.also_visits[0],
            *self.counts.values(),
        ]
        return observation, reward + sum(extras) / 1000, *rest


class Tape(Match):
    """Reads on through a tape that is no plain attribute."""

    def __init__(self, unsaveable=False):
        self.unsaveable = unsaveable
        self.load_state_dict({"read": 0})

    def state_dict(self):
        return {"read": self.tape if self.unsaveable else 10**6 - self.tape.__length_hint__()}

    def load_state_dict(self, state):
        self.tape = iter(range(state["read"], 10**6))

    def reward(self, action):
        return super().reward(action) + next(self.tape) / 1000


class Stream(Match):
    """The same, and it offers no way to save or rewind its tape."""

    def __init__(self):
        self.tape = iter(range(10**6))

    def reward(self, action):
        return super().reward(action) + next(self.tape) / 1000


class Lazy(Levels):
    """Connects on its first reset, and notes that in a plain attribute."""

    is_connected, connection = False, None

    def reset(self, **options):
        if not self.is_connected:
            self.is_connected, self.connection = True, iter(int, 1)
        next(self.connection)
        return super().reset(**options)


class Global(Match):
    def __init__(self, source):
        self.source = source

    def draw(self):
        if self.source == "torch":
            import torch

            self.colour = int(torch.randint(COLOURS, ()))
        else:
            generator = random.SystemRandom() if self.source == "system" else random
            self.colour = generator.randrange(COLOURS)


def normalised(inner):
    env = getattr(gym.wrappers, inner)(Match())
    return gym.wrappers.RecordEpisodeStatistics(env)


class Launcher(Match):
    """Starts a simulator, and notes its process. Only a `tidy` one ends it."""

    def __init__(self, tidy=True):
        self.tidy = tidy
        self.simulator = subprocess.Popen(
            [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
        )
        Path(f"simulator-{self.simulator.pid}").write_text(str(os.getpid()))

    def close(self):
        if self.tidy or "pytest" in sys.modules:
            self.simulator.terminate()
            Path(f"ended-{self.simulator.wait()}").touch()


# Envs as people write them


class Reader(Match):
    """Opens its data by a relative path, on every reset too."""

    def __init__(self, file="bonus.txt"):
        self.file = Path(file)
        self.file.read_text()

    def reset(self, **options):
        self.bonus = float(self.file.read_text())
        return super().reset(**options)

    def reward(self, action):
        return self.bonus


class Tabled(Match):
    def __init__(self, table):
        self.rows = len(table)


class Scripted(Match):
    def __init__(self):
        parser = argparse.ArgumentParser()
        parser.add_argument("--speed", default=1)
        self.speed = parser.parse_args().speed


class Sized(Match):
    def __init__(self, size: tuple[int, int]):
        self.cells = {size: 0}


def thunk():
    return lambda: Match()


class NoInfo(Match):
    def info(self):
        return None


class Pair:
    """Two agents, as RLlib has them."""

    def __init__(self):
        self.possible_agents = self.agents = ["left", "right"]

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards = {agent: float(action) for agent, action in actions.items()}
        return (
            dict.fromkeys(actions, 0),
            rewards,
            dict.fromkeys([*actions, "__all__"], True),
            {},
            {},
        )


class MultiAgentEnv(Pair, gym.Env):
    observation_space = action_space = Dict(left=Discrete(2), right=Discrete(2))


class MendedPair(Pair, ParallelEnv):
    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(2)


class Crowd(MendedPair):
    def __init__(self):
        self.possible_agents = self.agents = [f"agent {number}" for number in range(64)]


class Buffered(Match):
    """Writes into one array, which it knows by two names."""

    observation_space = Dict(colour=Match.observation_space)

    def __init__(self):
        self.shown = {"colour": np.zeros(COLOURS, np.float32)}
        self.flags = self.shown["colour"]

    def observation(self):
        self.flags[:] = super().observation()
        return self.shown


class Stage:
    episodes = 0


class Staged(Match):
    """Counts its episodes in a list of helpers, a namespace, and a dict that holds a class."""

    def __init__(self):
        self.stages, self.arguments = [Stage(), Stage()], argparse.Namespace(episodes=0)
        self.config, self.stage = {"episodes": 0, "dtype": np.float32}, self.stages[0]

    def reset(self, **options):
        self.arguments.episodes += 1
        self.config["episodes"] += 1
        self.stage = self.stages[self.config["episodes"] % 2]
        self.stage.episodes += 1
        return super().reset(**options)

    def reward(self, action):
        counts = (self.stage.episodes, self.arguments.episodes, self.config["episodes"])
        return super().reward(action) + sum(counts) / 100


class Bodies(Match):
    """Swaps a body in its simulator at each reset, and keeps the id."""

    def __init__(self):
        self.ids, self.body = iter(range(10**6)), None

    def reset(self, **options):
        newest = next(self.ids)
        if self.body is not None and self.body != newest - 1:
            raise KeyError(self.body)
        self.body = newest
        return super().reset(**options)


class BodiesInOneWorld(Bodies, OneWorld):
    pass


class StreamInOneWorld(Stream, OneWorld):
    pass


class BodiesOnce(Bodies):
    def __init__(self):
        Path("simulator.lock").touch(exist_ok=False)
        super().__init__()

    def close(self):
        Path("simulator.lock").unlink()


class OneLog(Match):
    """All instances in a process write to one file, which the close of any of them closes."""

    log = None

    def __init__(self, signs_off=False):
        if OneLog.log is None or OneLog.log.closed:
            OneLog.log = Path("log.txt").open("a")  # noqa: SIM115
        self.file, self.signs_off = OneLog.log, signs_off

    def reward(self, action):
        self.file.write("step")
        return super().reward(action)

    def close(self):
        if self.signs_off:
            self.file.write("goodbye")
        self.file.close()


class Loaded(Schooled):
    """Notes each time that it is made. It holds a large table, and one that all instances share."""

    visits_of_all: ClassVar = []

    def __init__(self, extra=None):
        super().__init__()
        with Path("made.txt").open("a") as file:
            file.write(".")
        self.table, self.all_visits, self.extra = np.ones(200_000), self.visits_of_all, extra
        self.tape = (number for number in range(10**6)) if extra == "generator" else None

    def step(self, action):
        self.all_visits.append(int(action))
        observation, reward, *rest = super().step(action)
        if self.visits.sum() > 33:  # which the start-up check does not reach
            self.table[0] += self.extra == "large change"
            reward += next(self.tape) if self.tape else self.table[0]
        return observation, reward, *rest


class Licensed(Match):
    """Three can exist at once."""

    def __init__(self):
        if len(taken := list(Path().glob("licence-*"))) == 3:
            raise RuntimeError("no licence is free")
        self.licence = Path(f"licence-{id(self)}-{len(taken)}")
        self.licence.touch()

    def close(self):
        self.licence.unlink()
