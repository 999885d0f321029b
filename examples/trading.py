"""Holds a stock long or short, on made-up prices in which a little of each day's move lasts."""

import gymnasium
import numpy as np

DATES = {"train": (0, 1500), "validation": (1500, 3000), "test": (3000, 4500)}
WINDOW, DAYS, FEE = 10, 50, 0.02


def daily_moves() -> np.ndarray:
    """In percent. Put your own data here."""
    moves = np.random.default_rng(0).normal(0, 1, 4500)
    for day in range(1, len(moves)):
        moves[day] += 0.15 * moves[day - 1]
    return moves.astype(np.float32)


class Trading(gymnasium.Env):
    """Sees the latest moves and its position. An episode is 50 days from a random date."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (WINDOW + 1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)  # short, out or long

    def __init__(self, dates: str = "train") -> None:
        self.moves = daily_moves()[slice(*DATES[dates])]
        self.day = self.last_day = self.position = self.trades = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(WINDOW, len(self.moves) - DAYS))
        self.last_day, self.position, self.trades = self.day + DAYS, 0, 0
        return self.observe(), {}

    def step(self, action):
        profit = action * self.moves[self.day] - FEE * abs(action - self.position)
        self.trades += int(action != self.position)
        self.day, self.position = self.day + 1, int(action)
        is_over = self.day == self.last_day
        return self.observe(), float(profit), False, is_over, {"trades": self.trades}

    def observe(self) -> np.ndarray:
        return np.append(self.moves[self.day - WINDOW : self.day], np.float32(self.position))
