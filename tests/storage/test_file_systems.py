"""File systems that lack fsync, flock or hard links, as SMB and some NFS mounts do."""

import errno
import fcntl
import os
import stat
import time
from pathlib import Path

import pytest

from rlctl.storage import trust
from rlctl.storage.folder import RunFolder
from rlctl.storage.status import is_running
from tests.cli.commands import rlctl
from tests.sweeps.jobs import SMALL, states, sweep

TRAIN = ("train", *SMALL, "checkpoint.path=run")
KEY = Path("user-config/rlctl/signing-key")


def refuse(monkeypatch, module, name, code):
    def refused(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(module, name, refused)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP])
def test_commands_work_without_fsync(monkeypatch, code):
    refuse(monkeypatch, os, "fsync", code)
    assert rlctl(*TRAIN).status == 0
    assert rlctl("resume", "run", "steps=160").status == 0
    assert rlctl(*sweep("s")).status == 0
    assert states("run") == states("s") == ["finished"]


def test_export_works_without_fsync(monkeypatch):
    rlctl(*TRAIN)
    refuse(monkeypatch, os, "fsync", errno.EINVAL)
    assert rlctl("export", "run", "--format", "pt2").status == 0
    assert Path("run/policy.pt2").exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS])
def test_commands_work_without_locks_and_say_so_once(monkeypatch, code):
    refuse(monkeypatch, fcntl, "flock", code)
    assert rlctl(*TRAIN, "env.kwargs.fault=SIGTERM").status == 143
    assert states("run") == ["stopped"]
    Path("mended").touch()
    for command in (("resume", "run"), sweep("s", "seed=0,1"), ("resume", "s", "steps=160")):
        ended = rlctl(*command)
        assert ended.status == 0 and ended.err.count("without locks") == 1


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
@pytest.mark.parametrize(("module", "name"), [(os, "fsync"), (fcntl, "flock")])
def test_real_faults_are_still_reported(monkeypatch, module, name, code):
    refuse(monkeypatch, module, name, code)
    ended = rlctl(*TRAIN)
    assert ended.status == 1 and os.strerror(code) in ended.err


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_that_outlives_a_killed_run_does_not_keep_its_lock():
    folder, (reader, writer) = RunFolder(Path("run")), os.pipe()
    if not (run := os.fork()):
        try:
            with folder.locked():
                if not os.fork():
                    os.close(writer)
                    Path("forked").touch()
                    os.read(reader, 1)
                while not Path("forked").exists():
                    time.sleep(0.01)
                os._exit(0 if is_running(folder) else 1)
        finally:
            os._exit(2)
    try:
        assert os.waitpid(run, 0)[1] == 0 and not is_running(folder)
    finally:
        os.close(reader)
        os.close(writer)


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP])
def test_the_signing_key_needs_no_hard_link(monkeypatch, code):
    refuse(monkeypatch, os, "link", code)
    assert trust.sign({}) == trust.sign({}) != ""
    assert list(KEY.parent.iterdir()) == [KEY] and stat.S_IMODE(KEY.stat().st_mode) == 0o600


def test_an_empty_key_signs_nothing():
    KEY.parent.mkdir(parents=True)
    KEY.touch()
    assert trust.sign({}) == ""
