"""The replay store: its transitions, and its files."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from rlctl.algos.replay import multi_step
from rlctl.training import replay_files
from tests.support import TESTS, Notices, make_learner, only_policy, resume, same_weights, train
from tests.training.jobs import Faulty
from tests.training.test_demos import recording
from tests.training.tiny import damage, differences, newest, stopped

TASKS = f"env={TESTS}/algos/tasks.py"
SMALL = ("algo=sac", "env.num_envs=2", "algo.horizon=8", "algo.minibatch=8", "engine=eager")
RUN = (*SMALL, f"{TASKS}:Aim", "algo.warm_up=20", "algo.replay_size=60", "steps=160")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(replay_files, "PART_BYTES", 500)


def transitions(replay, gamma):
    """Each different one, as (observation, reward, discount, next observation if it counts)."""
    rows = replay.draw(2000, np.random.default_rng(0))
    batch = replay.take(torch.from_numpy(rows), torch.tensor([gamma]))
    following = batch.next_observations[0] * (batch.discounts > 0)
    table = torch.cat([batch.observations[0], batch.rewards, batch.discounts, following], 1)
    return {tuple(round(number, 4) for number in row) for row in table.tolist()}


@pytest.mark.parametrize("env", ["Odometer", "odometers"])
@pytest.mark.parametrize("terminates", [False, True])
def test_transitions_span_steps_up_to_an_end_however_the_env_resets(env, terminates):
    overrides = (f"{TASKS}:{env}", f"env.kwargs.terminates={terminates}", "env.stagger=false")
    overrides += ("algo.gamma=0.5", "algo.replay_size=150", "algo.warm_up=150", "algo.horizon=7")
    overrides += ("algo.return_steps=3",)
    with closing(make_learner(*SMALL, *overrides, "algo.updates_per_step=1e-9")) as learner:
        for _ in range(20):  # which goes round the ring twice
            learner.collect()
            learner.learn()
        found = transitions(only_policy(learner).algorithm.replay, 0.5)
    whole = {(0, 1 + 1 + 0.75, 0.125, 3)}
    to_the_end = {(1, 2 + 1.5 + 1, 0.125, 4), (2, 3 + 2, 0.25, 4), (3, 4, 0.5, 4)}
    if terminates:
        to_the_end = {(seen, reward, 0, 0) for seen, reward, _, _ in to_the_end}
    cut_by_the_horizon = {(0, 1, 0.5, 1), (1, 2, 0.5, 2), (2, 3, 0.5, 3)}
    cut_by_the_horizon |= {(0, 1 + 1, 0.25, 2), (1, 2 + 1.5, 0.25, 3)}
    assert found == whole | to_the_end | cut_by_the_horizon


@pytest.mark.parametrize(("terminated", "discounts"), [(True, True), (False, False)])
def test_demonstrations_are_stored_and_a_time_limit_in_them_is_no_end(terminated, discounts):
    demos = recording(Faulty(), lambda env: env.goal)
    steps = len(np.load("demos.npz")["reward"])
    demos = recording(Faulty(), lambda env: env.goal, terminated=np.full(steps, terminated))
    overrides = (*SMALL, f"env={TESTS}/training/jobs.py:Faulty", demos, "engine=auto")
    with closing(make_learner(*overrides)) as learner:
        learner.imitate(lambda *_: None)
        replay = only_policy(learner).algorithm.replay
    assert replay.starts_transition.sum() == (steps if terminated else steps - 30)
    assert any(discount == 0 for _, _, discount, _ in transitions(replay, 0.5)) == discounts


@pytest.mark.parametrize("after", [1, 3, 7])
def test_a_resume_is_exact_before_and_after_the_store_is_full(after):
    notices = Notices()
    resumed = resume(stopped(*RUN, after=after), display=notices)
    # The oldest part may begin at another row.
    assert [key for key in differences(train(*RUN), resumed) if "replay" not in key] == []
    assert not any("not exact" in message for message in notices.messages)


def test_a_fork_has_its_own_copy_of_the_store():
    run = train(*RUN, "checkpoint.every=16", "checkpoint.keep=4")
    fork = resume(sorted(run.glob("checkpoints/step-*"))[0])
    assert fork != run and same_weights(fork, run)
    longer = resume(run, "steps=200")
    shutil.move(longer, "elsewhere")
    assert same_weights(resume(fork, "steps=200"), Path("elsewhere"))


def test_checkpoints_hold_no_rows_and_the_folder_only_the_parts_that_they_name():
    run = train(*RUN, "steps=480", "checkpoint.every=16", "checkpoint.keep=1")
    named = {part.digest for part in newest(run).training.replay["default"]}
    assert {file.stem.removeprefix("part-") for file in run.glob("replay/*")} == named
    assert len(named) <= 60 // (500 // 29) + 2  # of 29 bytes in a row
    larger = train(*RUN, "steps=480", "algo.replay_size=100000")
    sizes = [max(each.glob("checkpoints/*")).stat().st_size for each in (run, larger)]
    assert sizes[1] < 1.02 * sizes[0]


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (lambda run: shutil.rmtree(run / "replay"), "is missing"),
        (lambda run: damage(max(run.glob("replay/*"))), "cut short or altered"),
        (lambda run: Path(shutil.copy(max(run.glob("checkpoints/*")), ".")), "stays in the run's"),
    ],
)
def test_without_its_store_a_run_goes_on_and_says_so(mishap, cause):
    run, notices = stopped(*RUN, "checkpoint.keep=1"), Notices()
    resumed = resume(mishap(run) or run, display=notices)
    (message,) = (each for each in notices.messages if "not exact" in each)
    assert cause in message and "starts empty" in message and newest(resumed).step >= 160


def test_another_env_starts_an_empty_store():
    run, notices = stopped(*RUN, "algo.replay_size=1000"), Notices()
    resume(run, "env.kwargs.scale=-1", "steps=64", display=notices)
    assert "With another env, the replay store starts empty." in notices.messages
    assert newest(run).training.replay["default"][-1].end == 18  # one rollout's rows


def test_a_lost_life_ends_a_transition():
    with closing(make_learner(*SMALL, f"{TASKS}:Aim")) as learner:
        rollout = only_policy(learner).rollout
    rollout.valid.fill_(True)
    rollout.terminated[3] = True  # and the episode goes on
    assert multi_step(rollout, torch.ones(1), 5).steps[:4, 0].tolist() == [3, 2, 1, 5]
