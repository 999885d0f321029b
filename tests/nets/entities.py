"""An env that shows a table of entities, and modules for vectors as users write them."""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn


class Nearest(gymnasium.Env):
    """Name the kind of the entity that is nearest to the agent. The rows come in any order."""

    action_space = spaces.Discrete(3)

    def __init__(self, count=12):
        self.count = count
        self.observation_space = spaces.Dict(
            agent=spaces.Box(-1, 1, (2,)), others=spaces.Box(-1, 1, (count, 5))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal(), {}

    def deal(self):
        places = self.np_random.uniform(-1, 1, (self.count + 1, 2)).astype(np.float32)
        kinds = self.np_random.integers(3, size=self.count)
        self.answer = kinds[np.square(places[1:] - places[0]).sum(1).argmin()]
        others = np.hstack([places[1:], np.eye(3, dtype=np.float32)[kinds]])
        return {"agent": places[0], "others": others}

    def step(self, action):
        reward, self.time = float(action == self.answer) / 10, self.time + 1
        return self.deal(), reward, self.time == 10, False, {}


def layer_norm_mlp(shape):
    return nn.Sequential(
        *(nn.Linear(shape[0], 64), nn.LayerNorm(64), nn.ELU()),
        *(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()),
    )


def with_an_option(shape, width=7):
    return nn.Linear(shape[0], width)


def as_for_images(shape, same_padding):
    return nn.Linear(shape[0], 5)
