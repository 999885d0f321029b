import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlctl import evaluate, export
from rlctl.acting.results import Evaluation
from rlctl.config import presets
from rlctl.envs.backends.single import envs as single
from rlctl.errors import UsageError
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder
from rlctl.training.periodic_evaluation import PeriodicEvaluation
from tests.support import ROOT, Notices, metrics, resume, same_weights, train
from tests.training.tiny import (
    ENVS,
    SMALL,
    WALK,
    After,
    contents,
    differences,
    newest,
    saved_steps,
    stopped,
)

LONGER = ("algo.horizon=60", "steps=700")  # so that the running episodes are not the first
PIXELS = ("env.num_envs=1", "steps=40", "env.atari_size=20")
CASES = {
    "ppo": ("algo.horizon=16", "steps=190", "eval.every=50", "eval.episodes=2"),
    "actor_critic": ("algo=actor_critic", "env=Acrobot-v1", "env.max_steps=13"),
    "ppo_cma": ("algo=ppo_cma", "env=Pendulum-v1", "algo.history=2", "algo.pretrain_steps=2"),
    "LunarLander": ("env=LunarLander-v3", *LONGER),
    "BipedalWalker": ("env=BipedalWalker-v3", "env.max_steps=70", *LONGER),
    "MuJoCo": ("env=Hopper-v5", "algo.noise_correlation=0.5", *LONGER),
    "PettingZoo": (f"env={ENVS}:Relay", "algo.horizon=12", "steps=360"),
    "memory": ("network.memory=4", "algo.sequence=4", "env.max_steps=10"),
    "workers": ("env.workers=1", "env.max_steps=10"),
    "the rest": (
        f"env={ENVS}:Walk",
        f"env.heuristic={ENVS}:towards_zero",
        "env.heuristic_chance=0.5",
        "env.stack=3",
        "env.action_repeat=2",
        "env.max_steps=11",
        "env.streams.far.weight=-1",
    ),
    "Atari": ("env=ALE/Breakout-v5", "env.atari_threads=false", "env.max_steps=15", *PIXELS),
}
RESUME_ALL = """
import json, sys
from pathlib import Path
from tests.support import Notices, resume
display = Notices()
for run in sys.argv[1:]:
    resume(Path(run), display=display)
print(json.dumps(display.messages))
"""


def test_a_run_resumed_in_a_new_process_equals_the_unbroken_one():
    halves = {name: stopped(*SMALL, *case) for name, case in CASES.items()}
    for name, run in halves.items():
        saved = newest(run)
        assert saved.step < saved.config["steps"], name
        logs = saved.training.learner["envs"]["actions"]
        assert all(logs.values()), f"{name}: not mid-episode"
    command = [sys.executable, "-c", RESUME_ALL, *halves.values()]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert json.loads(output) == []
    unequal = {name: differences(halves[name], train(*SMALL, *CASES[name])) for name in CASES}
    assert unequal == {name: [] for name in CASES}


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ((*WALK, "env.kwargs.fault=unseeded"), "did not repeat"),
        ((*SMALL, "env=ALE/Breakout-v5", "engine=eager", *PIXELS), "cannot save its envs"),
    ],
    ids=["unseeded", "threaded Atari"],
)
def test_an_env_that_cannot_be_replayed_starts_new_episodes_and_says_so(overrides, reason):
    run, display = stopped(*overrides, after=2), Notices()
    resume(run, display=display)
    (notice,) = display.messages
    assert "not exact" in notice and reason in notice
    assert [row["iteration"] for row in metrics(run)] == list(range(1, len(metrics(run)) + 1))
    assert newest(run).step >= newest(run).config["steps"]


def test_an_endless_episode_leaves_a_bounded_log_and_is_not_replayed(monkeypatch):
    monkeypatch.setattr(single, "LONGEST_REPLAY", 10)
    monkeypatch.setattr(single, "LONGEST_ANCHOR_GAP", 0)
    run, display = stopped(*WALK, "env.kwargs.length=-1"), Notices()
    assert len(newest(run).training.learner["envs"]["actions"]["action"]) <= 10
    resume(run, display=display)
    assert "too long to replay" in display.messages[0]
    assert metrics(run)[-1]["episode_return"] is None


