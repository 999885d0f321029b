"""Batched envs as users bring them: real libraries, masks, sizes, and what is refused."""

from contextlib import closing
from functools import partial
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlctl
from rlctl.envs.protocol import Episode
from rlctl.errors import RlctlError, UsageError
from tests.envs import lookalikes
from tests.envs.lookalikes import Baselines, NumpyVector, RslRl, Timer, Vmas
from tests.envs.shortcuts import EVALUATED, QUICK, quick
from tests.support import Notices, make_learner, metrics, only_policy

SMALL = {"env.num_envs": 8, "algo.horizon": 32, "network.hidden": [32], "algo.lr": 1e-2}
SMALL |= {"algo.minibatch": 128, "algo.epochs": 4}
HALF = torch.tensor(0.5, dtype=torch.bfloat16)
FILE = lookalikes.__file__


def train(env, steps=256, **overrides):
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    return rlctl.train(env, steps=steps, overrides=SMALL | changes)


class Doors(gymnasium.Env):
    """Two branches of three doors, with one door of each locked. A higher door pays more."""

    action_space = MultiDiscrete([3, 3])

    def __init__(self, source):
        self.source, self.observation_space = source, Discrete(3)
        if source == "observation":
            self.observation_space = Dict(locked=Discrete(3), action_mask=Box(0, 1, (6,), np.int8))
        if source == "method":
            self.action_masks = self.legal

    def legal(self):
        return np.tile(np.arange(3) != self.locked, 2).astype(np.int8)

    def shown(self):
        self.locked = int(self.np_random.integers(3))
        if self.source == "observation":
            return {"locked": self.locked, "action_mask": self.legal()}, {}
        masks = {"info": self.legal(), "branches": tuple(self.legal().reshape(2, 3))}
        return self.locked, {"action_mask": masks[self.source]} if self.source in masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown()

    def step(self, action):
        assert self.locked not in action
        self.time, best = self.time + 1, 1 if self.locked == 2 else 2
        observation, info = self.shown()
        return observation, float(np.mean(action == best)), False, self.time == 3, info


@pytest.mark.parametrize("source", ["observation", "info", "branches", "method"])
@pytest.mark.parametrize("mode", [*AutoresetMode, "baselines"], ids=str)
def test_masks_are_obeyed_in_training_evaluation_and_export(mode, source):
    def make(num_envs):
        doors = [partial(Doors, source)] * num_envs
        if mode != "baselines":
            return SyncVectorEnv(doors, autoreset_mode=mode)
        return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(doors)

    run = train(make, steps=2000, env__stagger=True)
    assert run.metrics[-1]["eval_return"] == 3
    assert run.policy.model.spaces.mask == ("observation" if source == "observation" else "info")


def test_gymnasiums_own_vector_cartpole_learns():
    run = quick(("env=CartPole-v1", "env.backend=vector"), *EVALUATED, steps=10_000)
    assert metrics(run)[-1]["eval_return"] > 80


@pytest.mark.skipif(not find_spec("vmas"), reason="needs VMAS")
@pytest.mark.parametrize("kwargs", ["max_steps:5", "max_steps:5,dict_spaces:true", "seed:1"])
def test_real_vmas_trains_with_its_time_limit_told_from_a_true_end(kwargs):
    env = ("env=vmas:make_env", f"env.kwargs={{scenario:balance,{kwargs}}}", "env.max_steps=5")
    with closing(make_learner(*env, *QUICK, "env.stagger=false")) as learner:
        learner.collect()
        figures = learner.learn()
        assert (
            only_policy(learner).rollout.slots == 24
            and only_policy(learner).rollout.truncated[5].all()
        )
    assert figures["episode_length"] == 5 and "info/pos_rew" in figures


def test_a_factory_is_given_num_envs_and_evaluation_makes_a_small_one():
    sizes = []

    def make(num_envs=4096):
        sizes.append(num_envs)
        return lookalikes.same_step(num_envs)

    run = train(make, env__num_envs=24)
    rlctl.evaluate(run.path, episodes=5, env=make)
    assert sizes.count(24) == 1 and sizes[0] == 24 and max(sizes[1:]) == 10 and 5 in sizes


@pytest.mark.parametrize("given", ["object", "factory", "partial"])
def test_otherwise_the_envs_own_number_counts(given):
    make = partial(lookalikes.same_step, num_envs=5)
    run = train({"object": make(), "factory": lambda: make(), "partial": make}[given], steps=100)
    assert run.metrics[-1]["step"] == 5 * 32 and run.metrics[-1]["eval_episodes"] == 10


@pytest.mark.parametrize("limit", ["raises", "takes over"])
def test_a_simulator_that_allows_no_second_serves_for_evaluation_too(limit, capsys):
    made = []

    class Only(NumpyVector):
        def __init__(self, num_envs):
            assert limit != "raises" or not made, "the port is taken"
            super().__init__(num_envs, declared=AutoresetMode.NEXT_STEP)
            made.append(self)

        def step(self, actions):
            assert self is made[-1], "another has taken over"
            return super().step(actions)

    assert train(Only, steps=600, eval__every=200).metrics[-1]["eval_return"] > 0
    assert "serves for training and evaluation" in " ".join(capsys.readouterr().out.split())


