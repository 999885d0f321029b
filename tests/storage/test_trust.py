import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import rlctl
from rlctl import evaluate
from rlctl.errors import RlctlError, UsageError
from rlctl.schema import overridden
from rlctl.storage import trust
from rlctl.storage.folder import RunFolder
from tests.support import only_policy, resume, train
from tests.training.tiny import ENVS, SMALL, WALK, newest, rewrite, stopped

PLAIN = (*SMALL, "engine=eager")
TRAINING_ONLY = {"algo.name", "env.heuristic"}


def become_someone_else(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("someone else").resolve()))


def test_a_run_from_elsewhere_names_its_code_until_trusted(monkeypatch):
    run = stopped(*WALK)
    become_someone_else(monkeypatch)
    for command in (resume, evaluate):
        with pytest.raises(UsageError, match="--trust") as refusal:
            command(run)
        assert f"{ENVS}:Walk" in str(refusal.value)
    evaluate(run, 1, trust=True)
    resume(run, trusted=True)
    evaluate(run, 1)  # its new checkpoints are this user's own


def test_no_trust_is_needed_where_none_of_its_code_runs(monkeypatch):
    plain, own_env = stopped(*PLAIN), stopped(*WALK)
    become_someone_else(monkeypatch)
    shutil.copy(ENVS, "mine.py")
    resume(plain)
    train(*WALK, f"init_from={own_env}")
    resume(own_env, "env=mine.py:Walk")


def test_code_slipped_into_an_own_checkpoint_does_not_run(monkeypatch):
    Path("slipped.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    run = stopped(*PLAIN)
    saved = newest(run)
    for change in [
        {"env.id": "slipped.py:Env"},
        {"env.id": "slipped:CartPole-v1"},
        {"env.heuristic": "slipped.act"},
        {"env.wrappers": ["slipped.Wrapper"]},
        {"env.wrappers": [{"_target_": "slipped:Wrapper"}]},
        {"network.encoder": "slipped:encoder"},
        {"network.encoders": {"": "slipped:encoder"}},
        {"algo.name": "slipped:Algo"},
    ]:
        rewrite(RunFolder(run).steps()[saved.step], config=overridden(saved.config, change))
        for command in (resume, evaluate)[: 1 if {*change} & TRAINING_ONLY else 2]:
            with pytest.raises(UsageError, match=r"would run 'slipped"):
                command(run)
    assert not Path("ran").exists()


def test_an_encoder_slipped_into_the_model_does_not_run():
    Path("slipped.py").write_text("open('ran', 'w')")
    run = stopped(*PLAIN)
    saved = newest(run)
    file = RunFolder(run).steps()[saved.step]
    policy = only_policy(saved)
    slipped = replace(policy.heads.inputs[""], encoder="slipped.py:encoder")
    heads = replace(policy.heads, inputs={"": slipped})
    rewrite(file, policies={"default": replace(policy, heads=heads)})
    for command in (resume, evaluate, rlctl.load):
        with pytest.raises(RlctlError, match="encoder that the config does not"):
            command(file)
    assert not Path("ran").exists()


def test_control_characters_cannot_hide_a_name(monkeypatch):
    saved = newest(stopped(*PLAIN))
    become_someone_else(monkeypatch)
    with pytest.raises(UsageError) as refusal:
        trust.check(saved, ["bad:Env\r\x1b[2Kgood:Env"], trusted=False)
    assert str(refusal.value).isprintable()


def test_without_a_place_for_the_key_runs_train_and_need_the_flag(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("file").resolve()))
    run = stopped(*WALK)
    with pytest.raises(UsageError, match="--trust"):
        resume(run)
    resume(run, trusted=True)


def test_the_key_is_private_and_signs_any_plain_data():
    assert trust.sign({"rewards": {0: 1.0}}) != trust.sign({"rewards": {0: 2.0}})
    (key,) = Path("user-config/rlctl").iterdir()
    assert key.stat().st_mode & 0o077 == 0
