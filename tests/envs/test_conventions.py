"""Every batched convention gives the same transitions, returns and values as a single env."""

from contextlib import closing
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import rlctl
from rlctl.envs.arrays import on_host
from tests.envs import shortcuts
from tests.envs.shortcuts import quick, step
from tests.support import Notices, make_learner, metrics, only_policy, resume, same_weights

LOOKALIKES = Path(__file__).with_name("lookalikes.py")
CONVENTIONS = {
    "single": "Timer",
    "next step": "next_step",
    "same step": "same_step",
    "disabled": "disabled",
    "undeclared next step": "NumpyVector",
    "undeclared same step": "NumpyVector env.kwargs.within_step=true",
    "isaac": "Isaac",
    "mjlab without resets": "Isaac env.kwargs={auto_reset:false,shows_final:false}",
    "maniskill": "ManiSkill",
    "bare maniskill": "BareManiSkill",
    "rsl_rl": "RslRl",
    "baselines": "Baselines",
    "real baselines": "real_baselines",
    "vmas": "Vmas",
}
CAN_STAGGER = [name for name in CONVENTIONS if "undeclared" not in name]
CAN_STAGGER = [name for name in CAN_STAGGER if name not in ("single", "maniskill", "baselines")]
DEVICES = [
    None,
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()")),
]


def named(convention):
    if convention == "real baselines" and not find_spec("stable_baselines3"):
        pytest.skip("needs Stable-Baselines3")
    return f"env={LOOKALIKES}:{CONVENTIONS.get(convention, convention)}".split()


def opened(convention, *overrides, **options):
    given = (*named(convention), "env.num_envs=3", "env.workers=0", *overrides)
    return shortcuts.opened(*given, **options)


def play(envs, script, steps):
    """Each slot's transitions and episodes. A slot takes its script's actions in turn."""
    buffers = envs.buffers
    transitions, episodes = [[] for _ in script], [[] for _ in script]

    def read(array):
        return on_host(array).tolist()

    def seen(arrays):
        keys = [leaf.key for leaf in buffers.spaces.observations]
        return read(arrays[keys.index("policy") if "policy" in keys else 0])

    for _ in range(steps):
        before, valid = seen(buffers.observations), read(buffers.valid)
        for slot, actions in enumerate(script):
            buffers.actions[0][slot] = actions[len(transitions[slot]) % len(actions)]
        for episode in step(envs):
            figures = (episode.score, episode.length, episode.terminated, episode.info["bonus"])
            episodes[episode.slot].append(figures)
        for slot in np.flatnonzero(valid):
            ends = read(buffers.terminated)[slot], read(buffers.truncated)[slot]
            final = seen(buffers.final_observations)[slot] if ends[1] else None
            transitions[slot].append((before[slot], read(buffers.reward)[slot], *ends, final))
    return transitions, episodes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_the_transitions_and_returns_are_those_worked_by_hand(convention, device):
    with opened(convention, "env.streams.bonus.weight=1", device=device) as envs:
        transitions, episodes = play(envs, [[0, 1], [1, 2], [0, 0, 0, 2]], 15)
        if device and convention != "single":
            assert envs.buffers.observations[0].device.type == device
    going, end = (False, False, None), (True, False, None)
    until_the_limit = [
        ([0, 0], [1, 10], *going),
        ([1, 1], [2, 20], *going),
        ([2, 2], [1, 10], *going),
        ([3, 1], [2, 20], False, True, [4, 2]),
    ]
    assert transitions[0][:12] == 3 * until_the_limit
    assert transitions[1][:8] == 4 * [([0, 0], [2, 20], *going), ([1, 2], [3, 30], *end)]
    assert transitions[2][3] == ([3, 1], [3, 30], *end)  # a true end at the time limit
    assert [each[:3] for each in episodes] == [
        3 * [(6, 4, False, 20)],
        3 * [(5, 2, True, 30)],
        3 * [(6, 4, True, 30)],
    ]