def test_the_run_repeats_on_a_simulator_that_draws_from_the_global_generator():
    class Noisy(RslRl):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.offset = torch.rand(1)

        def get_observations(self):
            return {"policy": self.seen + self.offset + torch.rand(self.seen.shape)}

    first, _, second = train(Noisy).metrics, torch.rand(1), train(Noisy).metrics
    assert first[-1]["loss"] == second[-1]["loss"]


def test_it_says_once_that_final_observations_are_missing():
    display = Notices()
    quick((f"env={FILE}:RslRl", "env.kwargs.shows_final=false"), steps=600, display=display)
    assert len([each for each in display.messages if "no final observations" in each]) == 1


def test_no_episode_becomes_a_python_object_in_training(monkeypatch):
    env = (f"env={FILE}:Isaac", "env.num_envs=4096", "algo.horizon=8", "algo.epochs=1")
    with closing(make_learner(*env)) as learner:
        monkeypatch.setattr(Episode, "_make", None)
        learner.collect()
        assert learner.learn()["episodes"] > 4096


def changed(kind, **members):
    return type(f"Odd{kind.__name__}", (kind,), members)


def reshaped(kind, method, change):
    return changed(kind, **{method: lambda *a, **k: change(getattr(kind, method)(*a, **k))})


class Crowd(gymnasium.Env):
    """Batched, with the spaces of one env under the names of a single env's."""

    num_envs, observation_space, action_space = 3, Timer.observation_space, Timer.action_space

    def reset(self, *, seed=None, options=None):
        return np.zeros((3, 2), np.float32), {}


class Registrable(lookalikes.ManiSkill, gymnasium.Env):
    pass


REFUSALS = {
    "no spaces": (
        changed(lookalikes.Timers, step=print, reset=print),
        "not recognised.*single_action_space.*Found a OddTimers with num_envs, step, reset",
    ),
    "a single env's face": (Crowd, "not recognised.*Found a Crowd"),
    "four things": (
        reshaped(NumpyVector, "step", lambda outcome: outcome[:4]),
        r"step returns 4 things, but that of a Gymnasium vector env returns \(observations",
    ),
    "five things": (
        reshaped(Baselines, "step", lambda outcome: (*outcome, {})),
        "step returns 5 things, but that of Stable-Baselines3's",
    ),
    "a reset with an info": (
        reshaped(Baselines, "reset", lambda seen: (seen, {})),
        "a Gymnasium vector env has a single_action_space",
    ),
    "another shape": (
        changed(NumpyVector, single_observation_space=Box(0, 1, (3,))),
        r"the shape \(8, 2\), but its observation_space says \(8, 3\)",
    ),
    "resets that cannot be told": (
        reshaped(NumpyVector, "step", lambda outcome: (outcome[0], 0 * outcome[1], *outcome[2:])),
        r'does not say when it resets.*metadata\["autoreset_mode"\]',
    ),
    "resets other than declared": (
        partial(NumpyVector, within_step=True, declared=AutoresetMode.NEXT_STEP),
        "holds final observations.*NEXT_STEP",
    ),
    "no resets in torch": (
        changed(lookalikes.ManiSkill, step=lookalikes.BareManiSkill.step),
        "does not say when it resets, and seems not to",
    ),
    "a single env's time limit": (
        lambda: gymnasium.wrappers.TimeLimit(Registrable(3), 3),
        "cannot reset only some of its envs",
    ),
    "unlike agents": (
        changed(Vmas, action_space=property(lambda _: [Discrete(2), Discrete(3)], print)),
        "agent 1 has the spaces",
    ),
    "normalised": (
        lambda: gymnasium.wrappers.vector.NormalizeObservation(lookalikes.next_step(2)),
        "wrapped in NormalizeObservation",
    ),
    "normalised inside": (
        lambda: SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(Timer())]),
        "wrapped in NormalizeReward",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_does_not_follow_a_convention_is_refused_before_a_run_folder_is_made(case, tmp_path):
    env, message = REFUSALS[case]
    with pytest.raises(UsageError, match=f"(?s){message}"):
        train(partial(env, agents=2) if case == "unlike agents" else env)
    assert not list(tmp_path.rglob("metrics.jsonl"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=Pendulum-v1 env.backend=vector", "no entry point for a vector env"),
        (f"env={FILE}:Timer env.backend=vector", "Leave env.backend out"),
        (f"env={FILE}:NumpyVector env.max_steps=3", "cannot reset only some"),
        (f"env={FILE}:NumpyVector env.stagger=true", "env.stagger=true needs"),
        (f"env={FILE}:next_step env.stack=2", "cannot take env.stack"),
    ],
)
def test_a_setting_that_the_env_cannot_follow_is_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        quick(overrides.split())


