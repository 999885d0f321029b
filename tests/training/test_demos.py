"""Imitation of a recording or a Minari dataset, before learning from reward."""

import warnings
from pathlib import Path

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import rlctl
from rlctl.errors import UsageError
from tests.support import TESTS, metrics, resume, train
from tests.training.jobs import Cue, Faulty, Late
from tests.training.tiny import differences, stopped

JOBS = f"env={TESTS}/training/jobs.py"
BRIEF = ("steps=64", "env.num_envs=4", "algo.horizon=16")


def played(env, act, episodes=30):
    """Each episode's observations, actions and rewards."""
    for seed in range(episodes):
        seen, actions, rewards, is_over = [env.reset(seed=seed)[0]], [], [], False
        while not is_over:
            actions.append(act(env))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward)
            is_over = terminated or truncated
        yield np.array(seen), np.array(actions), np.array(rewards)


def recording(env, act, **changes):
    """A file as a user would write it, with no last observations."""
    seen, actions, rewards = zip(*played(env, act), strict=True)
    columns = {"obs": [each[:-1] for each in seen], "action": actions, "reward": rewards}
    arrays = {name: np.concatenate(parts) for name, parts in columns.items()}
    arrays |= {"lengths": [len(each) for each in rewards]} | changes
    np.savez("demos.npz", **{name: each for name, each in arrays.items() if each is not None})
    return "demos=demos.npz"


def score(run):
    return rlctl.evaluate(run, sample=False).mean_return


@pytest.mark.parametrize("algo", ["ppo", "ppo_cma", "actor_critic", "sac"])
def test_every_algorithm_starts_as_good_as_its_demonstrations(algo):
    demos = recording(Faulty(), lambda env: env.goal)
    assert score(train(f"{JOBS}:Faulty", *BRIEF, f"algo={algo}", demos)) > -0.5  # chance: -5


@pytest.mark.parametrize("recall", ["network.memory=8", "env.stack=4"])
def test_imitation_learns_what_must_be_remembered(recall):
    assert (
        score(train(f"{JOBS}:Late", *BRIEF, recall, recording(Late(), lambda env: env.side))) == 4
    )


def test_an_evaluation_s_recording_passes_a_policy_on_and_the_file_is_needed_only_once():
    teacher = train(f"{JOBS}:Cue", *BRIEF, recording(Cue(), lambda env: env.side))
    rlctl.evaluate(teacher, sample=False, record="own.npz")
    overrides = (f"{JOBS}:Cue", *BRIEF, "steps=320", "demos=own.npz")
    whole, broken = train(*overrides), stopped(*overrides)
    Path("own.npz").unlink()
    assert score(whole) == 4 and not differences(whole, resume(broken))


def test_reward_then_improves_on_a_poor_demonstrator():
    demos = recording(Faulty(), lambda env: env.goal + 0.3)  # which scores -6
    run = train(f"{JOBS}:Faulty", demos, "steps=150000", "eval.every=10000", "algo.epochs=4")
    scores = [row["eval_return"] for row in metrics(run) if "eval_return" in row]
    assert min(scores) > -6.5 and scores[0] < -5.5 and scores[-1] > -2


def test_a_minari_dataset_is_read_from_its_local_store(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    ends = [False, False, False, True]
    episodes = [
        EpisodeBuffer(None, None, None, seen, actions, list(rewards), ends, [False] * 4, {})
        for seen, actions, rewards in played(Cue(), lambda env: env.side)
    ]
    with warnings.catch_warnings(action="ignore"):  # of the missing author and description
        minari.create_dataset_from_buffers(
            "cue/expert-v0",
            episodes,
            observation_space=Cue.observation_space,
            action_space=Cue.action_space,
        )
    assert score(train(f"{JOBS}:Cue", *BRIEF, "demos=minari:cue/expert-v0")) == 4
    with pytest.raises(UsageError, match="minari download cue/novice-v0"):
        train(f"{JOBS}:Cue", *BRIEF, "demos=minari:cue/novice-v0", "engine=eager")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": np.zeros((120, 3))}, r"obs is \[3\] in them, and \[1\] here"),
        ({"obs": None, "obs.arm": np.zeros((120, 1))}, "they lack obs, and hold obs.arm"),
        ({"obs": np.full((120, 1), np.nan)}, "obs holds something other than finite numbers"),
        ({"action": np.full(120, 2)}, "action holds a value that is not one of 2"),
        ({"lengths": None}, "is not a recording"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused_by_entry(changes, message):
    demos = recording(Cue(), lambda env: env.side, **changes)
    with pytest.raises(UsageError, match=message):
        train(f"{JOBS}:Cue", *BRIEF, demos, "engine=eager", "checkpoint.path=run")
    assert not Path("run").exists()


def test_actions_in_other_units_are_refused():
    with pytest.raises(UsageError, match="most of action lies outside the bounds"):
        train(
            f"{JOBS}:Faulty", *BRIEF, "engine=eager", recording(Faulty(), lambda env: 90 * env.goal)
        )
