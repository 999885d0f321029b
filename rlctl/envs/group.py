"""The games that one process plays, and the commands that it takes."""

import random

import numpy as np

from rlctl.envs.board import Board
from rlctl.envs.games import Game, Plan, make_game
from rlctl.envs.seat import EnvMistake, Episode
from rlctl.envs.settings import EnvSettings


def seed_global_generators(seed: int) -> None:
    """For envs that ignore `np_random`: they cannot be replayed, but their runs can be repeated."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


class Group:
    def __init__(self, settings: EnvSettings, plan: Plan, board: Board, copies: range) -> None:
        seed_global_generators(plan.seed + (copies.start << 16))
        self.board = board
        self.finished: list[Episode] = []
        self.games = [make_game(settings, plan, board, copy, self.finished) for copy in copies]

    def run(self, command: bytes) -> list[Episode]:
        """Carries out b"step", b"begin" or b"replay", and returns the episodes that ended."""
        self.finished.clear()
        for game in self.games:
            try:
                if command == b"step":
                    game.step()
                elif command == b"begin":
                    game.begin(int(self.board.episode[game.copy]))
                else:
                    self._replay(game)
            except EnvMistake as mistake:
                raise EnvMistake(f"in copy {game.copy}, {mistake}") from None
        return self.finished

    def _replay(self, game: Game) -> None:
        """Each game joins in at the tick on which its saved episode began."""
        board, copy = self.board, game.copy
        try:
            if board.began[copy] == board.tick[0]:
                game.begin(int(board.episode[copy]))
            elif board.began[copy] < board.tick[0]:
                game.step()
        except Exception:  # an env that has strayed may reject the logged actions
            board.episode[copy], board.began[copy] = -1, np.iinfo(np.int64).max

    def close(self) -> None:
        for game in self.games:
            game.env.close()
