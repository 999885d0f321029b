import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from rlctl.config import presets
from rlctl.errors import UsageError
from rlctl.schema import flattened
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder
from tests.support import Notices, metrics, only_policy, resume, same_weights, train, weights
from tests.training.tiny import ENVS, SMALL, WALK, contents, differences, newest, stopped

# A new value for the settings that are not numbers or switches.
OTHERS = {
    "algo.name": "other",
    "algo.ratio": "per_component",
    "algo.variance": "network",
    "algo.negatives": "positive",
    "algo.critic_loss": "l1",
    "algo.schedule": "{lr: {shape: cosine}}",
}


def copy_of(run):
    return Path(shutil.copytree(run, f"copy-{len(list(Path().iterdir()))}"))


def another(key, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return value / 100 or 0.5
    return OTHERS.get(key, 2 if value in (None, 1) else 1)


@pytest.mark.parametrize("algo", presets.options("algo", [presets.CONF]))
def test_each_algorithm_setting_applies_or_is_refused_by_name(algo):
    run = stopped(*WALK, f"algo={algo}", "steps=64")
    for name, value in newest(run).config["algo"].items():
        key, copy = f"algo.{name}", copy_of(run)
        try:
            resume(copy, f"{key}={another(key, value)}")
        except UsageError as refusal:
            assert str(refusal).startswith(f"{key} cannot change")
        else:
            assert newest(copy).config["algo"][name] != value
            assert newest(copy).step >= 64


@pytest.mark.parametrize(
    "override",
    [
        "algo.lr=0.1",
        "algo.gamma=0.5",
        "algo.horizon=4",
        "algo.minibatch=4",
        "algo.schedule.clip.shape=cosine",
        "env.kwargs.length=5",
        "env.max_steps=5",
        "env.action_repeat=2",
        f"env.heuristic={ENVS}:towards_zero",
        "env.wrappers=[{_target_: ClipReward, min_reward: -0.1}]",
    ],
)
def test_an_override_changes_the_training_and_is_kept(override):
    run = stopped(*WALK, "env.heuristic_chance=1", "algo.lr=0.03", after=2)
    plain, before = resume(copy_of(run)), flattened(newest(run).config)
    resume(run, override)
    assert not same_weights(run, plain)
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert flattened(config) == flattened(newest(run).config) != before


def test_overrides_of_upkeep_leave_the_training_exact():
    run, display = stopped(*WALK), Notices()
    upkeep = ["checkpoint.every=1", "checkpoint.keep=2", "eval.every=1", "eval.episodes=3"]
    unchanged = ["seed=0", "algo=ppo", "network.hidden=[8]", "network=auto"]
    resume(run, *upkeep, *unchanged, "env.workers=1", "env.rebuild=true", display=display)
    assert display.messages == []
    assert same_weights(run, train(*WALK))
    assert len(RunFolder(run).steps()) == 2
    assert [row.get("eval_episodes") for row in metrics(run)[2:4]] == [None, 3]


def test_other_arithmetic_is_said_not_to_be_exact():
    run, display = stopped(*WALK), Notices()
    resume(run, "threads=2", display=display)
    assert "not exact" in display.messages[0] and "2 threads" in display.messages[0]


def test_refusals_name_the_key_and_change_nothing():
    run = stopped(*WALK)
    before = contents(run)
    for override, message in {
        "network.hidden=[16]": r"network.hidden cannot change.*network.hidden=\[8\]",
        "network.memory=4": "network.memory cannot change",
        "network.activation=relu": "network.activation cannot change",
        "algo=ppo_cma": "algo.name cannot change",
        "seed=1": "seed cannot change",
        "init_from=other": "init_from cannot change",
        "checkpoint.path=other": "checkpoint.path cannot change",
        "env.num_envs=3": "env.num_envs cannot change",
        "env.backend=envpool": "env.backend cannot change",
        "env.stack=2": "env.stack cannot change",
        "env.streams.far.weight=1": "env.streams.far.weight cannot change",
        "env=CartPole-v1": "with this env.id",
        "env.kwargs.size=3": r"with this env.kwargs.size.*float32\[3\]",
        "env.kwargs.sise=3": "sise",
        "steps=16": "steps=16 is the run's total",
        "device=tpu": "device=tpu",
        "algo.gamma=1.5": "algo.gamma must be",
        "algo.gama=0.9": "algo.gamma",
        "algo.horizon=1e12": "algo.horizon",
    }.items():
        with pytest.raises(UsageError, match=message):
            resume(run, override)
        assert contents(run) == before, override


def test_the_number_of_agents_cannot_change():
    run = stopped(*WALK, f"env={ENVS}:Relay", after=1)
    with pytest.raises(UsageError, match=r"env\.kwargs\.agents.*number of agents"):
        resume(run, "env.kwargs.agents=2")


def test_threaded_atari_refuses_what_would_need_another_back_end():
    atari = ("env=ALE/Breakout-v5", "env.num_envs=1", "env.atari_size=20", "engine=eager")
    with pytest.raises(UsageError, match=r"env\.wrappers cannot change"):
        resume(stopped(*SMALL, *atari, after=1), "env.wrappers=[RecordEpisodeStatistics]")


def test_a_moved_env_file_can_be_named_again():
    shutil.copy(ENVS, "old.py")
    run = stopped(*WALK, "env=old.py:Walk")
    Path("old.py").rename("new.py")
    resume(run, "env=new.py:Walk")
    assert newest(run).config["env"]["id"] == f"{Path('new.py').resolve()}:Walk"
    assert differences(run, train(*WALK)) == []


def test_a_changed_task_starts_a_new_best_and_keeps_the_old():
    run = stopped(*WALK, "eval.every=1", "env.kwargs.length=2")
    best, step = RunFolder(run).best, newest(run).step
    easy = best.read_bytes()
    resume(run, "env.kwargs.length=20")  # longer episodes lose more
    assert checkpoint.read(best).config["env"]["kwargs"] == {"length": 20}
    assert best.with_stem(f"best-until-{step}").read_bytes() == easy


def test_init_from_starts_a_new_run_from_the_weights_and_the_normaliser():
    source = train(*WALK)
    run = stopped(*WALK, f"init_from={source}", "seed=1", "env.num_envs=3", after=1)
    start = checkpoint.read(RunFolder(run).steps()[0])
    learned = {name: array for name, array in weights(source).items() if name != "gammas"}
    assert all(
        np.array_equal(only_policy(start).model[name], array) for name, array in learned.items()
    )
    assert not any(
        array.any()
        for array in start.training.learner["policies"]["default"]["algorithm"][
            "optimisers"
        ].values()
    )
    assert metrics(run)[0]["step"] == 24
    shutil.rmtree(source)
    assert newest(resume(run)).step >= 96


def test_init_from_refuses_a_misfit_before_making_a_folder():
    source = train(*WALK, "network.activation=relu")
    for overrides, message in {
        ("network.activation=tanh",): "network.activation=relu",
        ("network.hidden=[4]",): r"network.hidden=\[8\]",
        ("env.kwargs.size=3",): r"float32\[3\]",
        ("algo=ppo_cma",): "network is not this run's",
        ("init_from=nowhere",): "no run folder or checkpoint at nowhere",
    }.items():
        fitting = (*WALK, "network.activation=relu", f"init_from={source}", "checkpoint.path=new")
        with pytest.raises(UsageError, match=message):
            train(*fitting, *overrides)
    assert not Path("new").exists()


def test_an_extension_may_hand_a_scheduled_setting_back_to_auto():
    run, display = train(*WALK, "algo.entropy=0.5"), Notices()
    resume(run, "steps=1000", "algo.entropy=auto", display=display)
    assert "algo.entropy goes from 0 to 0.00" in display.messages[0]
