"""The games that one process plays, and the commands that it takes."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Literal

from rlctl.envs.attributes import Changes
from rlctl.envs.backends.adapters import Anchor, Game, make_game
from rlctl.envs.buffers import Board
from rlctl.envs.episode_plan import Plan
from rlctl.envs.instance import Instance
from rlctl.envs.making import env_module
from rlctl.envs.protocol import Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import seed_global_generators
from rlctl.envs.values import EnvMistake

# step: takes the board's actions.
# begin: starts the episodes that the board names.
# replay: steps the games whose replay has begun, and begins those whose tick it is.
# remake: replaces each env by a new one.
# A mapping sets the attributes of the envs that it names.
Command = Literal["step", "begin", "replay", "remake"] | Mapping[int, Changes]
Reply = list[Episode | Anchor]


class Group:
    def __init__(
        self,
        settings: EnvSettings,
        plan: Plan,
        board: Board,
        copies: range,
        borrowed: Instance | None = None,
    ) -> None:
        """A `borrowed` instance serves as the first env, and is left open."""
        self.board, self.plan, self.global_seed = board, plan, plan.seed + (copies.start << 16)
        self.reply: Reply = []
        self.games: list[Game] = []
        env_module(settings)  # which may import torch, whose generator is seeded next
        seed_global_generators(self.global_seed)
        with ExitStack() as stack:
            for copy in copies:
                if borrowed and not self.games:
                    instance = borrowed
                else:
                    instance = Instance(settings, render=plan.render and copy == 0)
                    stack.enter_context(closing(instance))
                self.games.append(make_game(instance, settings, plan, board, copy, self.reply))
            self.close = stack.pop_all().close

    def run(self, command: Command) -> Reply:
        """Returns the episodes that ended, and the anchors that were set."""
        self.reply.clear()
        if command == "remake" or (command == "begin" and self.plan.episodes):
            seed_global_generators(self.global_seed)  # so that every evaluation draws the same
        for game in self.games:
            try:
                if command == "step":
                    game.step()
                else:
                    self._carry_out(command, game)
            except EnvMistake as mistake:
                raise EnvMistake(f"in copy {game.copy}, {mistake}") from None
        return self.reply

    def _carry_out(self, command: Command, game: Game) -> None:
        board, copy = self.board, game.copy
        if isinstance(command, Mapping):
            if copy in command:
                game.restore(command[copy])
        elif command == "remake":
            game.instance.remake()
        elif command == "begin" or board.began[copy] == board.tick[0]:
            game.begin_anew(int(board.episode[copy]))
        elif board.began[copy] < board.tick[0]:
            game.step()