def test_a_finished_run_is_left_alone_and_says_how_to_extend_it():
    run, display = train(*WALK), Notices()
    before = contents(run)
    resume(run, display=display)
    assert "finished" in display.messages[0]
    assert f"rlctl resume {run} steps=" in display.messages[0]
    assert contents(run) == before


def test_extending_a_run_tells_what_happens_to_its_schedules():
    schedule = ("algo.lr=0.01", "algo.schedule.lr={shape: linear, final: 0}")
    run, display = train(*WALK, "env.kwargs.length=-1", *schedule), Notices()
    resume(run, "steps=192", display=display)
    assert "192 steps in place of 96" in display.messages[0]
    assert "algo.lr goes from 0 to 0.005" in display.messages[0]
    assert [row["step"] for row in metrics(run)] == list(range(16, 193, 16))
    assert metrics(run)[6]["lr"] == pytest.approx(0.005)


def test_seconds_carry_on_from_the_checkpoint():
    run = stopped(*WALK)
    resume(run)
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    for key in ("seconds", "env_seconds", "update_seconds"):
        assert [row[key] for row in rows] == sorted(row[key] for row in rows)


def test_a_running_run_is_refused():
    def intrude():
        with pytest.raises(UsageError, match="running in another process"):
            resume(display.run)
        with pytest.raises(UsageError, match="already holds a run"):
            train(*WALK, f"checkpoint.path={display.run}")
        display.notice("tried")

    display = After(2, intrude)
    run = train(*WALK, display=display)
    assert display.messages == ["tried"]
    assert differences(run, train(*WALK)) == []


def test_an_older_checkpoint_forks_and_leaves_the_run_free_and_unchanged():
    run = train(*WALK, "checkpoint.every=16", "checkpoint.keep=99", "eval.every=16")
    before, step = contents(run), saved_steps(run)[2]

    def lock_the_original():
        with RunFolder(run).locked():
            pass

    display = After(4, lock_the_original)
    fork = resume(RunFolder(run).steps()[step], display=display)
    assert fork == run.with_name(f"{run.name}-from-{step}")
    assert str(fork) in display.messages[0]
    assert contents(run) == before
    assert differences(run, fork) == []


def test_a_lone_file_resumes_without_touching_the_project_around_it():
    run, lone = stopped(*WALK), Path("project/checkpoints/best.ckpt")
    lone.parent.mkdir(parents=True)
    Path("project/config.yaml").write_text("mine: true")
    shutil.copy(RunFolder(run).steps()[newest(run).step], lone)
    before = contents(Path("project"))
    folder = resume(lone)
    assert folder.parent == Path("runs")
    assert contents(Path("project")) == before
    assert same_weights(folder, train(*WALK))


def test_a_moved_run_ignores_new_defaults_and_the_working_folder(monkeypatch, tmp_path):
    shutil.copy(ENVS, "my envs.py")
    overrides = (*WALK, "env=my envs.py:Walk")
    unbroken, run = train(*overrides), stopped(*overrides)
    moved = run.rename(tmp_path / "é [a=1, b]")
    monkeypatch.setattr(presets, "CONF", tmp_path / "no defaults at all")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert resume(moved) == moved
    assert differences(unbroken, moved) == []
    assert evaluate(moved, 2) == evaluate(unbroken, 2)
    export(moved, format="pt2")  # which checks what it wrote
    assert (moved / "policy.pt2").exists() and not run.exists()


def test_evaluation_does_not_change_training():
    off, *others = (train(*WALK, f"eval.every={every}") for every in (0, 50, 1))
    assert all(same_weights(off, run) for run in others)
    counts = [sum("eval_return" in row for row in metrics(run)) for run in (off, *others)]
    assert counts == [0, 2, len(metrics(off))]


def test_the_best_checkpoint_has_the_best_evaluation_across_a_resume(monkeypatch):
    scores = iter([1.0, 2.0, 9.0, 3.0, 4.0, 8.0, 7.0])
    monkeypatch.setattr(
        PeriodicEvaluation,
        "evaluate",
        lambda _: [Evaluation([next(scores)], [1], 0, "greedy", 0, 1)],
    )
    run = stopped(*WALK, "eval.every=1", "checkpoint.keep=1", after=5)
    resume(run)
    best, rows = checkpoint.read(RunFolder(run).best), metrics(run)
    assert (best.score, best.step) == (9, rows[2]["step"])
    assert rows[-1]["eval_return"] == 7
    assert saved_steps(run) == [rows[-1]["step"]]
