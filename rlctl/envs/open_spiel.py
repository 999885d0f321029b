"""Plays an OpenSpiel game as a turn-based env, in place of Shimmy's wrapper of it.

That wrapper (Shimmy 2.1) hides the information state, counts chance's moves toward the game's
length and so cuts poker short, pays a simultaneous game's rewards once for each player, and drops
the parameters in a game's name on reset.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from random import Random
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.errors import UsageError, suggestion


def unwrap_shimmy(env: Any) -> Any:
    """An `OpenSpielGame` for an object of Shimmy's own class. Any other is returned as it is."""
    return OpenSpielGame(env._env) if _is_shimmys(type(env)) else env


def check_game_name(factory: Any, kwargs: Mapping[str, Any]) -> None:
    """Refuses to call Shimmy's class without the name of a game."""
    if _is_shimmys(factory):
        name, known = kwargs.get("game_name"), import_module("pyspiel").registered_names()
        if name is None:
            raise UsageError("Name the OpenSpiel game, as in env.kwargs.game_name=kuhn_poker.")
        if (short := str(name).partition("(")[0]) not in known:
            raise UsageError(f"OpenSpiel has no game {short}. {suggestion(short, known)}")


def _is_shimmys(kind: Any) -> bool:
    is_named_so = getattr(kind, "__name__", "") == "OpenSpielCompatibilityV0"
    return is_named_so and kind.__module__.startswith("shimmy.")


class OpenSpielGame:
    """Follows PettingZoo's AEC API. In a simultaneous move, the players choose one after another.

    A player sees its information state where the game hides something, and else the observation.
    """

    # Nothing here bears on a later game, so it has no `__dict__` for a checkpoint to follow.
    __slots__ = (
        *("game", "shows_state", "shape", "choices", "seed_keys", "metadata", "possible_agents"),
        *("agents", "agent_selection", "rewards", "terminations", "truncations", "infos"),
        *("game_state", "generator", "chosen"),
    )

    def __init__(self, game: Any) -> None:
        self.game, kind = game, game.get_type()
        hides = kind.information != kind.Information.PERFECT_INFORMATION
        has_state = kind.provides_information_state_tensor
        if kind.dynamics == kind.Dynamics.MEAN_FIELD:
            raise UsageError(f"{kind.short_name} is a mean-field game, which rlctl cannot play.")
        if not (has_state or kind.provides_observation_tensor):
            raise UsageError(f"{kind.short_name} shows its players only text, and no tensor.")
        self.shows_state = has_state and (hides or not kind.provides_observation_tensor)
        self.shape = tuple(
            game.information_state_tensor_shape()
            if self.shows_state
            else game.observation_tensor_shape()
        )
        self.choices = game.num_distinct_actions()
        # Such a game draws from a generator of its own, which a parameter seeds.
        is_sampled = kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC
        self.seed_keys = [k for k in ("seed", "rng_seed") if is_sampled and k in self._parameters()]
        is_simultaneous = kind.dynamics == kind.Dynamics.SIMULTANEOUS
        self.metadata = {"name": kind.short_name, "hidden_information": hides or is_simultaneous}
        self.possible_agents = [f"player_{number}" for number in range(game.num_players())]
        self.agents: list[str] = []
        self.agent_selection = self.possible_agents[0]
        self.rewards: dict[str, float] = {}
        self.terminations: dict[str, bool] = {}
        self.truncations = dict.fromkeys(self.possible_agents, False)
        self.infos: dict[str, dict[str, Array]] = {}
        self.game_state: Any = None
        self.generator = Random(0)
        self.chosen: list[int] = []  # so far, in a simultaneous move

    def _parameters(self) -> dict[str, Any]:
        return dict(self.game.get_parameters())

    def observation_space(self, agent: str) -> Box:
        return Box(-np.inf, np.inf, self.shape, np.float32)

    def action_space(self, agent: str) -> Any:
        return Discrete(self.choices)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.generator.seed(seed)
        if self.seed_keys:
            seeds = dict.fromkeys(self.seed_keys, self.generator.randrange(1, 2**31))
            load_game = import_module("pyspiel").load_game
            self.game = load_game(self.metadata["name"], self._parameters() | seeds)
        self.game_state, self.agents = self.game.new_initial_state(), list(self.possible_agents)
        self.chosen, self.rewards = [], dict.fromkeys(self.agents, 0.0)
        self._go_to_next_turn()

    def step(self, action: Any) -> None:
        state = self.game_state
        if state.is_simultaneous_node():
            self.chosen.append(int(action))
        else:
            state.apply_action(int(action))
        has_moved = self._go_to_next_turn()
        rewards = state.rewards() if has_moved else [0.0] * len(self.agents)
        self.rewards = dict(zip(self.agents, rewards, strict=True))

    def _go_to_next_turn(self) -> bool:
        """Plays chance's moves and whole simultaneous ones. Returns False amid such a move."""
        state = self.game_state
        while (player := self._player_to_move()) is None and not state.is_terminal():
            if state.is_chance_node():
                state.apply_action(self._drawn(state.chance_outcomes()))
            else:
                state.apply_actions(self.chosen)
                self.chosen = []
        self.terminations = dict.fromkeys(self.agents, player is None)
        self.infos = {agent: {} for agent in self.agents}
        if player is not None:
            self.agent_selection = self.agents[player]
            mask = np.zeros(self.choices, np.int8)
            mask[state.legal_actions(player)] = 1
            self.infos[self.agent_selection][MASK_KEY] = mask
        return not any(action >= 0 for action in self.chosen)

    def _player_to_move(self) -> int | None:
        state = self.game_state
        if not state.is_simultaneous_node():
            player = int(state.current_player())
            return player if player >= 0 else None
        while len(self.chosen) < len(self.agents):
            if state.legal_actions(len(self.chosen)):
                return len(self.chosen)
            self.chosen.append(-1)  # OpenSpiel's action for a player that has none
        return None

    def _drawn(self, outcomes: list[tuple[int, float]]) -> int:
        left = self.generator.random()
        for action, probability in outcomes:
            left -= probability
            if left < 0:
                return action
        return outcomes[-1][0]

    def observe(self, agent: str) -> Array:
        state, player = self.game_state, self.possible_agents.index(agent)
        tensor = state.information_state_tensor if self.shows_state else state.observation_tensor
        return np.array(tensor(player), np.float32).reshape(self.shape)

    def agent_iter(self) -> Iterator[str]:
        while not self.game_state.is_terminal():
            yield self.agent_selection

    def render(self) -> str:
        return str(self.game_state)

    def close(self) -> None:
        pass
