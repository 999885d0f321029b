from importlib.util import find_spec

import numpy as np
import pytest

import rlctl
from rlctl.errors import UsageError
from tests.envs.shortcuts import EVALUATED, opened, quick, step
from tests.support import Notices, metrics, resume

pytestmark = pytest.mark.skipif(not find_spec("envpool"), reason="needs the envpool extra")
POOLED = ("env=CartPole-v1", "env.backend=envpool")


def test_it_learns_is_evaluated_in_gymnasium_and_resumes_with_a_notice():
    run, display = quick(POOLED, *EVALUATED, "eval.episodes=5", steps=10_000), Notices()
    assert metrics(run)[-1]["eval_return"] > 80
    assert all(row["episode_return"] == row["episode_length"] for row in metrics(run))
    assert metrics(resume(run, "steps=11_000", display=display))[-1]["step"] >= 11_000
    assert any("not exact: EnvPool" in message for message in display.messages)


def test_a_time_limit_is_no_termination():
    with opened("env=Pendulum-v1", "env.backend=envpool", "env.max_steps=5") as envs:
        for _ in range(2):
            assert [each.length for _ in range(5) for each in step(envs)] == [5]
            assert not envs.buffers.terminated[0] and not envs.buffers.valid[0]
            assert not step(envs) and envs.buffers.first[0]


@pytest.mark.parametrize(
    "setting", ["env.stack=2", "env=FrozenLake8x8-v1 env.kwargs.success_rate=0.5", "env=pong"]
)
def test_what_it_cannot_do_is_refused(setting):
    with pytest.raises(UsageError, match=r"Use env\.backend=gymnasium"):
        opened("env.backend=envpool", *setting.split())


def test_an_id_without_a_twin_is_evaluated_in_envpool_with_its_info_and_streams():
    env = ("env=Go1JoystickFlatTerrain-v1", "env.backend=envpool", "env.max_steps=20")
    run = quick(env, "env.streams.reward_pose.weight=0.1", "eval.every=1e9", steps=256)
    row = metrics(run)[-1]
    assert row["episode_length"] <= 20 and row["eval_episodes"] == 10
    assert "info/reward_pose" in row and "info/env_id" not in row
    assert list(rlctl.export(run, "policy.pt2").description["inputs"]) == ["obs.state"]


def test_staggering_resets_only_the_envs_whose_time_has_come():
    env = ("env=CartpoleSwingup-v1", "env.backend=envpool", "env.max_steps=6", "env.num_envs=3")
    with opened(*env, staggers=True) as envs:
        assert envs.buffers.spaces.observations[0].low == (-np.inf,)
        ends = [(len(step(envs)), envs.buffers.truncated.tolist()) for _ in range(11)]
    assert [(tick, *end) for tick, end in enumerate(ends, 1) if any(end[1])] == [
        (2, 0, [False, False, True]),
        (4, 0, [False, True, False]),
        (6, 1, [True, False, False]),
        (9, 1, [False, False, True]),
        (11, 1, [False, True, False]),
    ]


def test_a_mask_in_the_observation_is_obeyed():
    with opened("env=Game2048-v1", "env.backend=envpool", "env.num_envs=8") as envs:
        assert envs.buffers.spaces.mask == "observation" and not envs.buffers.mask.all()


@pytest.mark.parametrize(
    ("name", "message"), [("TicTacToe-v1", "several players"), ("CheetaRun-v1", "CheetahRun-v1")]
)
def test_a_game_of_several_players_and_an_unknown_id_are_refused(name, message):
    with pytest.raises(UsageError, match=message):
        opened("env.backend=envpool", f"env={name}")


def test_max_steps_holds_where_envpool_ignores_its_own_key_and_a_maze_may_have_no_move():
    run = quick(("env=Maze-v0", "env.backend=envpool", "env.max_steps=3"), steps=1500)
    assert all(2 < row["episode_length"] <= 3 for row in metrics(run))
