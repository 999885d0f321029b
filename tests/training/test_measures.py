"""A separate evaluation env, the measure that picks the best, and the `stop` settings."""

import json
import time

import pytest

import rlctl
from rlctl.errors import UsageError
from rlctl.storage.folder import RunFolder
from rlctl.storage.measure import Measure
from rlctl.storage.status import read_status
from tests.cli.commands import report
from tests.cli.commands import rlctl as command
from tests.support import TESTS, Notices, metrics, resume, train
from tests.training.tiny import differences, stopped

JOBS = TESTS / "training" / "jobs.py"
CUE = (f"env={JOBS}:Cue", "env.num_envs=4", "algo.horizon=16", "algo.epochs=2", "engine=eager")
LEARNS = (*CUE, "steps=1280", "eval.every=64", "eval.mode=sample", "eval.episodes=20")


def best_row(run, key):
    """The last line with the highest figure."""
    return max(reversed(metrics(run)), key=lambda row: row[key])


def test_the_best_is_picked_on_the_evaluation_env_which_eval_uses_too():
    run = train(*LEARNS, "eval.env.kwargs.split=test")
    last = metrics(run)[-1]
    assert last["episode_return"] > 2.5 and last["eval_return"] < 1.5
    assert RunFolder(run).read_best().step == best_row(run, "eval_return")["step"] < 640
    assert rlctl.evaluate(run, sample=False).mean_return == 0
    for key in ("env.kwargs.split", "eval.env.kwargs.split"):
        assert rlctl.evaluate(run, sample=False, overrides={key: "train"}).mean_return == 4


def test_an_evaluation_env_can_be_another_and_resumes_exactly():
    overrides = (*LEARNS, "steps=320", "env.kwargs.pause=0", f"eval.env.id={JOBS}:Late")
    assert not differences(train(*overrides), resume(stopped(*overrides)))


def test_a_stranger_s_evaluation_env_needs_trust(monkeypatch, tmp_path):
    run = train(
        "steps=64", "algo.horizon=4", "engine=eager", "eval.env.wrappers=[RecordEpisodeStatistics]"
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "someone-else"))
    for use in (rlctl.evaluate, lambda run: resume(run, "steps=128")):
        with pytest.raises(UsageError, match="would run 'RecordEpisodeStatistics'"):
            use(run)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.env.kwargs.width=2", r"With eval.env: obs is float32\[2\]"),
        ("eval.env.kwargs.splitt=test", "With eval.env: .*split"),
        ("eval.env.stack=2", "eval.env cannot change stack"),
        ("eval.env.max_steps=0", "eval.env.max_steps must be"),
        ("eval.metric=info/is_succes", "Did you mean info/is_success"),
        ("eval.metric=explained", "Did you mean explained_variance"),
    ],
)
def test_mistakes_are_refused_by_name(override, message):
    with pytest.raises(UsageError, match=message):
        train(*LEARNS, override)


def test_any_figure_picks_the_best_and_ranks_a_report():
    run = train(*LEARNS, "eval.metric=info/misses")
    best, last = RunFolder(run).read_best(), metrics(run)[-1]
    assert best.step == best_row(run, "eval_info/misses")["step"] < 640
    assert last["eval_info/misses"] == pytest.approx(4 - last["eval_return"])
    assert report(run)[0]["returns"] == [last["eval_info/misses"]]
    assert report(run, "--metric", "-info/misses")[0]["returns"] == [-last["eval_info/misses"]]
    assert "Did you mean info/misses" in command("report", run, "--metric", "info/mises").err
    shown = json.loads(command("eval", run, "--json", "--greedy").out)
    assert shown["info"] == {"is_success": 1, "misses": 0}


def test_a_measure_reads_evaluation_s_figure_where_there_is_one():
    row = {"episode_return": 1, "episode_length": 5, "info/x": 2, "kl": 3}
    evaluated = row | {"eval_return": 4, "eval_length": 6, "eval_info/x": 7}
    for metric, scores in {
        "return": [1, 4],
        "-length": [-5, -6],
        "info/x": [2, 7],
        "kl": [3, 3],
    }.items():
        assert [Measure(metric).score(each) for each in (row, evaluated)] == scores
        assert Measure(metric).evaluated(row) is None
    assert Measure().score(evaluated | {"rating": 9}) == 9


def test_a_run_finishes_at_its_score_and_can_be_extended():
    run = train(*LEARNS, "steps=100000", "eval.metric=info/is_success", "stop.score=0.5")
    *earlier, last = metrics(run)
    assert max(row["eval_info/is_success"] for row in earlier) < 0.5 <= last["eval_info/is_success"]
    assert read_status(run).state == "finished" and RunFolder(run).read_best().step == last["step"]
    display = Notices()
    resume(run, display=display)
    assert "This run is finished" in display.messages[0]
    assert metrics(resume(run, f"steps={last['step'] + 192}"))[-1]["step"] == last["step"] + 192


def test_a_score_needs_evaluations():
    with pytest.raises(UsageError, match="needs evaluations"):
        train("stop.score=1")


def test_schedules_follow_the_clock_and_the_run_ends_within_its_time(monkeypatch):
    """Only the env's steps move this clock, by 10 ms each."""
    now = [0.0]
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    for module in ("starting", "trainer", "learner", "periodic_evaluation"):
        monkeypatch.setattr(f"rlctl.training.{module}.perf_counter", lambda: now[0])
    run = train(
        *CUE, "env.kwargs.pause=0.01", "env.workers=0", "eval.every=auto", "stop.minutes=0.5"
    )
    rows = metrics(run)
    assert 25 < now[0] <= 30 and "eval_return" in rows[-1] and read_status(run).state == "finished"
    assert rows[len(rows) // 2]["lr"] == pytest.approx(5e-4, rel=0.15) and rows[-1]["lr"] < 1e-4

    with pytest.raises(UsageError, match="would never end"):
        resume(run, "stop.minutes=null")
    assert 1.8 < len(metrics(resume(run, "stop.minutes=1"))) / len(rows) < 2.5
