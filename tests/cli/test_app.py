import errno
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rlctl.config import presets
from tests.cli.commands import rlctl
from tests.sweeps.jobs import SMALL


@pytest.mark.parametrize("command", ["train", "resume", "eval", "export", "report"])
def test_help_teaches_by_example(command):
    ended = rlctl(command, "--help")
    assert ended.status == 0 and f"  rlctl {command} " in ended.out
    assert command in rlctl("-h").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rlctl", "train", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.split()[-1] for line in lines}
    assert "typer" in imported and not imported & {"torch", "numpy", "hydra", "gymnasium"}


def test_cfg_shows_the_settings_and_trains_nothing():
    ended = rlctl("train", "env=Pendulum-v1", "--cfg", "job", "algo=ppo_cma")
    config = yaml.safe_load(ended.out)
    assert (config["env"]["id"], config["algo"]["name"]) == ("Pendulum-v1", "ppo_cma")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("algo.gama=1", "Did you mean algo.gamma?"),
        ("algo.gamma=1.5", "algo.gamma must be a number from 0 up to 1 or auto; it is 1.5."),
        ("algo.lr=nan", "algo.lr must be a number"),
        ("algo.history=3", "algo=ppo_cma has it"),
        ("algo=pop", "Did you mean ppo?"),
        ("env=pongg", "Did you mean pong?"),
        ("env=CartPol-v1", "Did you mean CartPole-v1?"),
        ("env.num_envs=0", "env.num_envs must be a whole number from 1"),
        ("steps=1.5", "steps must be a whole number"),
        ("~steps", "steps has no value"),
        ("steps=${nope}", "steps: Interpolation key 'nope' not found"),
        (
            "network.hidden=[64,0]",
            "network.hidden.1 must be a whole number from 1 up to 16,384; it is 0.",
        ),
        ("network.hidden=[64,", "Close its brackets"),
        (
            "algo.schedule.entropy.final=x",
            "algo.schedule.entropy.final must be a number from 0; it is 'x'.",
        ),
        ("seed=0,1", "Add -m"),
        ("env=CartPole-v1,Acrobot-v1", "Add -m"),
        ("Pendulum-v1", "as key=value"),
        ("=3", "as key=value"),
        ("--steps 5", "steps=VALUE"),
        ("--multi", "Did you mean --multirun?"),
        ("--cfg", "needs a value"),
        ("--cfg job -m", "do not go together"),
        ("--config-dir nowhere", "no config folder"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(typed, message):
    ended = rlctl("train", *typed.split())
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err and ended.err.count("\n") == 1
    assert not list(Path().iterdir())


def test_a_missing_plugin_names_its_extra(monkeypatch):
    monkeypatch.setitem(presets.PLUGINS, "absent", "hydra_absent_launcher")
    ended = rlctl("train", "-m", "hydra/launcher=absent")
    assert ended.status == 2 and "[absent]" in ended.err


def test_train_then_resume_at_an_awkward_path():
    path = "a b=é,[red]"
    assert f"rlctl eval '{path}'" in rlctl("train", *SMALL, f"checkpoint.path={path}").out
    assert "after 160 steps" in rlctl("resume", path, "steps=160").out


def test_a_path_that_the_system_refuses_gets_one_line():
    ended = rlctl("report", "x" * 300)
    assert ended.status != 0 and ended.err.count("\n") == 1


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.ENOENT])
def test_a_full_disk_gets_one_line_and_an_envs_own_fault_its_traceback(code):
    Path("unlucky.py").write_text(f"def Arm(): raise OSError({code}, 'No luck', 'arm.xml')")
    if code == errno.ENOSPC:
        assert rlctl("train", "env=unlucky.py:Arm") == (1, "", "Error: arm.xml: No luck\n")
    else:
        with pytest.raises(FileNotFoundError):
            rlctl("train", "env=unlucky.py:Arm")


def test_a_traceback_starts_in_the_users_code():
    Path("broken.py").write_text("def make():\n    return 1 / 0\n")
    with pytest.raises(ZeroDivisionError) as raised:
        rlctl("train", "env=broken.py:make")
    files = [entry.path.name for entry in raised.traceback]
    assert files[files.index("commands.py") + 1 :] == ["broken.py"]
