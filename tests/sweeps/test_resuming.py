"""What a sweep keeps when it is resumed, and how its jobs are grouped."""

import shutil
from pathlib import Path

import pytest
import yaml

from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer
from rlctl.storage.status import read_status
from tests.cli.commands import report, rlctl
from tests.sweeps.jobs import sweep


def test_a_plain_resume_leaves_jobs_that_met_their_score():
    rlctl(*sweep("t", "seed=0,1", "eval.every=32", "stop.score=-100"))
    assert "This sweep is finished" in rlctl("resume", "t").err
    assert read_status(Path("t/0")).row["step"] < 128


def test_a_sweep_from_elsewhere_keeps_its_launcher_for_a_resume_with_trust():
    rlctl(*sweep("s", "seed=0", "env=CartPole-v1"))
    file = Path("s/sweep.yaml")
    file.write_text(file.read_text().replace("BasicLauncher", "SlurmLauncher"))
    assert "only with --trust" in rlctl("resume", "s", "steps=256").err
    assert "SlurmLauncher" in file.read_text()


def test_seeds_stay_in_one_row_before_they_start_and_on_any_device():
    rlctl(*sweep("s", "seed=0,1,2", "steps=auto", "eval.every=32", "stop.score=-100"))
    config = Path("s/1/config.yaml")
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"device": "cuda"}))
    for each in Path("s/2").iterdir():
        if each.name != "job.yaml":
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    (group,) = report("s")
    assert [run["state"] for run in group["runs"]] == ["finished", "finished", "not started"]


def test_variables_that_differ_between_jobs_are_refused():
    ended = rlctl(*sweep("s", "seed=1,2", "+hydra.job.env_set.PORT=${seed}"))
    assert ended.status == 2 and "the same for all jobs" in ended.err


@pytest.mark.parametrize(
    ("in_file", "expected"), [("n_trials: 3", "maximize"), ("direction: minimize", "minimize")]
)
def test_a_config_file_can_set_a_searchs_direction(in_file, expected):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(f"hydra: {{sweeper: {{{in_file}}}}}")
    composer = Composer(read_arguments(["-cd", "conf"]))
    assert (
        composer.compose(["experiment=mine", "hydra/sweeper=optuna"]).hydra.sweeper.direction
        == expected
    )
