"""What `EnvBatch` promises, checked on every back end."""

import multiprocessing
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.opening import open_envs
from rlctl.errors import UsageError
from tests.envs.shortcuts import env_settings, learnt, opened, step

CLOCKS = Path(__file__).with_name("clocks.py")
FLAGS = ("terminated", "truncated", "first", "valid", "waiting")


class Backend(NamedTuple):
    overrides: str
    description: str
    slots: int = 2
    entries: tuple = (("float32", 2), ("int64",))  # each one's dtype and shape
    limit_key: str = "env.kwargs.limit"
    limit: int = 4
    lasting: tuple = (0,)  # actions that, over and over, reach the time limit
    ending: tuple = (0, 0, 1)  # and those that come to a true end before it
    lives: int = 1

    def opened(self, seed=0, more_time=0):
        limit = f"{self.limit_key}={self.limit + more_time}"
        return opened(*self.overrides.split(), "env.num_envs=2", limit, seed=seed)


BACKENDS = {
    "single": Backend(f"env={CLOCKS}:Clock env.workers=0", "2 envs"),
    "workers": Backend(f"env={CLOCKS}:Clock env.workers=1", "2 envs, with 1 worker"),
    "pettingzoo": Backend(f"env={CLOCKS}:SharedClock env.workers=0", "2 envs", slots=4),
    "turns": Backend(f"env={CLOCKS}:PassedClock env.workers=0", "2 envs", slots=4),
    "turns with workers": Backend(
        f"env={CLOCKS}:PassedClock env.workers=1", "2 envs, with 1 worker", slots=4
    ),
    "same-step simulator": Backend(f"env={CLOCKS}:Clocks", "2 envs in Clocks"),
    "next-step simulator": Backend(
        f"env={CLOCKS}:Clocks env.kwargs.resets_within_step=false", "2 envs in Clocks"
    ),
    "turn-based simulator": Backend(f"env={CLOCKS}:ChessClocks", "2 envs in ChessClocks", slots=4),
    "threaded atari": Backend(
        "env=ALE/Breakout-v5",
        "2 envs in ALE's threaded env",
        entries=(("uint8", 4, 84, 84),),
        limit_key="env.max_steps",
        limit=160,
        lasting=(0,),  # never serves a second ball
        ending=(1,),
        lives=5,
    ),
    "envpool": Backend(
        "env=CartPole-v1 env.backend=envpool",
        "2 envs in EnvPool",
        entries=(("float32", 4),),
        limit_key="env.max_steps",
        limit=14,
        lasting=(0, 1),
        ending=(1,),
    ),
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "envpool" and not find_spec("envpool"):
        pytest.skip("needs the envpool extra")
    return BACKENDS[request.param]


def shown(envs, episodes=()):
    """A copy of what the buffers hold."""
    buffers = envs.buffers
    return SimpleNamespace(
        **{name: getattr(buffers, name).copy() for name in (*FLAGS, "reward", "episode")},
        observations=[array.copy() for array in buffers.observations],
        final_observations=[array.copy() for array in buffers.final_observations],
        episodes=list(episodes),
    )


def play(envs, actions, steps):
    """What the buffers hold now, and after each step. Every slot takes the actions in turn."""
    rows = [shown(envs)]
    for tick in range(steps):
        envs.buffers.actions[0][:] = actions[tick % len(actions)]
        rows.append(shown(envs, step(envs)))
    return rows


def first_episode(rows, slot):
    """The tick at which the slot's first episode ended, and that episode."""
    return next(
        (t, each) for t, row in enumerate(rows) for each in row.episodes if each.slot == slot
    )


def same(ours, theirs):
    return all(
        np.array_equal(a, b)
        for one, other in zip(ours, theirs, strict=True)
        for a, b in zip(one.observations, other.observations, strict=True)
    )


def test_the_buffers_have_a_row_for_each_slot_and_begin_with_first_observations(backend):
    with backend.opened() as envs:
        buffers, slots = envs.buffers, backend.slots
        assert envs.description == backend.description
        assert list(envs.policies.values()) == [buffers]
        for arrays in (buffers.observations, buffers.final_observations):
            assert [(each.dtype, each.shape) for each in arrays] == [
                (dtype, (slots, *shape)) for dtype, *shape in backend.entries
            ]
        assert (buffers.reward.dtype, buffers.reward.shape) == ("float32", (slots, 1))
        assert [(each.dtype, each.shape) for each in buffers.actions] == [("int64", (slots,))]
        for flag in (getattr(buffers, name) for name in FLAGS):
            assert (flag.dtype, flag.shape) == (bool, (slots,))
        assert buffers.observations[0].reshape(slots, -1).any(axis=1)[buffers.valid].all()
        assert buffers.first.all() and (buffers.valid != buffers.waiting).all()
        assert not (buffers.terminated.any() or buffers.truncated.any() or buffers.reward.any())


@pytest.mark.parametrize("is_true_end", [True, False], ids=["terminated", "truncated"])
def test_the_flags_mark_how_an_episode_ends_and_where_the_next_begins(backend, is_true_end):
    with backend.opened() as envs:
        rows = play(envs, backend.ending if is_true_end else backend.lasting, backend.limit + 2)
    for slot in range(backend.slots):
        end, episode = first_episode(rows, slot)
        flags = {name: np.array([getattr(row, name)[slot] for row in rows]) for name in FLAGS}
        assert (episode.terminated, episode.number, episode.cut) == (is_true_end, 0, False)
        assert (flags["terminated"][end], flags["truncated"][end]) == (is_true_end, not is_true_end)
        assert not flags["truncated"][:end].any()
        if is_true_end:
            assert end < backend.limit and flags["terminated"][: end + 1].sum() == backend.lives
        else:
            assert end == backend.limit
        assert episode.length == flags["valid"][:end].sum()
        assert episode.score == sum(row.reward[slot, 0] for row in rows[: end + 1])

        # At most one row of padding lies between two episodes, and nothing comes of its action.
        playing = flags["valid"] | flags["waiting"]
        start = end if playing[end] else end + 1
        assert playing[:end].all() and playing[start]
        assert np.flatnonzero(flags["first"][: start + 2]).tolist() == [0, start]
        env_index = slot * 2 // backend.slots
        assert [row.episode[env_index] for row in rows[start - 1 : start + 1]] == [0, 1]
        if start > end:
            assert not (flags["terminated"][start] or flags["truncated"][start])
            assert rows[start].reward[slot, 0] == 0


def test_a_time_limit_shows_the_observation_that_the_episode_would_have_gone_on_from(backend):
    with backend.opened() as envs:
        cut = play(envs, backend.lasting, backend.limit)[-1]
    with backend.opened(more_time=5) as envs:
        whole = play(envs, backend.lasting, backend.limit)[-1]
    assert cut.truncated.all() and not whole.truncated.any()
    for final, going_on in zip(cut.final_observations, whole.observations, strict=True):
        np.testing.assert_equal(final[whole.valid], going_on[whole.valid])


def test_the_seed_decides_the_steps_and_starting_over_repeats_them(backend):
    steps = min(backend.limit + 3, 40)
    with backend.opened(seed=1) as envs:
        first = play(envs, backend.ending, steps)
        envs.start_over()
        envs.begin()
        again = play(envs, backend.ending, steps)
    with backend.opened(seed=1) as envs:
        anew = play(envs, backend.ending, steps)
    with backend.opened(seed=2) as envs:
        other = play(envs, backend.ending, steps)
    for rows in (again, anew):
        np.testing.assert_equal([vars(row) for row in rows], [vars(row) for row in first])
    assert not same(first, other)


def test_a_resume_is_exact_or_says_that_it_begins_new_episodes(backend):
    with backend.opened() as envs:
        play(envs, backend.lasting, 2)
        state = envs.state_dict()
        expected = play(envs, backend.lasting, 4)
        envs.start_over()
        loss = envs.load_state_dict(state)
        assert envs.buffers.tick[0] == 2
        rows = play(envs, backend.lasting, 4)
    if " in " in backend.description:
        assert "goes on from new episodes" in loss and rows[0].first.all()
    else:
        assert loss is None and same(rows, expected)


def test_closing_twice_does_no_harm(backend):
    with backend.opened() as envs:
        step(envs)
        envs.close()
    assert not multiprocessing.active_children()


def test_a_simulator_is_closed_once():
    with BACKENDS["same-step simulator"].opened() as envs:
        envs.close()
    assert envs.first_env().closings == 1


def test_without_final_observations_those_before_the_step_stand_in():
    with opened(f"env={CLOCKS}:Clocks", "env.kwargs={limit:3,shows_final:false}") as envs:
        *_, before, cut = play(envs, [0], 3)
    assert cut.truncated[0] and cut.observations[1][0] == 0
    np.testing.assert_equal(cut.final_observations, before.observations)


def test_final_observations_are_taken_only_where_an_episode_ended():
    with BACKENDS["same-step simulator"].opened() as envs:
        envs.buffers.actions[0][:] = [0, 1]
        step(envs)
        assert envs.buffers.final_observations[1].tolist() == [0, 1]


def test_a_waiting_slot_is_paid_but_takes_no_action():
    with opened(f"env={CLOCKS}:ChessClocks", "env.kwargs.limit=3") as envs:
        rows = play(envs, [0], 3)
    assert [row.waiting.tolist() for row in rows] == [[0, 1], [1, 0], [0, 1], [0, 1]]
    assert all((row.valid != row.waiting).all() for row in rows)
    assert [(each.score, each.length) for each in rows[-1].episodes] == [(3, 2), (3, 1)]


def test_a_waiting_slot_must_be_announced():
    with pytest.raises(UsageError, match="needs takes_turns = True"):
        opened(f"env={CLOCKS}:ChessClocks", "env.kwargs={limit:3,takes_turns:false}")


@pytest.mark.parametrize(
    ("name", "policy", "for_actor"),
    [
        ("Clock", "default", ["noise", "time"]),
        ("SharedClock", "watcher", ["noise", "time"]),
        ("Clocks", "default", ["noise", "time"]),
        ("ChessClocks", "player", ["noise"]),
    ],
)
def test_the_env_names_its_policy_and_what_the_actor_sees(name, policy, for_actor):
    with opened(f"env={CLOCKS}:{name}", "env.kwargs.limit=3") as envs:
        assert list(envs.policies) == [policy]
        assert [leaf.key for leaf in envs.buffers.spaces.for_actor] == for_actor


@pytest.mark.parametrize("within_step", [True, False])
def test_an_evaluation_cuts_a_simulators_endless_episodes(within_step, monkeypatch):
    monkeypatch.setattr("rlctl.envs.backends.batched.time_limits.EVALUATION_CAP", 5)
    kwargs = f"env.kwargs={{limit:99,resets_within_step:{within_step}}}"
    settings = env_settings(f"env={CLOCKS}:Clocks", "env.num_envs=2", kwargs)
    with closing(open_envs(settings, probe(settings), EpisodePlan(0, episodes=4), 1)) as envs:
        envs.begin()
        play(envs, [0], 4)
        envs.buffers.actions[0][:] = [0, 1]
        last = shown(envs, step(envs))
    ends = [(each.slot, each.score, each.terminated, each.cut) for each in last.episodes]
    assert sorted(ends) == [(0, 5, False, True), (1, 5, True, False)]
    assert last.first.all() and last.episode.tolist() == [1, 1]
    assert last.reward[:, 0].tolist() == [1, 1]
    assert (last.terminated.tolist(), last.truncated.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize("name", [name for name in BACKENDS if "simulator" in name])
def test_a_simulator_is_learnt_and_evaluated(name):
    env = (*BACKENDS[name].overrides.split(), "env.kwargs.limit=6")
    assert learnt(env, steps=2000) == 6
