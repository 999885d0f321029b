import json
import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rlctl.errors import RlctlError, Stopped, UsageError
from rlctl.storage import checkpoint
from rlctl.storage.checkpoint import Damaged
from rlctl.storage.folder import RunFolder
from rlctl.training import run_files, trainer
from rlctl.training.learner import Learner
from tests.support import RLCTL, Notices, metrics, resume, train, wait_for
from tests.training.tiny import WALK, After, damage, differences, newest, saved_steps, stopped

RUN = Path("my run")
HERE = (*WALK, f"checkpoint.path={RUN}")
EACH = ("checkpoint.every=1", "checkpoint.keep=3")


def limit_files_to(size):
    """The system then refuses writes as a full disk does, even in the middle of one."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("SIGINT", Stopped, "^2$"),
        ("SIGTERM", Stopped, "^15$"),
        ("raise", ValueError, "the cable snapped"),
        ("bad_observation", RlctlError, r"Walk, at step 40: env 0 gave obs\[0\] = nan"),
        ("bad_reward", RlctlError, "Walk, at step 40: env 0 gave reward = inf"),
    ],
)
def test_a_stop_in_mid_rollout_saves_the_last_whole_iteration(fault, kind, message):
    Path("armed").touch()
    display = Notices()
    with pytest.raises(kind, match=message):
        train(*HERE, f"env.kwargs.fault={fault}", display=display)
    assert display.messages == ["Saved up to step 32. To go on: rlctl resume 'my run'"]
    assert newest(RUN).step == metrics(RUN)[-1]["step"] == 32
    Path("armed").unlink()
    assert differences(resume(RUN), train(*WALK)) == []


def test_a_signal_during_an_update_waits_for_its_end(monkeypatch):
    learn = Learner.learn

    def signalled(learner):
        if learner.iteration == 1:
            signal.raise_signal(signal.SIGTERM)
        return learn(learner)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Learner, "learn", signalled)
        train(*HERE)
    assert newest(RUN).step == 32
    assert differences(resume(RUN), train(*WALK)) == []


@pytest.mark.parametrize("every", [16, 1000], ids=["early", "final"])
def test_an_evaluation_that_is_broken_off_is_done_on_resuming(every):
    overrides = ("steps=32", f"eval.every={every}", "env.kwargs.fault=SIGINT")
    Path("armed").touch()  # training is too short to reach the fault
    with pytest.raises(Stopped):
        train(*HERE, *overrides)
    assert not newest(RUN).training.logged
    Path("armed").unlink()
    assert differences(resume(RUN), train(*WALK, *overrides)) == []
    assert RunFolder(RUN).best.exists()


def test_a_broken_pipe_does_not_get_in_the_way_of_saving():
    class Piped(After):
        def close(self):
            if not self.messages:
                self.messages.append("broken")
                raise SystemExit(1)  # as rich does

    with pytest.raises(Stopped):
        train(*HERE, display=Piped(2, lambda: signal.raise_signal(signal.SIGINT)))
    assert newest(RUN).step == 32


def test_a_diverging_update_is_reported_and_not_saved():
    with pytest.raises(RlctlError, match=r"diverged.*lower algo\.lr"):
        train(*HERE, "algo.lr=1e30", "checkpoint.every=1", "checkpoint.keep=99")
    for file in RunFolder(RUN).steps().values():
        checkpoint.read(file)  # which refuses NaN
    assert newest(resume(RUN, "algo.lr=1e-3")).step >= 96


@pytest.mark.parametrize(
    ("room", "victim"), [(10, r"metrics\.jsonl"), (2500, r"step-\d+\.ckpt")], ids=["line", "save"]
)
def test_a_full_disk_leaves_the_files_sound(room, victim):
    def fill():
        limit_files_to((RUN / "metrics.jsonl").stat().st_size + room)

    display, (usual, _) = After(3, fill), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(RlctlError, match=f"Cannot write .*{victim}: File too large"):
            train(*HERE, "checkpoint.every=32", "checkpoint.keep=1", display=display)
    finally:
        limit_files_to(usual)
    assert display.messages == ["Saved up to step 32. To go on: rlctl resume 'my run'"]
    assert os.listdir(RUN / "checkpoints") == ["step-0000000032.ckpt"]
    assert (RUN / "metrics.jsonl").read_text().endswith("}\n")
    assert differences(resume(RUN), train(*WALK)) == []


def test_damaged_checkpoints_are_passed_over_with_a_notice():
    run, display = stopped(*WALK, *EACH, after=5), Notices()
    altered, cut, _ = RunFolder(run).steps().values()
    damage(altered)
    cut.write_bytes(cut.read_bytes()[:-1])
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 9')
    assert resume(run, display=display) == run
    assert [message.split()[0] for message in display.messages] == [str(altered), str(cut)]
    assert differences(run, train(*WALK)) == []


def test_damaged_checkpoints_do_not_crowd_out_sound_ones():
    run = stopped(*WALK, *EACH, after=5)
    *later, sound = RunFolder(run).steps().values()
    for file in later:
        damage(file)
    resume(run, "checkpoint.every=1000")
    assert list(RunFolder(run).steps().values())[1:] == [sound]
    assert all(file.with_suffix(".damaged").exists() for file in later)


def test_the_best_checkpoint_is_the_last_resort():
    overrides = (*WALK, "eval.every=1")
    run = stopped(*overrides)
    for file in RunFolder(run).steps().values():
        damage(file)
    assert differences(resume(run), train(*overrides)) == []
    for file in (run / "checkpoints").iterdir():
        file.write_bytes(b"")
    with pytest.raises(Damaged):
        resume(run)


def test_saving_goes_by_steps_or_else_by_the_clock(monkeypatch):
    endless = (*WALK, "env.kwargs.length=-1", "checkpoint.keep=99")
    assert saved_steps(train(*endless, "checkpoint.every=40")) == [0, 48, 80, 96]
    monkeypatch.setattr(run_files, "SECONDS_BETWEEN_SAVES", 1e9)
    monkeypatch.setattr(run_files, "FIRST_SAVE_SECONDS", 1e9)
    assert saved_steps(train(*endless)) == [0, 96]
    monkeypatch.setattr(run_files, "SECONDS_BETWEEN_SAVES", 0)
    assert saved_steps(train(*endless)) == list(range(0, 97, 16))


def test_seconds_leave_out_the_start_up(monkeypatch):
    class SlowStart(Notices):
        def start(self, summary, steps, measure):
            clock[0] += 100

        def update(self, row):
            clock[0] += 1

    clock = [0.0]
    monkeypatch.setattr(trainer, "perf_counter", lambda: clock[0])
    lines = (train(*WALK, display=SlowStart()) / "metrics.jsonl").read_text().splitlines()
    assert [round(json.loads(line)["seconds"]) for line in lines] == list(range(len(lines)))


def test_evaluation_says_once_that_it_cuts_endless_episodes():
    display = Notices()
    endless = ("env.kwargs.length=-1", "engine=auto", "env.num_envs=1", "steps=16")
    train(*WALK, *endless, "eval.every=8", "eval.episodes=1", display=display)
    assert sum("cuts episodes at 10,000 steps" in each for each in display.messages) == 1


def test_a_file_in_the_way_of_the_folder_is_refused():
    Path("file").touch()
    with pytest.raises(UsageError, match="a file is in the way"):
        train(*WALK, "checkpoint.path=file/run")


def test_a_worker_that_dies_stops_the_run_after_saving():
    Path("armed").touch()
    with pytest.raises(RlctlError, match="exit code 7"):
        train(*HERE, "env.workers=1", "env.kwargs.fault=exit")
    assert newest(RUN).step == 32


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "SIGINT twice"])
def test_the_command_ends_on_a_signal_and_leaves_no_worker(ending):
    Path("armed").touch()
    fault = "deaf" if ending == "SIGINT twice" else "hang"
    overrides = (*HERE, *EACH, "eval.every=0", "env.workers=1", f"env.kwargs.fault={fault}")
    process = psutil.Popen([*RLCTL, "train", *overrides], stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: len(list(Path().glob("hanging-*"))) == 2)
        children = process.children()
        process.send_signal(getattr(signal, ending.split()[0]))
        if fault == "deaf":
            wait_for(Path("ignored").exists)
            time.sleep(0.6)  # any sooner, it would count as a duplicate of the first
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]  # ends only once the children have, too
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert process.returncode == {"SIGTERM": 143, "SIGKILL": -9, "SIGINT twice": 130}[ending]
    assert ("rlctl resume 'my run'" in errors) == (ending == "SIGTERM")
    assert "Traceback" not in errors
    assert children
    Path("armed").unlink()
    assert differences(resume(RUN, "env.workers=0"), train(*WALK)) == []
