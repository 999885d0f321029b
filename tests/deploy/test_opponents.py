"""`rlctl eval --opponent`."""

import json

import pytest

import rlctl
from rlctl import imports
from rlctl.errors import RlctlError, UsageError
from rlctl.reports.intervals import share_interval
from rlctl.storage import checkpoint
from rlctl.storage.folder import find_checkpoint
from tests.cli.commands import rlctl as command
from tests.envs.games import grabbing
from tests.envs.shortcuts import GAMES, game, quick, tiny
from tests.support import ROOT

TEAMS = "env.policies={first:player_0,second:player_1}"


def taking(stones, *overrides, heap=4):
    """A run of Nim that always takes that many stones, where it can."""
    run = quick(game("Nim", heaps=f"[{heap}]"), "engine=eager", "algo.lr=0", *overrides, steps=1)
    file, saved = find_checkpoint(run, False, print)
    for policy in saved.policies.values():
        policy.model["actor/head/bias"][stones - 1] = 50
    checkpoint.write(file, saved)
    return run


def test_the_run_takes_each_side_in_turn_against_a_function():
    # Taking 1 of 4 at a time, it loses as the first player, and as the second too.
    ended = command("eval", taking(1), "--opponent", f"{GAMES}:perfect", "--episodes", 4, "--json")
    result = json.loads(ended.out)
    assert (result["wins"], result["draws"], result["losses"]) == (0, 0, 1)
    assert result["returns"] == [-1] * 4 and result["lengths"] == [4, 3] * 2

    masks = []
    result = rlctl.evaluate(taking(1), 4, opponent=lambda _, mask: masks.append(list(mask)) or 0)
    assert result.returns == [-1, 1, -1, 1] and masks[:2] == [[1, 1], [1, 0]]
    assert result.wins_ci95 == share_interval(0.5, 2)  # one game, from two sides


def test_another_run_plays_with_its_own_weights_and_critic():
    # Of 3 stones, whoever moves second takes the rest, unless it only ever takes one.
    ones = taking(1, TEAMS, heap=3)
    twos = taking(2, "network.central_critic=true", "network.memory=4", heap=3)
    result = rlctl.evaluate(ones, 4, opponent=twos)
    assert result.returns == [-1, 1] * 2 and result.policies == {"first": -1, "second": 1}
    assert result.lengths == [2] * 4
    assert rlctl.evaluate(ones, 2, opponent=ones).lengths == [3, 3]


def test_chance_plays_legal_moves_evenly():
    # From 2 stones it wins as the first player, and as the second when chance takes only one.
    run = taking(2, heap=2)
    result = rlctl.evaluate(run, 400, opponent="random")
    low, high = result.wins_ci95
    assert result.returns[::2] == [1] * 200 and low < 0.75 < high < low + 0.1
    assert "wins" in command("eval", run, "--opponent", "random").out


def test_equal_returns_are_a_draw():
    assert rlctl.evaluate(taking(1, "env.kwargs.prize=0"), 2, opponent="random").draws == 1


def test_wilsons_interval():
    assert share_interval(0.8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert share_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_an_opponent_that_cannot_play_is_refused():
    run = taking(1)
    with pytest.raises(UsageError, match=r"obs.heap is one of 5 .* 4 .* in the opponent's run"):
        rlctl.evaluate(run, opponent=taking(1, heap=3))
    with pytest.raises(UsageError, match="not a run or a checkpoint"):
        rlctl.evaluate(run, opponent="randon")
    with pytest.raises(RlctlError, match=r"opponent \(grabbing\) gave 1, which the action mask"):
        rlctl.evaluate(run, opponent=grabbing)
    with pytest.raises(UsageError, match="several agents"):
        rlctl.evaluate(quick(tiny("Quiz"), "engine=eager", steps=1), opponent="random")


def test_a_person_plays_the_example_to_its_end(monkeypatch, capsys):
    policy = rlctl.load(quick(["env=classic/tictactoe_v3"], "engine=eager", "algo.lr=0", steps=1))
    # An untrained policy takes the lowest free square: 0, 1, and then 2, which makes a line.
    typed = iter(["x", "0", "4", "5"])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    imports.load(f"{ROOT}/examples/play_tictactoe.py:play")(policy, goes_second=True)
    shown = capsys.readouterr().out
    assert shown.count("Choose from 1, 2,") == 2
    assert shown.endswith("X 3 6\nX O 7\nX O 8\nYou lose.\n")
