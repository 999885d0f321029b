"""Envs whose instances cannot simply be made side by side."""

import json
import multiprocessing
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rlctl
from tests.cli.commands import rlctl as command
from tests.envs.shortcuts import EVALUATED, QUICK, awkward, quick, tiny
from tests.support import RLCTL, Notices, metrics, resume, run_cli, same_weights, train, wait_for
from tests.training.tiny import differences, newest, stopped

FEW = ("env.num_envs=3", "algo.horizon=64", "eval.episodes=20", "engine=eager")


class Summary(Notices):
    def start(self, summary, steps, measure):
        self.lines = summary


@pytest.mark.parametrize(
    ("env", "reason"),
    [("singleton", "the same object each time"), ("OneWorld", "disturb each other")],
)
def test_envs_that_share_a_simulator_get_a_process_each(env, reason):
    display = Summary()
    run = quick(awkward(env), *EVALUATED, *FEW, steps=1500, display=display)
    assert same_weights(run, quick(awkward("Match"), *FEW, steps=1500))
    assert metrics(run)[-1]["eval_return"] == 6
    assert "a process of its own" in display.lines["instances"]
    assert reason in display.lines["instances"]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("env", ["BodiesInOneWorld", "StreamInOneWorld"])
def test_a_shared_simulator_is_found_in_an_env_that_cannot_be_rewound(env):
    display = Summary()
    quick(awkward(env), *FEW, "eval.every=200", steps=400, display=display)
    assert "one process disturb each other" in display.lines["instances"]


def test_the_only_env_is_made_anew_if_it_cannot_be_rewound():
    options = (*awkward("BodiesOnce"), *QUICK, "steps=400", "engine=eager")
    assert same_weights(train(*options, "eval.every=100"), train(*options, "eval.every=0"))


def test_an_env_that_exists_once_in_a_process_trains_evaluates_and_is_filmed():
    options = (*QUICK, *FEW, "steps=1500", "eval.every=700", "checkpoint.path=run")
    trained = run_cli("train", *awkward("OnePerProcess"), *options)
    assert trained.returncode == 0, trained.stderr
    assert "a process of its own" in trained.stdout and "the emulator is taken" in trained.stdout
    evaluated = run_cli("eval", "run", "--json", "--video", "film.gif")
    assert json.loads(evaluated.stdout)["mean_return"] == 6 and Path("film.gif").exists()
    assert "a process of its own" in evaluated.stderr


def test_an_env_that_exists_once_in_all_serves_training_and_evaluation_in_turn():
    display = Summary()
    options = (*awkward("OneInAll"), *QUICK, "steps=400", "engine=eager", "eval.every=100")
    run = train(*options, display=display)
    assert "One env serves" in display.lines["instances"]
    assert "env.num_envs=1" in display.lines["chose"]
    assert same_weights(run, train(*options, "eval.every=0"))
    repeated = rlctl.evaluate(run, 10, seed=1_000_000)
    assert repeated.mean_return == metrics(run)[-1]["eval_return"]
    assert differences(resume(stopped(*options, after=5)), run) == []
    assert not Path("simulator.lock").exists()


@pytest.mark.parametrize(
    ("env", "follows"),
    [
        (awkward("Levels"), True),
        (awkward("Schooled"), True),
        (tiny("Relay"), True),
        (["env=BipedalWalker-v3"], True),
        (awkward("Global", source="python"), False),
        (awkward("Global", source="torch"), False),
        (awkward("Global", source="system"), False),
    ],
    ids=str,
)
def test_the_check_says_whether_episodes_repeat_and_parts_no_envs_without_cause(env, follows):
    display = Summary()
    quick(env, "engine=eager", "env.num_envs=2", steps=1, display=display)
    assert (display.lines["episodes"] == "follow from their seeds") == follows
    assert "instances" not in display.lines and display.lines["env"].endswith(", 2 envs")


def test_envs_that_mind_only_each_others_close_stay_in_one_process():
    display, options = Summary(), (*FEW, "eval.every=200")
    run = quick(awkward("OneLog"), *options, steps=600, display=display)
    assert display.lines["env"].endswith("3 envs") and "instances" not in display.lines
    assert metrics(run) == metrics(quick(awkward("Match"), *options, steps=600))


def test_they_are_parted_if_one_cannot_close_after_another():
    display = Summary()
    quick(awkward("OneLog", signs_off=True), *FEW, steps=1, display=display)
    assert "a process of its own" in display.lines["instances"]


def test_too_many_processes_are_refused():
    ended = command("train", *awkward("OneWorld"), "env.num_envs=500", "steps=1")
    assert ended.status == 2 and "at most 128" in ended.err


@pytest.mark.parametrize(("envs", "named"), [(5, "4 of 5 for training"), (2, "2 of 2 for eval")])
def test_a_limit_on_instances_is_named_with_its_remedy(envs, named):
    options = (f"env.num_envs={envs}", "env.workers=0", "engine=eager", "steps=1")
    ended = command("train", *awkward("Licensed"), *options)
    assert ended.status == 1 and named in ended.err and "Traceback" not in ended.err
    assert "no licence is free" in ended.err and "lower env.num_envs" in ended.err


def simulators():
    return [int(file.name.split("-")[1]) for file in Path().glob("simulator-*")]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("tidy", [True, False])
def test_the_simulators_that_a_worker_starts_end_with_the_run(tidy):
    quick(awkward("Launcher", tidy=tidy), *FEW, "env.workers=1", steps=1)
    assert len(simulators()) >= 3
    wait_for(lambda: not any(map(is_alive, simulators())), seconds=10)
    assert [file.name for file in Path().glob("ended-*")] == [f"ended-{-signal.SIGTERM}"]


def test_a_workers_simulators_end_when_the_trainer_is_killed():
    options = (*FEW, "env.workers=1", "steps=1e9", "eval.every=0", "checkpoint.path=run")
    with subprocess.Popen([*RLCTL, "train", *awkward("Launcher", tidy=False), *options]) as process:
        try:
            wait_for(lambda: Path("run/metrics.jsonl").exists() and metrics(Path("run")))
        finally:
            process.kill()
    owners = {pid: int(Path(f"simulator-{pid}").read_text()) for pid in simulators()}
    of_worker = [pid for pid, owner in owners.items() if owner != process.pid]
    try:
        assert len(of_worker) == 2
        wait_for(lambda: not any(map(is_alive, of_worker)), seconds=20)
    finally:
        for pid in filter(is_alive, owners):
            psutil.Process(pid).kill()


def test_a_script_with_no_main_guard_evaluates_a_run_with_workers():
    run = quick(["env=CartPole-v1"], "env.workers=1", steps=1)
    Path("script.py").write_text(f"import rlctl\nprint(rlctl.evaluate({str(run)!r}, 4).returns)")
    printed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert printed.stdout == f"{rlctl.evaluate(run, 4).returns}\n", printed.stderr
    assert newest(run).config["env"]["workers"] == 1
