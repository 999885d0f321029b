import shutil
from pathlib import Path

import pytest
import yaml

from tests.cli.commands import report, rlctl
from tests.support import same_weights, train
from tests.sweeps.jobs import SMALL, TOY, states, sweep


def test_jobs_in_one_process_equal_runs_alone():
    folder = Path("a b=é,[x]")
    ended = rlctl(*sweep(folder, "algo.lr=3e-4,1e-3", "seed=0,1"))
    assert ended.status == 0
    assert ended.out.count("finished  job") == 4 and "step " not in ended.out
    assert f"rlctl report '{folder}'" in ended.out
    assert same_weights(folder / "3", train(*SMALL, "algo.lr=1e-3", "seed=1"))
    assert not same_weights(folder / "3", folder / "2")
    groups = report(folder)
    assert sorted(group["overrides"]["algo.lr"] for group in groups) == [3e-4, 1e-3]
    assert [group["seeds"] for group in groups] == [[0, 1], [0, 1]]


def test_two_of_four_jobs_fail_and_are_tried_again():
    ended = rlctl(*sweep("s", "env.kwargs.fault=raise,none,exit,quiet"))
    assert ended.status == 1
    assert states("s") == ["failed", "finished", "failed", "finished"]
    assert ended.out.index("the [bold]gripper[/bold] jammed") < ended.out.index("job 1")
    assert "the licence expired" in ended.out
    assert "2 of 4 jobs failed" in ended.err and "rlctl resume s" in ended.err
    assert "toys.py" in Path("s/0/job.log").read_text().partition("Traceback")[2]

    Path("mended").touch()
    finished = {file: file.stat().st_mtime_ns for file in Path("s/1").rglob("*")}
    assert rlctl("resume", "s").status == 0
    assert states("s") == ["finished"] * 4
    assert same_weights(Path("s/0"), Path("s/1"))
    assert finished == {file: file.stat().st_mtime_ns for file in Path("s/1").rglob("*")}


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_saves_the_job_and_starts_no_other(name, status):
    ended = rlctl(*sweep("s", f"env.kwargs.fault={name}", "seed=0,1"))
    assert ended.status == status and "rlctl resume s" in ended.out
    assert states("s") == ["stopped", "not started"]
    assert report("s")[0]["runs"][0]["step"] == 64

    Path("mended").touch()
    shutil.move("s", "moved")
    assert rlctl("resume", "moved").status == 0
    assert same_weights(Path("moved/0"), Path(train(*SMALL)))
    assert not Path("s").exists()


def test_a_sweep_is_extended_but_not_changed():
    rlctl(*sweep("s", "seed=0,1"))
    assert "rlctl resume s steps=256" in rlctl("resume", "s").err
    assert "rlctl resume s" in rlctl(*sweep("s")).err
    for refused in ("algo.lr=0.1", "steps=64", "steps=many", "hydra.launcher.n_jobs=2"):
        assert rlctl("resume", "s", refused).status == 2
    assert rlctl("resume", "s", "steps=2e2").status == 0
    assert [run["step"] for run in report("s")[0]["runs"]] == [224, 224]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algo.gamma=0.9,1.5"], "With algo.gamma=1.5: algo.gamma must be"),
        (["env=CartPole-v1,CartPol-v1"], "Did you mean CartPole-v1?"),
        (["algo=ppo,pop"], "Did you mean ppo?"),
        (["algo=ppo,ppo_cma"], "With algo=ppo_cma"),
        (["seed=0,1", "init_from=nowhere"], "nowhere"),
        (["algo.lr=interval(0,1)"], "hydra/sweeper=optuna"),
        (["seed=range(0,0)"], "no values"),
        (["hydra/launcher=joblb"], "Did you mean joblib?"),
        (["hydra/launcher=joblib,basic"], "one value"),
        (["hydra/sweeper=optuna", "algo.gamma=interval(2,3)"], "algo.gamma must be"),
    ],
)
def test_a_mistake_in_any_job_stops_all_before_a_folder_is_made(overrides, message):
    ended = rlctl("train", "-m", *overrides)
    assert ended.status == 2 and message in ended.err and ended.err.count("\n") == 1
    assert not Path("runs").exists()


def test_ids_and_presets_mix_in_a_sweep_from_a_config_file():
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/short.yaml").write_text("id: CartPole-v1\nmax_steps: 7")
    Path("mine/experiment").mkdir()
    params = {"env": f"short,{TOY.removeprefix('env=')}", "seed": "0,1"}
    hydra = {"hydra": {"mode": "MULTIRUN", "sweeper": {"params": params}}}
    Path("mine/experiment/both.yaml").write_text(yaml.safe_dump(hydra))
    assert rlctl("train", "-cd", "mine", "experiment=both", *SMALL[1:], "seed=5").status == 0
    short, other = sorted(report("runs"), key=lambda row: row["overrides"]["env"] != "short")
    assert (short["overrides"], short["seeds"], short["mean_return"]) == ({"env": "short"}, [5], 7)
    assert other["overrides"]["env"].endswith("toys.py:Guess")


def test_a_sweep_from_elsewhere_runs_its_code_only_when_trusted(monkeypatch, tmp_path):
    rlctl(*sweep("s", "env.kwargs.fault=SIGTERM", "seed=0,1"))
    Path("mended").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another-user"))
    shutil.rmtree("s/0")  # no checkpoint is left to do the refusing
    ended = rlctl("resume", "s")
    assert ended.status == 2 and "toys.py:Guess" in ended.err and "--trust" in ended.err
    assert rlctl("resume", "s", "--trust").status == 0


def test_altered_files_name_no_code_that_runs():
    rlctl(*sweep("s", "env=CartPole-v1", "seed=0"))
    Path("marks.py").write_text("open('ran', 'w')")
    stored = yaml.safe_load(Path("s/sweep.yaml").read_text())
    call = {"_target_": "runpy.run_path", "path_name": "marks.py"}
    stored["launcher"]["settings"] = {"_target_": "hydra_plugins.x.JoblibLauncher", "n_jobs": call}
    Path("s/sweep.yaml").write_text(yaml.safe_dump(stored))
    ended = rlctl("resume", "s", "steps=160")
    assert ended.status == 0 and "only with --trust" in ended.err

    job = Path("s/0/job.yaml")
    job.write_text(job.read_text().replace("name: ppo", "name: marks.py:Algorithm"))
    assert rlctl("resume", "s", "steps=320").status == 2
    assert not Path("ran").exists()
