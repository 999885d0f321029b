"""OpenSpiel's games, named through Shimmy."""

import numpy as np
import pytest

from rlctl.envs.making import make_env
from rlctl.errors import UsageError
from tests.envs.shortcuts import env_settings, opened, quick, step
from tests.training.tiny import newest

SHIMMY = "env=shimmy:OpenSpielCompatibilityV0"


def named(name):
    return SHIMMY, f"env.kwargs.game_name='{name}'"


def started(name, seed=0):
    env = make_env(env_settings(*named(name)))
    env.reset(seed=seed)
    return env


def test_poker_shows_the_information_state_and_is_played_to_its_end():
    with opened(*named("kuhn_poker")) as envs:
        buffers, state = envs.buffers, envs.first_env().game_state
        for player, action in [(0, 0), (1, 1), (0, 1)]:  # check, bet, call
            assert buffers.valid[player]
            assert buffers.observations[0][player].tolist() == state.information_state_tensor(
                player
            )
            buffers.actions[0][:] = action
            ended = step(envs)
    assert [each.score for each in ended] == state.returns() and abs(ended[0].score) == 2
    assert all(each.terminated for each in ended)


@pytest.mark.parametrize("name", ["leduc_poker", "negotiation"])
def test_chance_follows_the_seed(name):
    env, deals = started(name), []
    for seed in [*range(6), *range(6)]:
        env.reset(seed=seed)
        deals.append(str(env.game_state))
    assert deals[:6] == deals[6:] and len(set(deals)) > 2


def test_the_parameters_in_a_name_hold():
    env = started("kuhn_poker(players=3)")
    assert env.game_state.num_players() == len(env.agents) == 3


def test_a_simultaneous_move_is_paid_once():
    env, total = started("goofspiel(num_cards=3)"), np.zeros(2)
    for agent in env.agent_iter():
        legal = np.flatnonzero(env.infos[agent]["action_mask"])
        env.step(legal[0 if agent == "player_0" else -1])
        total += list(env.rewards.values())
    assert total.tolist() == env.game_state.returns() and total.any()


@pytest.mark.parametrize(
    ("name", "message"), [("coordinated_mp", "only text"), ("kuhn_pokr", "Did you mean kuhn_poker")]
)
def test_a_game_that_cannot_be_played_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        started(name)


@pytest.mark.parametrize(("name", "mode"), [("kuhn_poker", "sample"), ("tic_tac_toe", "greedy")])
def test_a_game_that_hides_something_is_played_by_sampling(name, mode):
    assert newest(quick(named(name), "engine=eager", steps=1)).mode == mode
