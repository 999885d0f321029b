"""The experiment trackers that a run's metrics can be mirrored to, each named as its setting is."""

import os
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from rlctl.schema import flattened
from rlctl.storage.files import replacing
from rlctl.storage.metrics import Row

PROJECT = "rlctl"  # unless the tracker's own environment variable names another


class Tracker(ABC):
    """One run's record in a tracker. It may be slow, and it may fail."""

    package: ClassVar[str]  # which is also the name of its setting and of its extra

    @abstractmethod
    def __init__(self, run: Path, config: Mapping[str, Any], step: int) -> None:
        """Opens the record of the `run` folder, to go on after `step`."""

    @abstractmethod
    def write(self, rows: Sequence[Row]) -> None:
        """Takes lines of metrics, which hold only numbers."""

    @abstractmethod
    def close(self) -> None: ...


class TensorBoard(Tracker):
    package = "tensorboard"

    def __init__(self, run: Path, config: Mapping[str, Any], step: int) -> None:
        opener = import_module("torch.utils.tensorboard").SummaryWriter
        self.writer = opener(run / "tensorboard", purge_step=step + 1, flush_secs=10)

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            for name, value in row.items():
                if name != "step":
                    self.writer.add_scalar(name, value, row["step"])

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases(Tracker):
    package = "wandb"

    def __init__(self, run: Path, config: Mapping[str, Any], step: int) -> None:
        wandb, id_file = import_module("wandb"), run / "wandb-id"
        if not id_file.exists():
            _write_id(id_file, secrets.token_hex(6))
        self.record = wandb.init(
            id=id_file.read_text().strip(),
            resume="allow",
            reinit="create_new",
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_name_of(run),
            dir=run,
            config=dict(config),
            allow_val_change=True,
            # It must neither take over the terminal nor wait there for a key.
            settings=wandb.Settings(console="off", silent=True, login_timeout=1),
        )
        # Its own step may never go back, and a resumed run's does.
        self.record.define_metric("*", step_metric="step")

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self.record.log(row)

    def close(self) -> None:
        self.record.finish()


class Mlflow(Tracker):
    package = "mlflow"
    most_metrics, most_params = 1000, 100  # in one call

    def __init__(self, run: Path, config: Mapping[str, Any], step: int) -> None:
        mlflow, id_file = import_module("mlflow"), run / "mlflow-id"
        self.client, self.entities = mlflow.MlflowClient(), mlflow.entities
        if not id_file.exists():
            record = self.client.create_run(self._experiment(), run_name=_name_of(run))
            _write_id(id_file, record.info.run_id)
        self.id = id_file.read_text().strip()
        self.client.update_run(self.id, status="RUNNING")
        recorded = self.client.get_run(self.id).data
        self.last_step = recorded.metrics.get("step", 0)  # a resumed run repeats some lines
        settings = {self._legal(key): str(value) for key, value in flattened(config).items()}
        new = [
            self.entities.Param(*each)
            for each in settings.items()
            if each[0] not in recorded.params
        ]
        for start in range(0, len(new), self.most_params):
            self.client.log_batch(self.id, params=new[start : start + self.most_params])
        for key, value in recorded.params.items():
            if settings.get(key, value) != value:  # a parameter cannot change
                self.client.set_tag(self.id, f"resumed with {key}", settings[key])

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        with suppress(import_module("mlflow").MlflowException):  # it exists
            return str(self.client.create_experiment(name))
        return str(self.client.get_experiment_by_name(name).experiment_id)

    def write(self, rows: Sequence[Row]) -> None:
        now = int(1000 * time.time())
        metrics = [
            self.entities.Metric(self._legal(name), value, now, row["step"])
            for row in rows
            if row["step"] > self.last_step
            for name, value in row.items()
        ]
        for start in range(0, len(metrics), self.most_metrics):
            self.client.log_batch(self.id, metrics[start : start + self.most_metrics])

    def close(self) -> None:
        self.client.set_terminated(self.id)

    @staticmethod
    def _legal(name: str) -> str:
        return re.sub(r"[^\w./ -]", "_", name)


TRACKERS: tuple[type[Tracker], ...] = (TensorBoard, WeightsAndBiases, Mlflow)


def _name_of(run: Path) -> str:
    """A sweep's jobs have only numbers, so they take its name too."""
    return f"{run.parent.name}/{run.name}" if run.name.isdecimal() else run.name


def _write_id(file: Path, identifier: str) -> None:
    """Each file has a draft of its own, since each tracker writes from its own thread."""
    with replacing(file) as draft:
        draft.write_text(identifier)
