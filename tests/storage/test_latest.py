"""Commands use the latest sound state, say which it is, and lose nothing that was finished."""

import json
import signal
import time
from pathlib import Path

import pytest

from rlctl.errors import Stopped
from rlctl.storage.folder import RunFolder
from rlctl.training.periodic_evaluation import PeriodicEvaluation
from tests.cli.commands import rlctl
from tests.support import resume, train
from tests.training.tiny import WALK, differences, saved_steps, stopped

EVALUATED = (*WALK, "env.kwargs.length=30", "eval.every=40")


def killed_early():
    """What kill -9 leaves before the first save by the clock: step 0, and a later best."""
    run = stopped(*EVALUATED, after=3)
    RunFolder(run).steps()[48].unlink()
    assert saved_steps(run) == [0]
    return run


def test_a_best_that_is_later_than_every_step_is_used_and_named():
    run = killed_early()
    assert json.loads(rlctl("eval", run, "--json").out)["step"] == 48
    assert "step 48" in rlctl("eval", run).out
    assert "step 48" in rlctl("export", run, "--format", "pt2").out
    assert "from step 48" in rlctl("resume", run).out
    assert differences(run, train(*EVALUATED)) == []


def test_an_untrained_checkpoint_is_pointed_out():
    ended = rlctl("eval", RunFolder(killed_early()).steps()[0])
    assert ended.status == 0 and "before this run had learnt anything" in ended.err


def test_extending_a_finished_run_keeps_its_final_checkpoint():
    endless = (*WALK, "env.kwargs.length=-1", "checkpoint.every=16", "checkpoint.keep=2")
    run = resume(resume(train(*endless), "steps=192"), "steps=288")
    assert saved_steps(run) == [96, 192, 272, 288]


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_export_says_what_it_replaced(kind):
    run = train(*WALK, "env.kwargs.length=-1", "checkpoint.every=80")
    output = ("--output", f"policy.{kind}")
    assert "replaced" not in rlctl("export", run, *output).out
    again = rlctl("export", RunFolder(run).steps()[80], *output).out
    assert "policy of step 80" in again
    assert "replaced a file that held the greedy policy of step 96" in again


@pytest.mark.parametrize("name", ["policy.tflite", "policy.pt", "policy.json"])
def test_export_refuses_a_name_that_promises_another_format(name):
    ended = rlctl("export", train(*WALK, "steps=1"), "--output", name)
    assert ended.status == 2 and ".onnx, .pt2 or .h" in ended.err and not Path(name).exists()


def test_times_add_up_after_a_stop_during_evaluation(monkeypatch):
    def interrupted(_):
        time.sleep(0.3)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(PeriodicEvaluation, "evaluate", interrupted)
        train(*WALK, "algo.horizon=500", "eval.every=1", "eval.episodes=1", "checkpoint.path=run")
    (row,) = map(json.loads, (resume(Path("run")) / "metrics.jsonl").read_text().splitlines())
    parts = [value for key, value in row.items() if key.endswith("_seconds")]
    assert row["seconds"] >= sum(parts) and row["eval_seconds"] > 0.3
