"""An env with a camera, a vector and masked actions, which rlctl takes as it is.

rlctl train env=examples/own_env.py:Courier env.kwargs.size=5 steps=30_000
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
CELL = 4  # pixels
MOST_STEPS = 30


class Courier(gym.Env):
    """Walk to the parcel. Only the camera shows the parcel, and only the vector shows you."""

    def __init__(self, size=5):
        self.size = size
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (size * CELL, size * CELL, 3), np.uint8),
            position=spaces.Box(0, size - 1, (2,), np.float32),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # drawing from self.np_random lets a run resume exactly
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.position, self.parcel = np.column_stack(np.divmod(cells, self.size))
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        before = self._distance()
        self.position = self.position + MOVES[action]
        self.steps += 1
        arrived = self._distance() == 0
        reward = arrived + 0.1 * (before - self._distance()) - 0.05
        return self._observe(), reward, arrived, self.steps == MOST_STEPS, {"is_success": arrived}

    def action_masks(self):
        """The moves that stay on the board."""
        targets = self.position + MOVES
        return ((targets >= 0) & (targets < self.size)).all(axis=1)

    def _distance(self):
        return np.abs(self.position - self.parcel).sum()

    def _observe(self):
        camera = np.zeros(self.observation_space["camera"].shape, np.uint8)
        top, left = self.parcel * CELL
        camera[top : top + CELL, left : left + CELL] = (255, 160, 0)
        return {"camera": camera, "position": self.position.astype(np.float32)}
