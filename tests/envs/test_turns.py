"""PettingZoo's turn-based envs."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlctl
from rlctl.algos.rollout import acted
from rlctl.envs.check.probe import probe
from rlctl.errors import RlctlError, UsageError
from tests.envs.games import Nim, Script
from tests.envs.shortcuts import env_settings, game, learnt, opened, quick, step, tiny
from tests.support import make_learner, only_policy


def states(buffers):
    """A letter for each slot: it moves, waits, or is padding."""
    flags = zip(buffers.valid, buffers.waiting, strict=True)
    return "".join("m" if moves else "w" if waits else "." for moves, waits in flags)


def test_each_step_is_one_move_and_pays_those_who_wait():
    with opened(*game("Script"), "env.streams.bonus.weight=1") as envs:
        buffers, rows, ended = envs.buffers, [], []
        assert states(buffers) == "mww" and buffers.first.all() and not buffers.reward.any()
        for tick in range(5):
            if tick == 4:
                assert envs.first_env().observed == list("aabca")
            ended += step(envs)
            rows.append((states(buffers), *buffers.reward.T.tolist(), buffers.terminated.tolist()))
        assert buffers.first.all()
    assert rows == [
        ("mww", [0, 1, 0], [1, 0, 0], [0, 0, 0]),
        ("wmw", [2, 0, 0], [0, 0, 0], [0, 0, 0]),
        ("w.m", [3, 4, 0], [0, 3, 0], [0, 1, 0]),
        ("m.w", [5, 0, 0], [2, 0, 0], [0, 0, 0]),
        ("mww", [6, 0, -6], [5, 0, 4], [1, 0, 1]),
    ]
    assert [(e.slot, e.score, e.length) for e in ended] == [(1, 5, 1), (0, 16, 3), (2, 1, 1)]


@pytest.mark.parametrize(("setting", "moves"), [("kwargs.truncates=true", 5), ("max_steps=4", 4)])
def test_a_time_limit_shows_waiting_agents_their_last_observations(setting, moves):
    with opened(*game("Script"), f"env.{setting}") as envs:
        for _ in range(moves):
            step(envs)
        buffers = envs.buffers
        assert states(buffers) == "..." and buffers.truncated.tolist() == [1, 0, 1]
        assert buffers.observations[0].tolist() == [moves, 2, moves]
        assert not step(envs) and states(buffers) == "mww"


def test_a_stack_holds_an_agents_own_turns():
    with opened(*game("Script"), "env.stack=2") as envs:
        for _ in range(4):
            step(envs)
        assert envs.buffers.observations[0].tolist() == [[1, 4], [2, 2], [3, 3]]


def test_returns_run_from_turn_to_turn_and_steps_count_moves():
    settings = ("env.num_envs=1", "algo.horizon=5", "algo.gamma=0.5", "engine=eager")
    with closing(make_learner(*game("Script"), *settings)) as learner:
        learner.collect()
        rollout = only_policy(learner).rollout
        returns = rollout.advantages(torch.zeros(6, 3, 1), torch.tensor([0.5]), lam=1)
        # a gets 0, then 2 + 3 + 5, then 6. What b and c got before they moved is no move's doing.
        assert returns[acted(rollout.valid), 0].tolist() == [6.5, 13, 4, -6, 6]
        learner.learn()
        assert learner.step == 5


def test_a_rollout_holds_as_many_moves_as_one_of_a_single_agent():
    with closing(make_learner(*game("Script"), "engine=eager")) as learner:
        assert learner.resolved["algo.horizon"] * 16 == 2048


def test_memory_lasts_through_a_wait_and_a_late_reward_teaches():
    assert learnt(game("Recall"), "network.memory=16", "eval.mode=greedy", steps=12_000) == 0.5


def test_agents_join_a_turn_based_game():
    assert learnt(tiny("turn_based"), "engine=eager", steps=1500) == 1


def test_possible_agents_may_be_left_out():
    class Unlisted(Nim):
        def __init__(self):
            self.heaps, self.prize = [4], 1

        def reset(self, seed=None, options=None):
            self.possible_agents = [0, 1]
            super().reset(seed)
            del self.possible_agents

    run = rlctl.train(Unlisted, steps=1, overrides={"engine": "eager", "algo.horizon": 4})
    assert run.policy.model.spaces.agent_names == ("0", "1")


def test_an_ended_agent_that_never_leaves_stops_the_run():
    class Lingering(Script):
        def _was_dead_step(self, action):
            pass

    with pytest.raises(RlctlError, match=r"b has ended, and is still .*_was_dead_step"):
        rlctl.train(Lingering, steps=1, overrides={"engine": "eager"})


def test_a_game_is_recorded_and_filmed():
    run = quick(game("Nim"), "engine=eager", "network.central_critic=true", steps=1)
    result = rlctl.evaluate(run, 2, record="nim.npz", video="nim.gif")
    first, second, *_ = episodes = rlctl.read_episodes("nim.npz")
    assert sum(len(each["reward"]) for each in episodes) == sum(result.lengths)
    assert {first["reward"][-1], second["reward"][-1]} == {1, -1}
    assert second["obs.heap"][0] == first["obs.heap"][0] - 1 - first["action"][0]
    assert np.array_equal(second["obs.state()"][:, 0], second["obs.heap"])


@pytest.mark.parametrize(
    ("name", "takes_turns"), [("classic/tictactoe_v3", True), ("classic/rps-v2", False)]
)
def test_a_registry_id_names_the_parallel_env_if_there_is_one(name, takes_turns):
    (spaces,) = probe(env_settings(f"env={name}")).policies
    assert (spaces.agents, spaces.takes_turns) == (2, takes_turns)


def test_a_misspelt_registry_id_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean classic/connect_four-v3"):
        probe(env_settings("env=classic/conect_four_v3"))
