"""The package as users get it: built, installed elsewhere, and run from an empty folder."""

import os
import re
import shlex
import subprocess
import sys

from tests.support import RLCTL, ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_built_wheel_trains_from_an_empty_folder(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site, empty = tmp_path / "site", tmp_path / "empty"
    wheel = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    empty.mkdir()
    options = {"cwd": empty, "env": os.environ | {"PYTHONPATH": str(site)}}

    where = "from rlctl.config.presets import CONF; print(CONF)"
    assert run(sys.executable, "-c", where, **options).strip() == str(site / "rlctl" / "conf")
    run(site / "bin" / "rlctl", "train", "steps=3000", **options)
    assert list(empty.glob("runs/*/checkpoints/best.ckpt"))


def test_the_readmes_first_commands_run(tmp_path):
    (block,) = re.findall(
        r"```sh\n(rlctl train env=Pendulum.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    for line in block.splitlines():
        run(*RLCTL, *shlex.split(line, comments=True)[1:])
    assert (tmp_path / "runs" / "first" / "policy.onnx").exists()
