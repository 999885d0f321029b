"""Whole iterations on each engine against eager torch, with schedules on."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import rlctl
from rlctl.engine.checking import Checked
from rlctl.engine.native import formulas, jit
from rlctl.engine.native.program import Program
from rlctl.errors import RlctlError
from tests.support import (
    ROOT,
    TESTS,
    Notices,
    make_learner,
    metrics,
    only_policy,
    resume,
    same_weights,
    train,
    weights,
)

EVERYTHING = f"env={TESTS}/algos/tasks.py:Everything"
SMALL = ("steps=500", "env.num_envs=4", "algo.horizon=24")
FEW_STEPS = ("algo.epochs=2", "algo.minibatch=40")  # too few epochs for a second estimate
FEW_UPDATES = "algo.updates_per_step=0.1"  # over hundreds, a ReLU at its kink would part the runs
CASES = {
    "ppo at its defaults": ("env=CartPole-v1",),
    "continuous ppo at its defaults": ("env=Pendulum-v1",),
    "ppo": ("env=CartPole-v1", *FEW_STEPS, "algo.schedule.clip={shape: cosine, final: 0.1}"),
    "ppo with every option": (
        *(EVERYTHING, *FEW_STEPS, "env.streams.bonus={weight: 0.3, gamma: 0.5}"),
        *("network.memory=8", "algo.sequence=5", "algo.ratio=per_component"),
        *("algo.variance=network", "algo.value_clip=0.1", "algo.schedule.value_clip.final=0.1"),
        *("algo.noise_correlation=0.8", "algo.schedule.noise_correlation.steps=400"),
    ),
    "ppo with a camera": (EVERYTHING, *FEW_STEPS, "env.kwargs.camera=24", "algo.lr=1e-4"),
    "ppo with memory on a simulator": (
        *(f"env={ROOT}/examples/extending/targets.py:Targets", *FEW_STEPS),
        *("network.memory=8", "algo.sequence=5"),
    ),
    "ppo with memory and turns": (
        *(f"env={TESTS}/algos/tasks.py:Turns", *FEW_STEPS),
        *("network.memory=8", "algo.sequence=5"),
    ),
    "ppo_cma": ("algo=ppo_cma", "env=Pendulum-v1", *FEW_STEPS, "algo.history=2"),
    "actor_critic": ("algo=actor_critic", "env=CartPole-v1", "algo.lr=0.01"),
    "sac": (
        "algo=sac",
        "env=Pendulum-v1",
        "algo.warm_up=50",
        "algo.replay_size=300",
        FEW_UPDATES,
        "seed=1",
    ),
    "sac with a camera and streams": (
        *("algo=sac", EVERYTHING, "env.kwargs={camera: 24, smooth: true}", "algo.warm_up=50"),
        *("env.streams.bonus={weight: 0.3, gamma: 0.5}", "algo.minibatch=16", "algo.lr=1e-4"),
    ),
}
# An engine that stepped aside would agree with eager torch, and prove nothing.
pytestmark = pytest.mark.filterwarnings("error:.*runs on eager torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def numbers(row):
    return {name: value for name, value in row.items() if value is not None}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("case", CASES)
def test_the_engine_agrees_with_eager(case, device):
    common = (*CASES[case], *SMALL, "network.precision=float32")
    fast, eager = train(*common, f"device={device}"), train(*common, "engine=eager")
    for name, expected in weights(eager).items():
        np.testing.assert_allclose(
            weights(fast)[name], expected, rtol=2e-3, atol=2e-4, err_msg=name
        )
    assert len(metrics(fast)) >= 5
    for ours, theirs in zip(metrics(fast), metrics(eager), strict=True):
        assert numbers(ours) == pytest.approx(numbers(theirs), rel=5e-3, abs=5e-3)


@pytest.mark.parametrize(
    "case", ["ppo", "ppo with every option", "ppo with a camera", "ppo_cma", "actor_critic"]
)
def test_large_minibatches_agree_with_eager_and_across_threads(case):
    large = ("env.num_envs=32", "algo.horizon=40", "steps=2500", "eval.every=0")
    minibatch = () if case == "actor_critic" else ("algo.minibatch=650",)
    common = (*CASES[case], *large, *minibatch)
    fast, eager = train(*common, "threads=1"), train(*common, "engine=eager")
    for name, expected in weights(eager).items():
        np.testing.assert_allclose(
            weights(fast)[name], expected, rtol=2e-3, atol=2e-4, err_msg=name
        )
    assert same_weights(fast, train(*common, "threads=2"))


def test_the_default_cases_estimate_advantages_more_than_once():
    with closing(make_learner(*CASES["ppo at its defaults"], *SMALL)) as learner:
        assert only_policy(learner).algorithm.estimates > 1


@pytest.mark.parametrize(
    "case", ["continuous ppo at its defaults", "ppo_cma", "actor_critic", "sac"]
)
def test_checks_raise_no_alarm_and_change_no_bit(case):
    notices, overrides = Notices(), (*CASES[case], *SMALL, "steps=250", "eval.every=250")
    checked = train(*overrides, "eval.episodes=1", "engine=check", display=notices)
    assert same_weights(checked, train(*overrides, "eval.every=0")) and notices.messages == []


def test_engine_check_stops_where_a_kernel_is_wrong(monkeypatch):
    monkeypatch.setitem(formulas.FORMULAS, "tanh", lambda x: x * 0.99)
    monkeypatch.setattr(jit, "_addresses", {})
    with pytest.raises(RlctlError, match="eager torch"):
        train("env=CartPole-v1", *SMALL, "engine=check")


BOOSTED = """
from rlctl.algos.optimisers import minimise

