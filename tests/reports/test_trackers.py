"""Weights & Biases offline, MLflow on a local store, and trackers that fail."""

import threading
from pathlib import Path

import pytest

from rlctl.reports import trackers, tracking
from rlctl.storage.folder import RunFolder
from tests.support import Notices, metrics, resume, train
from tests.sweeps.jobs import SMALL


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONFIG_DIR": tmp_path / "wandb",
        "WANDB_CACHE_DIR": tmp_path / "wandb",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def killed_and_resumed(tracker):
    """A run that has logged some lines twice, since its last checkpoint was lost."""
    display = Notices()
    run = train(*SMALL, f"{tracker}=true", "checkpoint.every=64", display=display)
    next(iter(RunFolder(run).steps().values())).unlink()
    resume(run, "algo.lr=0.002", display=display)
    assert not [each for each in display.messages if tracker in each]
    return run


def test_mlflow_has_one_record_with_each_step_once():
    from mlflow import MlflowClient

    run, client = killed_and_resumed("mlflow"), MlflowClient()
    (record,) = client.search_runs([client.get_experiment_by_name("rlctl").experiment_id])
    assert (record.info.run_name, record.info.status) == (run.name, "FINISHED")
    assert record.data.params["algo.lr"] == "auto"
    assert record.data.tags["resumed with algo.lr"] == "0.002"
    steps = [each.step for each in client.get_metric_history(record.info.run_id, "lr")]
    assert sorted(steps) == [row["step"] for row in metrics(run)]


def test_wandb_goes_on_under_the_same_id():
    run = killed_and_resumed("wandb")
    records = list(run.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in records} == {f"run-{(run / 'wandb-id').read_text()}.wandb"}
    assert all(b"explained_variance" in file.read_bytes() for file in records)


@pytest.mark.parametrize("method", ["__init__", "write", "close"])
def test_a_failing_tracker_is_reported_once_and_training_goes_on(method, monkeypatch):
    def fail(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(trackers.TensorBoard, method, fail)
    display = Notices()
    run = train(*SMALL, "tensorboard=true", display=display)
    (notice,) = display.messages
    assert "tensorboard has stopped (ConnectionError: no route)" in notice
    assert metrics(run) == metrics(train(*SMALL))


def test_a_tracker_that_hangs_does_not_hold_up_the_run(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(trackers.TensorBoard, "write", lambda *_: released.wait())
    monkeypatch.setattr(tracking, "PATIENCE", 0.1)
    display = Notices()
    run = train(*SMALL, "tensorboard=true", display=display)
    released.set()
    assert (
        "tensorboard has not finished" in display.messages[0]
        and Path(run, "metrics.jsonl").exists()
    )