def test_gymnasiums_vector_wrappers_apply():
    wrappers = "env.wrappers=[{_target_:ClipReward,min_reward:0.5,max_reward:0.5}]"
    row = metrics(quick((f"env={FILE}:next_step", wrappers), steps=256))[-1]
    assert row["episode_return"] == pytest.approx(row["episode_length"] / 2)


@pytest.mark.parametrize("within_step", [False, True])
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_a_last_observation_may_be_nan_only_after_a_true_end(within_step, flag):
    class Spoilt(NumpyVector):
        def step(self, actions):
            seen, paid, _, ended, info = super().step(np.zeros_like(actions))
            seen = seen.copy()
            info.get("final_obs", seen)[ended] = np.nan
            flags = (ended, ended & False) if flag == "terminated" else (ended & False, ended)
            return seen, paid, *flags, info

    mode = AutoresetMode.SAME_STEP if within_step else AutoresetMode.NEXT_STEP
    env = partial(Spoilt, within_step=within_step, declared=mode)
    if flag == "terminated":
        assert train(env).metrics[-1]["episode_return"] == 4
    else:
        with pytest.raises(RlctlError, match=r"(?i)at step 32: .*nan"):
            train(env)


class Levelled(NumpyVector):
    """Pays its level, which is the number of steps that it has taken."""

    def __init__(self, num_envs):
        super().__init__(num_envs, within_step=True, declared=AutoresetMode.SAME_STEP)
        self.level = 0

    def step(self, actions):
        seen, paid, *rest = super().step(np.zeros_like(actions))
        self.level += 1
        return seen, np.full_like(paid, self.level), *rest


class LevelledTimer(Timer):
    level = 0

    def step(self, action):
        seen, _, *rest = super().step(0 * action)
        self.level += 1
        return seen, float(self.level), *rest


@pytest.mark.parametrize("kind", ["vector", "sub-envs", "one object"])
def test_a_curriculum_outlasts_a_resume_and_neither_the_check_nor_evaluation_moves_it(kind):
    def given():
        if kind == "sub-envs":
            return partial(
                SyncVectorEnv, [LevelledTimer] * 8, True, "same", AutoresetMode.SAME_STEP
            )
        return Levelled if kind == "vector" else Levelled(8)

    run = train(given(), steps=512, eval__every=256, env__stagger=False)
    run = rlctl.resume(run.path, env=given(), overrides={"steps": 768})
    # The episodes of 32 steps pay 4 times their mean level.
    assert [row["episode_return"] for row in run.metrics] == [4 * 16.5, 4 * 48.5, 4 * 80.5]


def test_a_registered_time_limit_is_applied_to_each_env():
    kind = changed(Registrable, step=lookalikes.BareManiSkill.step, __module__="mani_skill.envs")
    gymnasium.register("Timers-v0", kind, max_episode_steps=3, kwargs={"limit": 99})
    try:
        row = train("Timers-v0", algo__start_sd=0.01).metrics[-1]
    finally:
        del gymnasium.registry["Timers-v0"]
    assert row["episode_length"] == 3 and row["episodes"] == 80


def test_an_env_that_stays_at_its_time_limit_stops_the_run():
    mode = {"autoreset_mode": AutoresetMode.SAME_STEP}
    env = changed(lookalikes.ManiSkill, step=lookalikes.BareManiSkill.step, metadata=mode)
    with pytest.raises(RlctlError, match="does not reset by itself"):
        train(env, algo__start_sd=0.01)
    assert train(partial(env, limit=1)).metrics[-1]["episode_length"] == 1


def test_an_undeclared_torch_env_that_resets_on_the_next_step_is_found_out():
    class InTorch(NumpyVector):
        def reset(self, **options):
            return torch.tensor(super().reset(**options)[0]), {}

        def step(self, actions):
            return *map(torch.tensor, super().step(actions.numpy())[:4]), {"half": HALF}

    row = train(InTorch, algo__start_sd=0.01).metrics[-1]
    assert (row["episode_length"], row["info/half"]) == (4, 0.5)


def test_evaluation_ends_though_the_time_limit_is_out_of_reach(monkeypatch):
    monkeypatch.setattr("rlctl.envs.backends.batched.time_limits.EVALUATION_CAP", 9)
    run = train(partial(RslRl, limit=10**12), algo__lr=0)
    assert run.metrics[-1]["eval_return"] == 9


@pytest.mark.parametrize("library", ["gymnasium", "baselines"])
def test_a_mask_method_is_found_behind_wrappers(library):
    def masks(self):
        return np.stack([each.legal() for each in doors])

    doors = [Doors("none") for _ in range(8)]
    makers = [partial(doors.__getitem__, index) for index in range(8)]
    if library == "gymnasium":
        masked = changed(gymnasium.vector.VectorWrapper, action_masks=masks)(SyncVectorEnv(makers))
        env = gymnasium.wrappers.vector.RecordEpisodeStatistics(masked)
    else:
        vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
        env = vec_env.VecMonitor(changed(vec_env.DummyVecEnv, action_masks=masks)(makers))
    run = train(env)
    assert run.policy.model.spaces.mask and run.metrics[-1]["info/episode/l"] == 3
