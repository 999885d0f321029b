import time
from pathlib import Path

import pytest

from rlctl.errors import RlctlError, UsageError
from rlctl.storage.files import replacing
from rlctl.storage.folder import default_stem, find_checkpoint, new_folder
from rlctl.storage.metrics import MetricsLog
from tests.support import train
from tests.training.tiny import WALK


def test_runs_started_in_the_same_second_get_a_folder_each(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    runs = [train(*WALK, "steps=1", "checkpoint.path=null") for _ in range(2)]
    assert runs == [Path("runs/now-Walk"), Path("runs/now-Walk-2")]


def test_an_id_cannot_lead_out_of_the_runs_folder():
    assert default_stem("../../ALE/Pong-v5").parent == Path("runs")


def test_a_folder_that_cannot_be_made_gets_a_message():
    Path("runs").symlink_to("unmounted")
    with pytest.raises(RlctlError, match="Cannot write runs/new"):
        new_folder(Path("runs/new"))


def test_a_path_without_the_checkpoint_asked_for_is_explained():
    run = train(*WALK, "steps=1")
    for path, best, message in [
        (Path("nowhere"), False, "no run folder or checkpoint at nowhere"),
        (Path(), False, "holds no checkpoint"),
        (run, True, "evaluation during training makes it"),
    ]:
        with pytest.raises(UsageError, match=message):
            find_checkpoint(path, best, print)


def test_a_failed_write_leaves_the_old_file_and_no_draft():
    file = Path("folder/file")
    with replacing(file) as draft:
        draft.write_text("old")
    with pytest.raises(KeyError), replacing(file) as draft:
        draft.write_text("half")
        raise KeyError
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "old"


@pytest.mark.parametrize("tail", [b'{"iteration":3}\n', b'{"iteration":2}', b"\0\xff\n", b"[]\n"])
def test_the_metrics_go_on_from_the_last_line_to_keep(tail):
    file, kept = Path("metrics.jsonl"), b'{"iteration":1}\nspoilt\n{"iteration":2}\n'
    file.write_bytes(kept + tail)
    log = MetricsLog(file, iterations=2)
    log.write({"iteration": 3, "kl": float("nan")})
    log.close()
    assert file.read_bytes() == kept + b'{"iteration":3,"kl":null}\n'
