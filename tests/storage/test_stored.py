"""Runs and sweeps that released versions wrote. stored/make.py says how they were made."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import rlctl
from rlctl.algos.ppo import Ppo
from rlctl.algos.rollout import acted
from rlctl.config import presets
from rlctl.errors import UsageError
from rlctl.nets.model import Model
from rlctl.nets.normalisers import moments, moving_rate
from rlctl.schema import flattened
from rlctl.storage import checkpoint, upgrades
from rlctl.storage.folder import RunFolder
from tests.cli.commands import report
from tests.cli.commands import rlctl as command
from tests.support import Notices, metrics, only_policy, resume, train
from tests.training.tiny import newest

STORED = Path(__file__).with_name("stored")
RECORDS = {
    (file.parent.name, name): record
    for file in sorted(STORED.glob("format-*/records.json"))
    for name, record in json.loads(file.read_text()).items()
}
FORMATS = sorted({folder for folder, _ in RECORDS})
each_run = pytest.mark.parametrize(("folder", "name"), RECORDS)


@pytest.fixture(autouse=True)
def stored_tasks(monkeypatch):
    monkeypatch.syspath_prepend(STORED)


def as_owner(folder, name):
    """A copy of the stored folder, with the key that signed it."""
    shutil.copytree(STORED / folder / "user-config", "user-config")
    return Path(shutil.copytree(STORED / folder / name, name))


def learn_as_format_1_did(monkeypatch, state):
    """Gives PPO three rules that it then had, so that its losses can be compared with those."""
    compute, rescale = Ppo._compute_advantages, Model.rescale_critic
    use_values, kept = Ppo._use_acting_values, {}

    def measure_damping(ppo):
        use_values(ppo)
        rollout, usual = ppo.rollout, torch.tensor(state["own"]["usual_variance"])
        errors = rollout.advantages(rollout.values, ppo.model.gammas, ppo.settings.gae_lambda)
        summed = (errors * ppo.stream_weights).sum(1, keepdim=True)
        variance = moments(summed, acted(rollout.valid))[1][0].float()
        usual = usual.lerp(variance, moving_rate(len(summed)))
        kept.update(ppo=ppo, damping=(variance / usual).clamp(0.01, 1).sqrt())

    def damped(ppo):
        compute(ppo)
        ppo.advantages.mul_(kept["damping"])

    def shifted(model, returns, valid):
        mean, scatter = (x.float() for x in moments(returns - acted(kept["ppo"].values), valid))
        shared = mean * (mean**2 / (mean**2 + scatter)) ** 2
        rescale(model, returns, valid, shared * min(1, 10 * moving_rate(len(returns))))

    def bounded(ppo, batch, step=Ppo._gradient_step):
        step(ppo, batch)
        ppo._bound_sd()

    monkeypatch.setattr(Ppo, "_gradient_step", bounded)
    monkeypatch.setattr(Ppo, "_use_acting_values", measure_damping)
    monkeypatch.setattr(Ppo, "_compute_advantages", damped)
    monkeypatch.setattr(Model, "rescale_critic", shifted)


def test_every_older_format_and_every_algorithm_is_stored():
    assert {f"format-{version}" for version in upgrades.STEPS} <= set(FORMATS)
    released = set(presets.options("algo", [presets.CONF])) - {"sac"}  # which came after format 1
    assert released <= {name for _, name in RECORDS}


@each_run
def test_a_stored_run_evaluates_to_its_recorded_returns_and_exports(folder, name):
    run = as_owner(folder, name)
    assert rlctl.evaluate(run, 4).returns == pytest.approx(RECORDS[folder, name]["returns"], 1e-5)
    ended = command("export", run, "--format", "onnx" if name == "convolutions" else "pt2")
    assert ended.status == 0, ended.err


@each_run
def test_a_stored_run_resumes_in_mid_episode_as_its_own_version_went_on(folder, name, monkeypatch):
    """The next iteration's losses rest on the weights, the optimisers and the running episodes."""
    run, notices, expected = as_owner(folder, name), Notices(), RECORDS[folder, name]["next_row"]
    history, saved = (run / "metrics.jsonl").read_bytes(), newest(run)
    assert any(saved.training.learner["envs"]["actions"].values())
    if name == "own_encoder":  # then, lr_width took the outputs of an nn.Linear for its inputs
        fan_ins = Model.fan_ins
        monkeypatch.setattr(
            Model,
            "fan_ins",
            lambda model: {k: len(k) if k.ndim == 2 else v for k, v in fan_ins(model).items()},
        )
    is_ppo = saved.config["algo"]["name"] == "ppo"
    if is_ppo:
        learn_as_format_1_did(
            monkeypatch, saved.training.learner["policies"]["default"]["algorithm"]
        )
    resume(run, *(["engine=eager"] if is_ppo else []), display=notices)

    assert [each for each in notices.messages if "rounds differently" not in each] == []
    assert (run / "metrics.jsonl").read_bytes().startswith(history)
    expected = {key: value for key, value in expected.items() if "second" not in key}
    following = {key: metrics(run)[expected["iteration"] - 1][key] for key in expected}
    assert following == pytest.approx(expected, rel=2e-3, abs=1e-5)
    assert newest(run).step >= saved.config["steps"] and newest(run).version == upgrades.VERSION


@each_run
def test_a_stored_run_starts_a_new_one(folder, name):
    saved = newest(run := as_owner(folder, name))
    settings = flattened({key: saved.config[key] for key in ("env", "network")})
    typed = [f"{key}={msgspec.json.encode(value).decode()}" for key, value in settings.items()]
    typed = [each for each in typed if not each.endswith("={}")]
    new = train(*typed, f"algo={saved.config['algo']['name']}", f"init_from={run}", "steps=1")
    start = checkpoint.read(RunFolder(new).steps()[0])
    assert only_policy(start).heads == only_policy(saved).heads
    assert all(
        np.array_equal(only_policy(start).model[k], only_policy(saved).model[k])
        for k in only_policy(saved).model
        if k != "gammas"
    )


@pytest.mark.parametrize("folder", FORMATS)
def test_a_stored_sweep_is_reported_and_goes_on(folder):
    sweep = as_owner(folder, "sweep")
    (group,) = report(sweep)
    assert [run["state"] for run in group["runs"]] == ["finished", "stopped", "not started"]
    ended = command("resume", sweep)
    assert ended.status == 0, ended.err
    (finished,) = report(sweep)
    assert finished["seeds"] == [0, 1, 2] and finished["returns"][0] == group["returns"][0]


@pytest.mark.parametrize("folder", FORMATS)
def test_an_upgrade_does_not_make_someone_elses_run_trusted(folder):
    with pytest.raises(UsageError, match="--trust"):
        rlctl.evaluate(STORED / folder / "ppo", 1)
    shutil.copytree(STORED / folder / "sweep", "sweep")
    assert "--trust" in command("resume", "sweep").err
