import json
import re
import threading
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rlctl
from rlctl.errors import UsageError
from tests.api.tasks import SMALL, STEPS, Aim
from tests.cli.commands import rlctl as command
from tests.support import TESTS, metrics, run_cli, same_weights

AIM = f"{TESTS / 'api' / 'tasks.py'}:Aim"


def train(env, path, overrides=None, **options):
    options = {"steps": STEPS, "progress": False} | options
    return rlctl.train(env, path=path, overrides=SMALL | (overrides or {}), **options)


def closure(target):
    def make():
        return Aim(target)

    return make


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        ("CartPole-v1", {"algo.lr": 3e-4, "engine": "auto"}),
        (AIM, {"algo": "actor_critic", "env.kwargs.target": -0.25}),
    ],
    ids=["id", "file"],
)
def test_python_and_the_shell_give_the_same_weights(env, overrides):
    typed = [f"{key}={value}" for key, value in (SMALL | overrides).items()]
    ended = run_cli("train", f"env={env}", *typed, "steps=96", "seed=3", "checkpoint.path=shell")
    assert ended.returncode == 0, ended.stderr
    run = train(env, "python", overrides, steps=96.0, seed=3)
    assert same_weights(run.path, Path("shell"))
    assert metrics(run.path) == metrics(Path("shell"))
    assert not same_weights(run.path, train(env, "other", overrides, seed=4).path)


@pytest.mark.parametrize("make", [lambda: Aim(-1), closure(-1), partial(Aim, -1)])
def test_any_callable_trains_as_the_named_env_does(make):
    run = train(make, "unnamed")
    assert run.last_row["info/target"] == -1
    assert same_weights(run.path, train(AIM, "named", {"env.kwargs.target": -1}).path)


def test_a_report_tells_apart_closures_over_different_values():
    for target, seed, secret in [(1, 0, "hunter2"), (1, 1, "hunter2"), (1, 0, "other"), (2, 0, "")]:

        def make(target=target, seed=seed, secret=secret):
            return Aim(target, f"{secret}{seed}")

        train(make, f"runs/{target}-{seed}-{len(secret)}", steps=16, seed=seed)
    groups = json.loads(command("report", "runs", "--json").out)
    assert sorted(group["seeds"] for group in groups) == [[0], [0], [0, 1]]
    assert all(re.fullmatch(r"<make secret=#\w{4} target=\d>", group["env"]) for group in groups)


@pytest.mark.parametrize(
    ("info", "mean"),
    [
        (lambda won: {"figure": True} if won else {}, 0.25),
        (lambda won: {"figure": won}, 0.25),
        (lambda won: {"figure": 7} if won else {}, 7),
    ],
)
def test_a_flag_that_an_episode_lacks_counts_as_false(info, mean):
    class Rarely(Aim):
        def reset(self, *, seed=None, options=None):
            self.wins = seed % 4 == 0
            return super().reset(seed=seed)

        def step(self, action):
            return *super().step(action)[:4], info(self.wins)

    assert rlctl.evaluate(train(Aim, "run", steps=16), 8, env=Rarely).info == {"figure": mean}


def test_a_callback_that_ends_the_run_at_once_gets_a_notice(capsys):
    train(Aim, "run", callback=lambda row: True)
    assert "The callback returned True" in capsys.readouterr().err


def test_acting_on_all_that_reset_returns_names_the_mistake():
    with pytest.raises(ValueError, match="Pass the first alone"):
        train(Aim, "run", steps=16).policy.act(Aim().reset())


def test_a_class_is_stored_by_name_and_needs_no_env_later():
    run = train(Aim, "run")
    assert run.policy.config["env"]["id"] == AIM
    assert len(rlctl.evaluate(run.path, 3).returns) == 3
    assert rlctl.resume(run.path, overrides={"steps": 2 * STEPS}).last_row["step"] == 2 * STEPS


def test_one_object_is_stepped_itself_and_left_open():
    env = Aim()
    run = train(env, "run")
    assert run.last_row["step"] >= STEPS and hasattr(env, "time")
    assert len(rlctl.evaluate(run.path, 3, env=env).returns) == 3
    assert rlctl.resume(run.path, env=env, overrides={"steps": 200}).last_row["step"] >= 200
    assert not env.closed


