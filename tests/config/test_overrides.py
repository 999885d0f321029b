import subprocess
import sys

import pytest

from rlctl.config.compose import compose
from rlctl.config.overrides import as_values
from rlctl.errors import UsageError
from rlctl.schema import flattened, overridden
from rlctl.training.settings import resolve


@pytest.mark.parametrize(
    "path", ["a b", "lr=3,seed=1", "[x](y){z}", "é/雪", "12", "it's", "C:\\a\\"]
)
def test_paths_stay_as_typed(path):
    config = compose(f"checkpoint.path={path}", f"init_from={path}", f"env={path}.py:Arm")
    assert config["checkpoint"]["path"] == config["init_from"] == path
    assert config["env"]["id"] == as_values([f"env={path}.py:Arm"])["env.id"] == f"{path}.py:Arm"


@pytest.mark.parametrize(
    ("typed", "value"),
    [("6", 6), ("3e-4", 3e-4), ("[1, 2]", [1, 2]), ("'1,2'", "1,2"), ("é b=c.xml", "é b=c.xml")],
)
def test_env_arguments_need_no_plus(typed, value):
    assert compose(f"env.kwargs.a={typed}")["env"]["kwargs"] == {"a": value}
    assert as_values([f"env.kwargs.a={typed}"]) == {"env.kwargs.a": value}


@pytest.mark.parametrize("typed", ["1e6", "1_000_000", "1000000"])
def test_steps_in_any_spelling(typed):
    steps = resolve(compose(f"steps={typed}")).steps
    assert steps == 1_000_000 and isinstance(steps, int)


@pytest.mark.parametrize("others", [[], ["experiment=slurm"]])
def test_an_atari_id_brings_the_atari_settings(others):
    config, preset = (compose(f"env={env}", *others) for env in ("ALE/Qbert-v5", "atari"))
    assert flattened(config) == flattened(preset) | {"env.id": "ALE/Qbert-v5"}


@pytest.mark.parametrize("env", ["ale_py:ALE/Qbert-v5", "QbertNoFrameskip-v4", "ALE/Qbert"])
def test_an_atari_id_in_any_spelling_brings_them(env):
    assert compose(f"env={env}")["steps"] == compose("env=atari")["steps"] != compose()["steps"]


@pytest.mark.parametrize(
    "env",
    [
        "SCALE/envs.py:Name",
        "ALE/envs.py:Name",
        "ALE/envs.py",
        "/lab/ALE/Pong-v5/envs.py:Name",
        "PongNoFrameskip-v4/envs.py:Name",
        "PongNoFrameskip-v4.py:Name",
        "lab:SCALE/Arm-v0",
        "lab:ArmNoFrameskip-v0",
    ],
)
def test_an_id_that_only_resembles_an_atari_id_does_not(env):
    assert flattened(compose(f"env={env}")) == flattened(compose()) | {"env.id": env}


def test_composing_imports_no_env_library():
    code = "import sys; from rlctl.config.compose import compose; compose('env=ALE/Qbert-v5'); "
    code += "print({'gymnasium', 'ale_py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_hydras_name_for_the_folder_works_too():
    assert compose("hydra.run.dir=out")["checkpoint"]["path"] == "out"
    assert compose("hydra.run.dir=out", "checkpoint.path=a")["checkpoint"]["path"] == "a"


@pytest.mark.parametrize("typed", ["algo=ppo,ppo_cma", "env=CartPole-v1,Acrobot-v1", "seed=0,1"])
def test_several_values_without_a_sweep_are_told_to_add_the_flag(typed):
    with pytest.raises(UsageError, match=r"has several values\. Add -m"):
        compose(typed)


def test_an_own_algorithm_takes_its_own_keys_and_none_of_a_presets():
    algo = compose("algo.width=3", "algo=my algos/mine.py:Mine")["algo"]
    assert (algo["name"], algo["width"]) == ("my algos/mine.py:Mine", 3)
    assert "epochs" in compose()["algo"] and "epochs" not in algo


def test_a_users_own_keys_are_not_split_at_dots():
    old = {"kwargs": {"weights": {"arm.x": 1, 3: 1}}}
    new = overridden(old, {"kwargs.weights": {"arm.x": 2, 4: 2}})
    assert new == {"kwargs": {"weights": {"arm.x": 2, 3: 1, 4: 2}}}


def test_a_python_tuple_is_not_taken_for_text():
    with pytest.raises(UsageError, match=r"env.kwargs.size=\[8,8\]"):
        compose("env.kwargs.size=(8,8)")
