"""`hydra.job.env_set`, from training to resuming and evaluating."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from rlctl import evaluate
from tests.cli.commands import rlctl
from tests.support import resume
from tests.sweeps.jobs import SMALL, sweep
from tests.training.tiny import contents

ENV = f"env={Path(__file__).with_name('process_envs.py')}:Configured"
SET = ("+hydra.job.env_set.TOY_REWARD=3", "+hydra.job.env_set.TOY_TOKEN=hunter2")


@pytest.fixture
def run():
    assert rlctl("train", *SMALL, ENV, *SET, "checkpoint.path=run").status == 0
    return Path("run")


def built_with():
    """The rewards that envs were built with since the last call."""
    rewards = set(map(float, Path("built-with").read_text().split()))
    Path("built-with").unlink()
    return rewards


def test_they_hold_for_every_use_of_the_run_and_no_longer(run, monkeypatch):
    assert built_with() == {3} and "TOY_REWARD" not in os.environ
    monkeypatch.setenv("TOY_REWARD", "7")
    assert rlctl("resume", run, "steps=160").status == 0
    assert rlctl("eval", run / "checkpoints/best.ckpt").status == 0
    resume(run, "steps=200")
    assert evaluate(run, 2).mean_return == 15
    assert built_with() == {3} and os.environ["TOY_REWARD"] == "7"


def test_a_fork_keeps_them(run):
    fork = resume(run / "checkpoints/step-0000000000.ckpt")
    assert fork != run and evaluate(fork, 2).mean_return == 15


def test_their_values_are_in_one_private_file(run):
    holders = [file for file, content in contents(run).items() if b"hunter2" in content]
    assert holders == [run / "env_set.json"]
    assert stat.S_IMODE(holders[0].stat().st_mode) == 0o600


def test_edited_ones_apply_only_when_trusted(run):
    file = run / "env_set.json"
    file.write_text(file.read_text().replace('"3"', '"4"'))
    for command in ("eval", "resume"):
        ended = rlctl(command, run)
        assert ended.status == 2 and "TOY_TOKEN" in ended.err and "--trust" in ended.err
        assert "hunter2" not in ended.err
    assert built_with() == {3}
    assert rlctl("resume", run, "steps=160", "--trust").status == 0
    assert evaluate(run, 2).mean_return == 20  # resuming has signed them

    file.write_text("[")
    ended = rlctl("eval", run)
    assert ended.status == 2 and "damaged" in ended.err


def test_a_sweep_has_them_in_its_checks_its_jobs_and_under_another_launcher(monkeypatch, tmp_path):
    assert rlctl(*sweep("s", ENV, *SET, "seed=0,1")).status == 0
    assert evaluate("s/1", 2).mean_return == 15
    for file in [*Path("s/0/checkpoints").iterdir(), *Path("s/0").glob("[cem]*.*")]:
        file.unlink()  # as if the job had not started
    assert rlctl("resume", "s", "hydra/launcher=basic").status == 0
    assert built_with() == {3} and "TOY_REWARD" not in os.environ

    file = Path("s/sweep.yaml")
    file.write_text(file.read_text().replace("TOY_TOKEN", "TOY_PLUGIN"))
    ended = rlctl("resume", "s", "steps=160")
    assert ended.status == 2 and "TOY_PLUGIN" in ended.err


@pytest.mark.parametrize("arguments", [("train", *SET), ("resume", "run"), ("eval", "run")])
def test_they_are_set_before_numpy_and_torch_are_imported(run, arguments):
    script = """
import os, sys
def spy(event, details):
    if event == "import" and details[0].partition(".")[0] in ("numpy", "torch"):
        print(os.environ.get("TOY_REWARD"), flush=True)
        os._exit(0)
sys.addaudithook(spy)
from rlctl.cli.app import main
main()
"""
    command = [sys.executable, "-c", script, *arguments]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "3\n"
