import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import yaml

from rlctl import machine
from rlctl.config.arguments import read_arguments
from rlctl.config.compose import Composer
from rlctl.storage.status import read_status
from rlctl.sweeps.launchers import Launcher
from tests.cli.commands import report, rlctl
from tests.support import RLCTL, run_cli, same_weights, train, wait_for
from tests.sweeps.jobs import SMALL, findings, states, sweep

JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def launcher(*overrides):
    return Launcher.of(Composer(read_arguments([])).compose(overrides))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def hanging_sweep():
    """Starts a sweep under joblib, and returns once two of its jobs hang in mid-run."""
    started = []

    def start(*overrides):
        command = [*RLCTL, *sweep("s", *JOBLIB, *overrides)]
        started.append(
            psutil.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        )
        wait_for(lambda: len(list(Path().glob("hanging-*"))) == 2)
        return started[0]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


def test_a_parallel_job_with_env_workers_equals_a_run_alone():
    ended = run_cli(
        *sweep("s", "experiment=grid", *JOBLIB, "algo.lr=1e-3", "seed=0,1", "env.workers=1")
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    assert same_weights(Path("s/1"), train(*SMALL, "algo.lr=1e-3", "seed=1"))


def test_a_killed_sweep_leaves_no_process_and_resumes_to_the_same_report(hanging_sweep):
    grid = ["env.kwargs.fault=none,hang", "seed=0,1,2"]
    process = hanging_sweep(*grid)
    assert states("s") == ["finished"] * 3 + ["running"] * 2 + ["not started"]
    assert "running in another process" in rlctl("resume", "s").err
    workers = process.children(recursive=True)
    process.kill()
    wait_for(lambda: all(map(has_ended, workers)))
    assert states("s")[3:] == ["stopped", "stopped", "not started"]

    Path("mended").touch()
    assert rlctl("resume", "s", "hydra/launcher=basic").status == 0
    assert rlctl(*sweep("unbroken", *grid)).status == 0
    assert findings("s") == findings("unbroken")
    assert all(same_weights(Path(f"s/{n}"), Path(f"unbroken/{n}")) for n in range(6))


def test_ctrl_c_saves_the_running_jobs(hanging_sweep):
    process = hanging_sweep("env.kwargs.fault=hang", "seed=0,1,2")
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 130 and "rlctl resume s" in output
    assert states("s") == ["stopped", "stopped", "not started"]
    assert all(Path(f"s/{n}/checkpoints/step-0000000064.ckpt").exists() for n in (0, 1))


def test_a_crash_under_joblib_fails_only_its_own_job():
    ended = run_cli(*sweep("s", *JOBLIB, "env.kwargs.fault=none,SIGKILL"))
    assert ended.returncode == 1 and "Its process died" in ended.stdout
    assert states("s") == ["finished", "failed"]


def test_a_submitit_job_saves_on_its_signal_is_requeued_and_goes_on():
    ended = rlctl(*sweep("s", "hydra/launcher=submitit_local", "env.kwargs.fault=SIGUSR2"))
    assert ended.status == 0, ended
    assert "Saved up to step 64" in Path("s/0/job.log").read_text()
    assert same_weights(Path("s/0"), train(*SMALL))


def test_optuna_finds_the_highest_score_despite_failures():
    space = ["algo.horizon=16", "algo.lr=interval(0.001,0.1)", "env.kwargs.fault=none,raise"]
    search = ["experiment=search", "hydra/launcher=basic", "hydra.sweeper.n_trials=6"]
    ended = rlctl(*sweep("s", *search, *space, "env.kwargs.after=20", "eval.seed=range(0,1000)"))
    assert ended.status == 1 and set(states("s")) == {"finished", "failed"}
    returns = [value for group in report("s") for value in group["returns"]]
    best = yaml.safe_load(Path("s/optimization_results.yaml").read_text())["best_value"]
    assert len(states("s")) == 6 and best == max(returns) > min(returns)


def test_a_resumed_search_adds_new_trials_and_remembers_the_old(monkeypatch):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nalgo: {clip: 0.3}")
    search = ["-cd", "conf", "experiment=mine", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=1"]
    search += ["hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=1"]
    space = ["algo.lr=interval(0.001,0.1)", "network.hidden=[8],[4]", "eval.seed=range(0,1000)"]
    stopped = rlctl(*sweep("s", *search, *space, "env.kwargs.fault=SIGTERM"))
    assert stopped.status == 143 and states("s") == ["stopped"]

    Path("mended").touch()
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nalgo: {clip: 0.1}")
    monkeypatch.chdir("conf")
    assert rlctl("resume", "../s").status == 0 and states("../s") == ["finished"] * 4
    assert "hydra.sweeper.n_trials=8" in rlctl("resume", "../s").err
    assert rlctl("resume", "../s", "hydra.sweeper.n_trials=6").status == 0

    jobs = [yaml.safe_load(file.read_text()) for file in Path("../s").glob("*/job.yaml")]
    assert len({job["config"]["algo"]["lr"] for job in jobs}) == len(jobs) == 6
    assert {job["config"]["algo"]["clip"] for job in jobs} == {0.3}
    returns = [value for group in report("../s") for value in group["returns"]]
    best = yaml.safe_load(Path("../s/optimization_results.yaml").read_text())["best_value"]
    assert best == max(returns) > max(read_status(Path(f"../s/{n}")).score for n in (4, 5))


@pytest.mark.parametrize(
    ("overrides", "jobs", "at_once", "cores"),
    [
        ([], 5, 1, 8),
        (["hydra/launcher=joblib"], 20, 8, 1),
        (["hydra/launcher=joblib"], 3, 3, 2),
        (JOBLIB, 20, 2, 4),
        (["hydra/launcher=submitit_local"], 20, 8, 1),
        (["hydra/launcher=submitit_local", "hydra.launcher.cpus_per_task=4"], 20, 2, 4),
        (["experiment=slurm", "hydra.launcher.cpus_per_task=4"], 20, 20, 4),
    ],
)
def test_jobs_share_the_cores(monkeypatch, overrides, jobs, at_once, cores):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    chosen = launcher(*overrides)
    assert (chosen.parallel(jobs), chosen.cores(jobs)) == (at_once, cores)


def test_slurm_requeues_unless_told_not_to():
    slurm = "hydra/launcher=submitit_slurm"
    assert launcher(slurm).settings["max_num_timeout"] > 0
    assert launcher(slurm, "hydra.launcher.max_num_timeout=0").settings["max_num_timeout"] == 0
