"""What an env keeps between episodes survives a resume, and evaluation leaves it alone."""

import shutil
import signal
from pathlib import Path

import pytest

import rlctl
from rlctl import imports
from rlctl.errors import Stopped, UsageError
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder
from tests.cli.commands import rlctl as command
from tests.envs.shortcuts import AWKWARD, awkward
from tests.support import Notices, metrics, resume, run_cli, same_weights, train
from tests.training.tiny import After, differences, newest, stopped

SHORT = ("env.num_envs=2", "algo.horizon=50", "network.hidden=[8]", "steps=800", "engine=eager")


@pytest.mark.parametrize(
    "overrides",
    [
        awkward("Levels"),
        (*awkward("Levels"), "env.workers=1"),
        awkward("Schooled"),
        awkward("Tape"),
        awkward("Lazy"),
        awkward("Buffered"),
        awkward("Staged"),
    ],
    ids=[
        "a counter",
        "in a worker",
        "many kinds",
        "state_dict",
        "a lazy connection",
        "an array with two names",
        "nested helpers",
    ],
)
def test_state_between_episodes_survives_two_resumes(overrides):
    run, notices = stopped(*overrides, *SHORT, after=1), Notices()
    stopping = After(6, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped):
        resume(run, display=stopping)
    resume(run, display=notices)
    assert stopping.messages[:-1] == notices.messages == []
    assert differences(run, train(*overrides, *SHORT)) == []


def test_episodes_resume_without_attributes_that_name_what_is_gone():
    run, notices = stopped(*awkward("Bodies"), *SHORT, after=6), Notices()
    resume(run, display=notices)
    assert "the envs' own state starts anew" in notices.messages[0]
    assert same_weights(run, train(*awkward("Bodies"), *SHORT))


def test_new_arguments_start_the_envs_state_anew_and_say_so():
    run, notices = stopped(*awkward("Levels"), *SHORT, after=6), Notices()
    resume(run, "env.wrappers=[RecordEpisodeStatistics]", display=notices)
    assert "the envs' own state starts anew" in notices.messages[0]
    assert metrics(run)[-1]["info/level"] < metrics(run)[5]["info/level"]


def test_a_state_dict_that_cannot_be_saved_is_refused_at_the_start():
    with pytest.raises(UsageError, match=r"Tape\.state_dict\(\) holds a range_iterator"):
        train(*awkward("Tape", unsaveable=True), *SHORT)


@pytest.mark.parametrize(
    "overrides",
    [awkward("Levels"), awkward("Stream"), (*awkward("Global", source="python"), "env.workers=1")],
    ids=["a counter", "an iterator", "a worker's global generator"],
)
def test_every_evaluation_plays_the_same_episodes_and_eval_repeats_its_score(overrides):
    run = train(*overrides, *SHORT, "algo.lr=0", "eval.every=200", "eval.episodes=12")
    scores = {row["eval_return"] for row in metrics(run) if "eval_return" in row}
    assert scores == {rlctl.evaluate(run, 12, seed=1_000_000, best=True).mean_return}


@pytest.mark.parametrize("extra", ["null", "generator", "large change"])
def test_evaluation_rewinds_its_envs_where_that_equals_making_them_anew(extra):
    shutil.copy(AWKWARD, file := f"loaded_{extra[:4]}.py")
    options = (f"env={file}:Loaded", f"env.kwargs.extra={extra}", *SHORT, "algo.lr=0")
    made, visits = [], imports.load(f"{file}:Loaded").visits_of_all
    for every in (800, 200):
        visits.clear()
        run = train(*options, f"eval.every={every}", "eval.episodes=20", "eval.mode=greedy")
        made.append(len(Path("made.txt").read_text()) - sum(made))
    assert (made[0] == made[1]) == (extra == "null")
    assert len(visits) >= 800 + 4 * 20 * 6  # what instances share is never rewound
    scores = {row["eval_return"] for row in metrics(run) if "eval_return" in row}
    assert scores == {rlctl.evaluate(run, 20, seed=1_000_000, best=True).mean_return}


def test_evaluation_leaves_torchs_global_generator_to_training():
    overrides = (*awkward("Global", source="torch"), *SHORT)
    assert same_weights(train(*overrides), train(*overrides, "eval.every=200"))


@pytest.mark.parametrize("edited", ["task.py", "rules.py"])
def test_an_edit_to_the_envs_code_is_noticed_and_the_best_starts_anew(edited):
    shutil.copy(AWKWARD, "base.py")
    Path("rules.py").write_text("PAY = 100\n")
    Path("notes.py").write_text("")
    Path("task.py").write_text(
        "from base import Match\nfrom rules import PAY\n"
        "class Task(Match):\n    def reward(self, action): return PAY * 1\n"
    )
    options = ("env=task.py:Task", *SHORT, "steps=100", "eval.every=100", "checkpoint.path=run")
    assert run_cli("train", *options).returncode == 0
    Path("notes.py").write_text("# not the env's")
    Path(edited).write_text(Path(edited).read_text().replace("100", "1").replace("* 1", "/ 100"))

    resumed = run_cli("resume", "run", "steps=200")
    assert f"has changed since step 100 was saved ({edited})" in resumed.stderr
    assert checkpoint.read(RunFolder(Path("run")).best).score == 6
    assert checkpoint.read(Path("run/checkpoints/best-until-100.ckpt")).score == 600


def test_eval_notices_an_edit_too_but_not_other_line_endings():
    shutil.copy(AWKWARD, "edited_task.py")
    run, file = train("env=edited_task.py:Match", *SHORT, "steps=1"), Path("edited_task.py")
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert command("eval", run).err == ""
    file.write_text(file.read_text() + "ROUNDS = 7\n")
    assert "edited_task.py" in command("eval", run).err


@pytest.mark.parametrize("workers", [0, 1])
def test_an_env_finds_its_data_from_any_folder(workers, monkeypatch):
    Path("bonus.txt").write_text("2")
    options = (*awkward("Reader"), *SHORT, f"env.workers={workers}", "checkpoint.path=run")
    stopped(*options)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert resume(Path("../run")) == Path("../run") and newest(Path("../run")).step == 800
    assert rlctl.evaluate("../run", 2, record="played.npz").returns == [12, 12]
    assert Path.cwd().name == "elsewhere" and Path("played.npz").exists()

    Path("other.txt").write_text("3")
    assert rlctl.evaluate("../run", 1, overrides={"env.kwargs.file": "other.txt"}).returns == [18]