class Boosted(Reinforce):
    boost = 1.0

    def update(self, generator):
        self.boost *= 2
        super().update(generator)

    def minimise(self, loss):
        minimise(loss, list(self.optimisers.values()), self.scheduled["lr"] * self.boost)
"""


def test_a_users_algorithm_follows_its_python_numbers_by_default():
    source = (ROOT / "examples/extending/reinforce.py").read_text()
    Path("boosted.py").write_text(source + BOOSTED)
    overrides = ("--config-dir", str(ROOT / "examples/extending"), "algo=reinforce", *SMALL)
    notices, overrides = Notices(), (*overrides, "algo.name=boosted.py:Boosted", "algo.lr=1e-4")
    fast, eager = train(*overrides, display=notices), train(*overrides, "engine=eager")
    for name, expected in weights(eager).items():
        np.testing.assert_allclose(weights(fast)[name], expected, rtol=2e-3, atol=2e-4)
    assert ["self.boost has changed" in message for message in notices.messages] == [True]


def test_the_example_algorithm_stays_native_under_checks(monkeypatch):
    monkeypatch.chdir(ROOT)
    checked, build = {}, Checked.__init__

    def note(self, function, name, *rest, **options):
        checked[name] = self
        build(self, function, name, *rest, **options)

    monkeypatch.setattr(Checked, "__init__", note)
    example = ("--config-dir", "examples/extending", "algo=reinforce", "env=CartPole-v1")
    with closing(make_learner(*example, *SMALL)) as learner:
        for _ in range(20):
            learner.collect()
            learner.learn()
    for name in ("Reinforce._compute_advantages", "Reinforce._gradient_step"):
        assert isinstance(checked[name].replay, Program)


@pytest.mark.parametrize(
    "overrides",
    [
        ("env=CartPole-v1",),
        ("env=Pendulum-v1",),
        ("env=Pendulum-v1", "algo=ppo_cma"),
        ("env=CartPole-v1", "algo=actor_critic"),
        ("env=Pendulum-v1", "algo=actor_critic"),
        ("env=Pendulum-v1", "algo=sac"),
        CASES["ppo with every option"],
    ],
)
def test_small_networks_leave_nothing_to_torch(overrides, monkeypatch):
    programs, build = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args: programs.append(args[0]) or build(*args))
    make_learner(*overrides).close()
    assert len(programs) >= 4
    assert set().union(*(program.without_kernel for program in programs)) <= {"mm", "addmm"}


@needs_gpu
@pytest.mark.parametrize("algo", ["ppo", "ppo_cma", "actor_critic", "sac"])
def test_a_gpu_run_with_a_camera_resumes_exactly_and_moves_between_devices(algo):
    task = (EVERYTHING, "env.kwargs={camera: 64, smooth: true}", f"algo={algo}", *SMALL)
    run = train(*task, "device=auto", "checkpoint.every=200", "eval.every=300", "eval.episodes=3")
    earlier = sorted(run.glob("checkpoints/step-*.ckpt"))[0]
    notices = Notices()
    assert same_weights(run, resume(earlier, display=notices))
    assert not any("not exact" in message for message in notices.messages)

    on_cpu, on_gpu = (rlctl.evaluate(run, 3, overrides={"device": d}) for d in ("cpu", "cuda"))
    assert on_gpu.returns == pytest.approx(on_cpu.returns, abs=1e-2)
    assert rlctl.evaluate(run, 3, sample=True).returns != on_gpu.returns
    resume(run, "steps=700", "device=cpu", display=notices)
    assert "it ran on cuda, cuda-graph engine, 1 thread, bfloat16" in "".join(notices.messages)
    assert metrics(resume(run, "steps=900", "device=cuda"))[-1]["step"] >= 900
