"""First episodes that are cut short, so that the envs do not all meet their time limit at once."""

from contextlib import closing

import pytest

from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.opening import open_envs
from tests.envs.shortcuts import TINY, env_settings, step

CLOCKS = TINY.with_name("clocks.py")
LIMITED = [
    ("env=Pendulum-v1", "env.max_steps=8"),
    (f"env={CLOCKS}:Clock", "env.kwargs.limit=50", "env.max_steps=8", "env.workers=1"),
    (f"env={CLOCKS}:SharedClock", "env.kwargs.limit=50", "env.max_steps=8"),
]


def staggered(*overrides):
    settings = env_settings("env.num_envs=4", *overrides)
    return closing(open_envs(settings, probe(settings), EpisodePlan(0, staggers=True), cores=1))


def play(envs, steps):
    """The ticks at which each env was truncated, and the episodes that were reported."""
    buffers, ticks, episodes = envs.buffers, [[], [], [], []], []
    for _ in range(steps):
        episodes += step(envs)
        assert not buffers.terminated.any()
        for env_index in buffers.truncated[:: buffers.spaces.agents].nonzero()[0]:
            ticks[env_index].append(int(buffers.tick[0]))
    return ticks, episodes


@pytest.mark.parametrize("env", LIMITED, ids=["registered", "in a worker", "team"])
def test_first_episodes_are_truncated_in_turn_and_only_whole_ones_are_reported(env):
    with staggered(*env) as envs:
        envs.begin()
        ticks, episodes = play(envs, 17)
    assert ticks == [[8, 17], [6, 15], [4, 13], [2, 11]]
    assert {episode.length for episode in episodes} == {8}
    assert len(episodes) == 5 * envs.buffers.spaces.agents


def test_the_registered_limit_serves_too():
    with staggered("env=Pendulum-v1") as envs:
        envs.begin()
        assert play(envs, 251)[0] == [[200], [150], [100], [50, 251]]


def test_an_env_with_no_known_limit_is_left_alone():
    with staggered(f"env={CLOCKS}:Clock", "env.kwargs.limit=8") as envs:
        envs.begin()
        assert play(envs, 9)[0] == [[8]] * 4


@pytest.mark.parametrize("stop", [1, 2, 5])
def test_a_resume_repeats_the_cuts(stop):
    with staggered(*LIMITED[0]) as unbroken, staggered(*LIMITED[0]) as resumed:
        unbroken.begin()
        play(unbroken, stop)
        assert resumed.load_state_dict(unbroken.state_dict()) is None
        assert play(resumed, 12) == play(unbroken, 12)