@pytest.mark.parametrize(
    ("convention", "valued"),
    [
        *((name, "final") for name in CONVENTIONS),
        ("Isaac env.kwargs.shows_final=false", "before"),
        ("RslRl env.kwargs.shows_final=false", "before"),
    ],
)
def test_a_time_limit_bootstraps_from_the_right_value(convention, valued):
    settings = ("env.num_envs=40", "env.workers=0", "algo.horizon=6", "algo.start_sd=1e-6")
    settings += ("algo.gamma=0.5", "env.stagger=false")
    with closing(make_learner(*named(convention), *settings)) as learner:
        model, rollout = only_policy(learner).model, only_policy(learner).rollout
        with torch.no_grad():
            model.value_head.weight.normal_(generator=torch.Generator().manual_seed(0))
            model.popart.sd.fill_(1)
            for scale in model.inputs.scales:
                scale.factor.fill_(0.2)
        learner.collect()

        def value(time):
            seen = torch.tensor([[time, 1.0]])
            entries = [seen * (1 + (leaf.key == "critic")) for leaf in model.spaces.observations]
            return model.forward(entries, None, None).values.item()

        errors = rollout.advantages(rollout.values, model.gammas, lam=0).view(6, 40)
        assert bool(learner.envs.notices) == (valued == "before")
    assert abs(value(4) - value(3)) > 0.01 and abs(value(4) - value(0)) > 0.01
    expected = 1 + 0.5 * value(4 if valued == "final" else 3) - value(3)
    assert errors[3].tolist() == pytest.approx([expected] * 40, abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("convention", CAN_STAGGER)
def test_staggering_spreads_the_time_limits_and_reports_only_whole_episodes(convention, device):
    with opened(convention, "env.num_envs=4", staggers=True, device=device) as envs:
        transitions, episodes = play(envs, [[0]] * 4, 20)
    limits = [[n for n, each in enumerate(slot, 1) if each[3]] for slot in transitions]
    assert sorted(each[-1] % 4 for each in limits) == [0, 1, 2, 3]
    assert all(slot and set(slot) == {(4, 4, False, 10)} for slot in episodes)
    for slot in transitions:  # each time limit shows what the episode went on to, and then a start
        for (before, _, _, truncated, final), following in pairwise(slot[1:]):
            assert not truncated or (final, following[0]) == ([before[0] + 1, 1], [0, 0])


@pytest.mark.parametrize("convention", ["next step", "same step", "real baselines", "vmas"])
def test_max_steps_sets_a_time_limit(convention):
    with opened(convention, "env.kwargs.limit=99", "env.max_steps=3") as envs:
        transitions, episodes = play(envs, [[0], [0, 2], [1]], 8)
    assert episodes[0][:2] == 2 * [(3, 3, False, 10)] and episodes[1][0] == (4, 2, True, 30)
    assert [(each[0], each[4]) for each in transitions[2][2:4]] == [
        ([2, 2], [3, 2]),
        ([0, 0], None),
    ]


def test_the_agents_of_an_env_are_neighbouring_slots():
    with opened("vmas", "env.kwargs.agents=2", "env.num_envs=2") as envs:
        _, episodes = play(envs, [[0], [2], [1], [2]], 4)
        assert list(envs.policies) == ["agent"]
    assert [each[0][0] for each in episodes] == [4, 404, 8, 408]


@pytest.mark.parametrize("convention", ["next step", "isaac", "rsl_rl", "baselines", "vmas"])
def test_it_is_learnt_evaluated_resumed_and_exported_with_memory_and_streams(convention):
    display = Notices()
    features = ("network.memory=4", "env.streams.bonus.weight=0.01", "eval.every=1000")
    run = quick(named(convention), *features, steps=3000)
    rows = metrics(run)
    assert rows[-1]["eval_return"] > 6 and "info/bonus" in rows[-1]
    assert metrics(resume(run, "steps=3300", display=display))[-1]["step"] >= 3300
    assert any("not exact" in message for message in display.messages)
    result = rlctl.evaluate(run, episodes=11, record="played.npz")
    assert len(result.returns) == 11 and result.mean_return > 6
    recorded = rlctl.read_episodes("played.npz")
    assert [each["reward"].sum() for each in recorded] == pytest.approx(result.returns)
    inputs = rlctl.export(run, "policy.pt2").description["inputs"]
    assert not [name for name in inputs if "critic" in name]


def test_figures_under_log_are_averaged():
    assert metrics(quick(named("isaac"), steps=256))[-1]["info/log/Reward/all"] == 5


def test_a_simulator_that_cannot_be_reset_is_evaluated_on_whole_episodes():
    env = (*named("rsl_rl"), "env.kwargs.limit=7")
    rows = metrics(quick(env, "algo.lr=0", "eval.every=256", "env.stagger=true", steps=1000))
    assert {row["eval_return"] for row in rows if "eval_return" in row} == {7}
    assert all(row["episode_length"] > 6.5 for row in rows)  # a few are ended by a large action


def test_evaluating_on_a_second_instance_leaves_training_as_it_was():
    env = ("env=CartPole-v1", "env.backend=vector")
    assert same_weights(quick(env, steps=1000), quick(env, "eval.every=256", steps=1000))


@pytest.mark.parametrize("device", DEVICES[1:])
def test_tensors_that_stay_on_their_device_give_the_same_weights(device, monkeypatch):
    env = (*named("isaac"), f"env.kwargs.device={device}", f"device={device}", "env.stagger=true")
    monkeypatch.setattr("rlctl.training.learner._simulators_gpu", lambda _: None)
    through_the_host = quick(env, "eval.every=500", steps=1000)
    place = torch.zeros(1, device=device).device
    monkeypatch.setattr("rlctl.training.learner._simulators_gpu", lambda _: place)
    with closing(make_learner(*env)) as learner:
        assert learner.envs.buffers.observations[0].device == place
    assert same_weights(through_the_host, quick(env, "eval.every=500", steps=1000))
