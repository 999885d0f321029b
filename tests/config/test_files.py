from pathlib import Path

import pytest

from rlctl.config import presets
from rlctl.config.compose import compose
from rlctl.errors import UsageError
from rlctl.schema import flattened
from rlctl.training.settings import resolve

FOLDER = Path("my conf=é,[1]")


def with_preset(group, content, *overrides, name="mine.yaml"):
    (FOLDER / group).mkdir(parents=True)
    (FOLDER / group / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    config = compose("--config-dir", str(FOLDER), f"{group}={Path(name).stem}", *overrides)
    return flattened(resolve(config).as_data())


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in presets.GROUPS for name in presets.options(group, [presets.CONF])],
)
def test_every_packaged_preset_gives_valid_settings(group, name):
    settings = resolve(compose(f"{group}={name}"))
    assert resolve(settings.as_data()) == settings
    if group in ("algo", "network"):
        assert name in (settings.algo_name, settings.network.encoder)


@pytest.mark.parametrize("algo", presets.options("algo", [presets.CONF]))
def test_every_algorithm_composes_with_the_atari_settings(algo):
    assert resolve(compose("env=pong", f"algo={algo}")).algo_name == algo


@pytest.mark.parametrize(
    ("group", "content", "expected"),
    [
        ("algo", "defaults: [ppo_cma]\nhistory: 3", {"algo.name": "ppo_cma", "algo.history": 3}),
        ("network", "hidden: [7]", {"network.hidden": [7]}),
        ("env", "id: Taxi-v4\nkwargs: {a: 1}", {"env.id": "Taxi-v4", "env.kwargs.a": 1}),
        ("env", "env: {id: Taxi-v4}\nsteps: 9", {"env.id": "Taxi-v4", "steps": 9}),
        ("experiment", "steps: 9\nalgo: {gamma: '0.5'}", {"steps": 9, "algo.gamma": 0.5}),
        ("experiment", "defaults: [override /algo: ppo_cma]", {"algo.name": "ppo_cma"}),
        ("experiment", "env: {id: ALE/Qbert-v5}", {"env.id": "ALE/Qbert-v5", "steps": 10**7}),
    ],
)
def test_a_users_preset(group, content, expected):
    assert expected.items() <= with_preset(group, content).items()


def test_yaml_as_windows_saves_it():
    text = "# @package _global_\r\nsteps: 1e6\r\nalgo:\r\n  lr: 3e-4  # é\r\nseed: 1\r\n"
    settings = with_preset("env", text.encode("utf-8-sig"), "seed=2")
    assert (settings["steps"], settings["algo.lr"], settings["seed"]) == (1_000_000, 3e-4, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nalgo:\n\tlr: 1", r"mine.yaml, line 3: .*'\\tlr: 1'"),
        ("seed: 1\nsteps:\xa05\nthreads: 1", r"mine.yaml, line 2: .*xa0"),
        ("seed: 1\ndevice: 'cpu\nsteps: 5\n", "mine.yaml, line 2"),
        ("seed: 1\nseed: 2", "mine.yaml, line 2: found duplicate key seed"),
        ("# é".encode("cp1252"), "mine.yaml is not UTF-8"),
        ("- seed", "mine.yaml must hold settings"),
        ("12", "mine.yaml"),
        ("algo: {gama: 1}", "Did you mean algo.gamma?"),
        ("env: {kwargs: {1: 2}}", "keys of env.kwargs must be text"),
        ("defaults: [override /algo: pop]", "Did you mean ppo?"),
    ],
)
def test_a_broken_file_is_explained(content, message):
    with pytest.raises(UsageError, match=message):
        with_preset("experiment", content)


@pytest.mark.parametrize("name", ["pong.yaml", "mine.yml"])
def test_a_file_that_hydra_would_ignore_is_refused(name):
    with pytest.raises(UsageError, match="Rename"):
        with_preset("env", "id: Taxi-v4", name=name)


def test_a_users_own_main_file_builds_on_the_packaged_one():
    FOLDER.mkdir()
    (FOLDER / "main.yaml").write_text("defaults: [config, _self_]\nsteps: 9")
    assert compose("-cd", str(FOLDER), "-cn", "main") == compose("steps=9")