def test_a_callback_gets_each_line_and_only_true_stops_the_run():
    rows = []
    run = train(Aim, "run", callback=lambda row: rows.append(row) or len(rows))
    assert [row["iteration"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert rows == run.metrics


def test_a_run_that_a_callback_stops_is_finished_and_extends_exactly():
    make = closure(1)
    run = train(make, "run", callback=lambda row: np.int64(row["iteration"]) == 2)
    assert run.policy.step == run.last_row["step"] == 32
    (group,) = json.loads(command("report", run.path, "--json").out)
    assert group["runs"][0]["state"] == "finished"
    assert rlctl.resume(run.path, env=make).last_row["step"] == 32
    longer = rlctl.resume(run.path, env=make, overrides={"steps": STEPS})
    assert same_weights(longer.path, train(make, "straight").path)
    assert (len(run.metrics), len(longer.metrics)) == (2, 6)


def test_an_error_in_a_callback_comes_out_with_the_run_saved():
    with pytest.raises(ZeroDivisionError):
        train(Aim, "run", callback=lambda row: 1 / (3 - row["iteration"]))
    assert rlctl.load("run").step == 48


def test_a_run_is_still_readable_from_another_working_folder(monkeypatch):
    run = train(Aim, "run")
    monkeypatch.chdir(run.path)
    assert run.policy.step == STEPS and len(run.metrics) == 6


def test_an_unnamed_env_is_asked_for_where_it_is_needed():
    run = train(lambda: Aim(), "run")
    with pytest.raises(UsageError, match="env=make_env"):
        rlctl.resume(run.path, overrides={"steps": 128})
    with pytest.raises(UsageError, match="env=make_env"):
        rlctl.evaluate(run.path)
    for arguments in (["eval", "run"], ["resume", "run", "steps=128"]):
        ended = command(*arguments)
        assert ended.status == 2 and "env=file.py:make_env" in ended.err
        assert command(*arguments, f"env={AIM}").status == 0
    assert rlctl.load("run").step == 128


def test_a_run_of_an_unnamed_env_loads_and_exports():
    run = train(lambda: Aim(), "run", {"eval.mode": "greedy"})
    session = onnxruntime.InferenceSession(str(rlctl.export(run.path, "aim.onnx").path))
    seen = np.float32([0.7])
    (action,) = session.run(None, {session.get_inputs()[0].name: seen[None]})[0]
    np.testing.assert_allclose(action, rlctl.load("run").act(seen), atol=1e-6)


def test_values_reach_the_env_as_they_are_given():
    label, given = "${not.a.key}, [a=b]", []
    overrides = {"env.kwargs.label": label, "env.kwargs.target": np.float32(0.25)}
    train(lambda **kwargs: given.append(kwargs) or Aim(**kwargs), "run", overrides)
    assert given[-1] == {"label": label, "target": 0.25}


def test_progress_can_be_turned_off(capsys):
    train(Aim, "quiet")
    assert not capsys.readouterr().out
    train(Aim, "shown", progress=True)
    assert "step 96/96" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (3, {}, "Give an id"),
        (Aim, {"env": "CartPole-v1"}, "given twice"),
        (Aim, {"steps": 5}, "given twice"),
        (Aim, {"algo.lrr": 0.1}, "lrr"),
        (Aim, {"algo.learning_rate": 0.1}, "Did you mean algo.lr?"),
        (Aim, {"total_timesteps": 9}, "Did you mean steps?"),
        (Aim, {"algo": "pppo"}, "Did you mean ppo?"),
        (Aim, {"env.kwargs.target": object()}, "pass a function"),
        (Aim, {"hydra.run.dir": "elsewhere"}, "only the command"),
        (Aim(), {"env.kwargs.target": 1}, "made already"),
    ],
)
def test_a_mistake_is_a_usage_error_and_leaves_no_folder(env, overrides, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        train(env, "run", overrides)
    assert not Path("run").exists()


def test_a_closure_that_cannot_be_pickled_trains_only_without_workers():
    lock = threading.Lock()

    def make():
        with lock:
            return Aim()

    with pytest.raises(UsageError, match=r"env\.workers=0"):
        train(make, "run", {"env.workers": 1})
    assert train(make, "run", {"env.workers": 0}).last_row["step"] == STEPS


def test_a_config_folder_gives_its_presets():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/slow.yaml").write_text("algo:\n  lr: 0.0001\n  epochs: 2\n")
    run = train(Aim, "run", {"experiment": "slow", "algo.epochs": 3}, config_dir="conf")
    assert (run.policy.config["algo"]["lr"], run.policy.config["algo"]["epochs"]) == (1e-4, 3)
