"""Measures of a policy's play that do not rest on its own rating. OpenSpiel keeps the rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python.policy import TabularPolicy

from rlctl.deploy.policy import Policy
from rlctl.envs.spaces import Array

Observe = Callable[[Any], Array]  # what the player to move sees of an OpenSpiel state


def as_open_spiel(state: Any) -> Array:
    shape = state.get_game().observation_tensor_shape()
    return np.reshape(state.observation_tensor(), shape)


def as_pettingzoo(state: Any) -> Array:
    """[rows, columns, 2]: the mover's pieces, and the opponent's."""
    board = np.array([list(row) for row in str(state).split()])
    own, other = ("x", "o") if state.current_player() == 0 else ("o", "x")
    return np.stack([board == own, board == other], -1).astype(np.int8)


def _move(policy: Policy, observe: Observe, state: Any) -> int:
    board, mask = observe(state), np.array(state.legal_actions_mask(), np.int8)
    seen = {"observation": board, "action_mask": mask} if observe is as_pettingzoo else board
    return int(policy.act(seen, mask))


def lost_lines(policy: Policy, observe: Observe) -> int:
    """How many games of tic-tac-toe it loses, of all that an opponent can steer it into."""

    def count(state: Any, seat: int) -> int:
        if state.is_terminal():
            return int(state.returns()[seat] < 0)
        if state.current_player() == seat:
            return count(state.child(_move(policy, observe, state)), seat)
        return sum(count(state.child(action), seat) for action in state.legal_actions())

    start = pyspiel.load_game("tic_tac_toe").new_initial_state()
    return count(start, 0) + count(start, 1)


def wins_against_search(policy: Policy, observe: Observe, simulations: int, games: int) -> float:
    """Its share of wins at Connect Four, from each seat in turn, against OpenSpiel's MCTS."""
    game, wins = pyspiel.load_game("connect_four"), 0
    search = pyspiel.MCTSBot(
        game,
        pyspiel.RandomRolloutEvaluator(n_rollouts=1, seed=0),
        uct_c=2,
        max_simulations=simulations,
        max_memory_mb=1000,
        solve=True,
        seed=0,
        verbose=False,
    )
    for number in range(games):
        state, seat = game.new_initial_state(), number % 2
        while not state.is_terminal():
            is_ours = state.current_player() == seat
            state.apply_action(_move(policy, observe, state) if is_ours else search.step(state))
        wins += state.returns()[seat] > 0
    return wins / games


def exploitability(policy: Policy, name: str) -> float:
    """What a best response wins from its sampled play, in chips a game, as a mean over seats."""
    game = pyspiel.load_game(name)
    table = TabularPolicy(game)
    for state, row in zip(table.states, table.action_probability_array, strict=True):
        seen, mask = np.array(state.information_state_tensor()), state.legal_actions_mask()
        for action in state.legal_actions():
            row[action] = np.exp(policy.log_prob(seen, action, mask))
    probabilities = {key: list(enumerate(table.policy_for_key(key))) for key in table.state_lookup}
    return float(pyspiel.exploitability(game, probabilities))
