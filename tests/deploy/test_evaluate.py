import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace

import rlctl
from rlctl.cli.eval_command import show_evaluation
from rlctl.envs.backends.single.adapters import EVALUATION_CAP
from rlctl.errors import RlctlError, UsageError
from rlctl.storage import checkpoint
from tests.deploy.runs import BREAKOUT, CARTPOLE, CLOCK, EVERYTHING, PENDULUM, TAXI, TEAM
from tests.support import metrics, run_cli


def evaluate(run, episodes, overrides=None, **options):
    return rlctl.evaluate(run, episodes, overrides=overrides, trust=True, **options)


def show(run, *overrides, episodes):
    show_evaluation(run, overrides, episodes, False, trust=True, video=None, record=None)


@pytest.mark.parametrize("copies", [1, 3, 64])
def test_short_episodes_do_not_crowd_out_long_ones(trained, copies):
    result = evaluate(trained(CLOCK), 19, {"env.num_envs": copies}, seed=3)
    assert result.returns == result.lengths == [100, 1] * 9 + [100]
    assert result.mean_return == 1009 / 19
    assert result.ci95[0] < result.mean_return < result.ci95[1]


def test_an_endless_episode_is_cut_with_a_notice(trained, capfd):
    show(trained(CLOCK), "env.kwargs.odd=-1", "engine=auto", episodes=2)
    table, notice = capfd.readouterr()
    assert f"1 of the episodes did not end, and were cut at {EVALUATION_CAP:,} steps" in notice
    assert f"1 to {EVALUATION_CAP:,}" in table
    limited = evaluate(trained(CLOCK), 2, {"env.kwargs.odd": -1, "env.max_steps": 7})
    assert (limited.lengths, limited.cut) == ([1, 7], 0)


def test_one_episode_claims_no_interval(trained, capfd):
    show(trained(CLOCK), episodes=1)
    assert "interval" not in capfd.readouterr().out


def test_only_the_envs_that_play_are_built(trained):
    evaluate(trained(CLOCK), 2, {"env.num_envs": 16, "env.folder": "."})
    assert len(Path("made.txt").read_text()) == 2 + 3  # and those of the start-up check


def test_a_teams_return_is_the_mean_over_its_agents(trained):
    result = evaluate(trained(TEAM), 3)
    assert (result.returns, result.lengths) == ([(3 + 30) / 2] * 3, [5] * 3)


@pytest.mark.parametrize("settings", [PENDULUM, EVERYTHING, TAXI, CARTPOLE, BREAKOUT])
def test_the_best_checkpoint_repeats_its_logged_score(trained, settings):
    run = trained(settings)
    rows = [row for row in metrics(run) if "eval_return" in row]
    logged = max(rows, key=lambda row: row["eval_return"])
    result = evaluate(run, logged["eval_episodes"], seed=logged["eval_seed"], best=True)
    assert result.mean_return == logged["eval_return"]


@pytest.mark.parametrize("settings", [PENDULUM, EVERYTHING])
def test_an_episode_depends_on_its_seed_alone(trained, settings):
    run = trained(settings)
    returns = evaluate(run, 6, {"env.num_envs": 16}).returns
    assert len(set(returns)) == 6
    assert evaluate(run, 6, {"env.num_envs": 1}).returns == returns
    assert evaluate(run, 1, seed=5).returns == returns[5:]


def test_sampling_repeats_and_differs_from_greedy(trained):
    run = trained(PENDULUM)
    first, second = (evaluate(run, 3, sample=True) for _ in range(2))
    assert first == second and first.mode == "sample"
    assert first.returns != evaluate(run, 3).returns


def test_a_run_from_a_gpu_that_is_absent_still_evaluates(trained):
    saved = checkpoint.read(trained(CARTPOLE) / "checkpoints/best.ckpt")
    absent = f"cuda:{torch.cuda.device_count()}"
    checkpoint.write(Path("gpu.ckpt"), replace(saved, config=saved.config | {"device": absent}))
    assert evaluate("gpu.ckpt", 3, seed=saved.config["eval"]["seed"]).mean_return == saved.score


def test_misshapen_weights_get_one_message(trained):
    saved = checkpoint.read(trained(CARTPOLE) / "checkpoints/best.ckpt")
    policies = {name: replace(policy, model={}) for name, policy in saved.policies.items()}
    checkpoint.write(Path("odd.ckpt"), replace(saved, policies=policies))
    with pytest.raises(RlctlError, match=r"odd\.ckpt cannot be restored"):
        rlctl.load("odd.ckpt")


def test_only_evaluating_needs_trust_in_the_env(trained, monkeypatch):
    run = trained(CLOCK)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("someone-else").absolute()))
    with pytest.raises(UsageError, match=r"tasks\.py:Clock.*--trust"):
        rlctl.evaluate(run)
    assert rlctl.load(run).act([0.0]) in (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"env.kwargs.width": 3}}, r"obs is float32\[3\] in this env"),
        ({"overrides": {"env.stack": 2}}, r"obs is float32\[2, 1\] in this env"),
        ({"overrides": {"env.max_step": 2}}, "Did you mean env.max_steps"),
        ({"overrides": {"algo.lr": 1}}, "algo.lr has no effect"),
        ({"overrides": {"env.streams.bonus.weight": 1}}, "has no effect"),
        ({"overrides": {"engine": "fast"}}, "engine must be auto or check or eager"),
        ({"overrides": {"device": "tpu"}}, "device=tpu"),
        ({"seed": -1}, "seed"),
        ({"record": "new/episodes.ckpt"}, r"must end in \.npz"),
        ({"record": "file/episodes.npz"}, "not a folder"),
        ({"video": "new/film.avi"}, r"must end in \.mp4 or \.gif"),
        ({"video": "folder.gif"}, "it is a folder"),
    ],
)
def test_mistakes_are_refused_by_name(trained, options, message):
    Path("file").touch()
    Path("folder.gif").mkdir()
    with pytest.raises(UsageError, match=message):
        evaluate(trained(CLOCK), 1, **options)
    assert not Path("new").exists()


def test_json_stays_clean_whatever_the_env_prints(trained):
    noise = "env.kwargs.noisy=true", "env.workers=1"
    done = run_cli("eval", trained(CLOCK), "--episodes", 2, "--json", "--trust", *noise)
    result = json.loads(done.stdout)
    assert (result["mean_return"], result["std_return"], result["mode"]) == (50.5, 49.5, "greedy")
    assert result["returns"] == result["lengths"] == [1, 100] and len(result["ci95"]) == 2
    assert "from C" in done.stderr


def test_importing_rlctl_is_light():
    code = "import sys, rlctl; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
