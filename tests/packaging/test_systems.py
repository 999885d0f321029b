"""The limits of containers and clusters, and what Windows does differently, on imitations."""

import os
import sys
from pathlib import Path

import pytest

from rlctl import machine
from rlctl.console import command
from rlctl.storage import files

V1 = "4:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm/job/step\n1:pids:/"
V1_CPU = "cpu,cpuacct/slurm/job/cpu.cfs"


@pytest.fixture
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.mark.parametrize(
    ("own", "contents", "cores", "ram"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "4096"}, 2, 4096),
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}, 64, 4096),
        (V1, {f"{V1_CPU}_quota_us": "-1", f"{V1_CPU}_period_us": "100000"}, 64, None),
        (V1, {f"{V1_CPU}_quota_us": "300000", f"{V1_CPU}_period_us": "100000"}, 3, None),
        (V1, {"memory/slurm/job/memory.limit_in_bytes": "8192"}, 64, 8192),
        (V1, {"memory/memory.limit_in_bytes": "8192"}, 64, 8192),  # as Docker mounts it
    ],
)
def test_the_limits_of_cgroups_count(large_machine, own, contents, cores, ram):
    unlimited = machine.ram()
    for name, text in {"own": own, **contents}.items():
        (large_machine / name).parent.mkdir(parents=True, exist_ok=True)
        (large_machine / name).write_text(f"{text}\n")
    assert (machine.cores(), machine.ram()) == (cores, ram or unlimited)


@pytest.mark.parametrize(
    ("given", "cores", "megabytes"),
    [
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "8", "MEM_PER_CPU": "10"}, 4, 40),
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "50"}, 8, 50),
    ],
)
def test_what_slurm_gave_the_job_counts(large_machine, monkeypatch, given, cores, megabytes):
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (machine.cores(), machine.ram()) == (cores, megabytes * 2**20)


def test_hints_are_quoted_for_the_systems_shell(monkeypatch):
    assert command("eval", "my runs/a") == "rlctl eval 'my runs/a'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert command("eval", r"my runs\a", r"runs\b") == r'rlctl eval "my runs\a" runs\b'


def test_on_windows_a_save_waits_for_the_files_reader(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def replace_once_closed(draft, path):
        if refusals:
            raise refusals.pop()
        return replace(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_once_closed)
        patch.setattr(sys, "platform", "win32")
        files.write_whole(tmp_path / "best.ckpt", b"new")
    assert (tmp_path / "best.ckpt").read_bytes() == b"new" and not refusals
