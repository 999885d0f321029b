import copy
import subprocess
import sys
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import rlctl
from examples.play_onnx import entries, play
from rlctl.cli.export_command import show_export
from rlctl.deploy import export
from rlctl.deploy.export_check import check_export
from rlctl.deploy.exported import ExportedPolicy
from rlctl.errors import RlctlError, UsageError
from tests.deploy.exported import open_export
from tests.deploy.runs import BREAKOUT, CARTPOLE, EAGER, EVERYTHING, PENDULUM, TAXI
from tests.deploy.tasks import Everything
from tests.support import ROOT


@pytest.fixture(scope="session")
def exported(trained):
    def file_of(settings, kind="onnx"):
        file = trained(settings) / f"policy.{kind}"
        if not file.exists():
            rlctl.export(file.parent, format=kind)
        return file

    return file_of


class Start(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        for action in [1] + [0] * (self.np_random.integers(30) - 1):  # FIRE, then no-ops
            observation, *_, info = self.env.step(action)
        return observation, info


def breakout():
    """As the export's description says to build it."""
    gymnasium.register_envs(ale_py)
    game = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0)
    frames = AtariPreprocessing(Start(game), noop_max=0, frame_skip=4, screen_size=42)
    return gymnasium.wrappers.TimeLimit(FrameStackObservation(frames, 4), 40)


ENVS = {
    CARTPOLE: lambda: gymnasium.make("CartPole-v1"),
    PENDULUM: lambda: gymnasium.make("Pendulum-v1", max_episode_steps=30),
    TAXI: lambda: gymnasium.make("Taxi-v4", max_episode_steps=30),
    EVERYTHING: lambda: FrameStackObservation(Everything(), 2),
    BREAKOUT: breakout,
}


@pytest.mark.parametrize(
    ("settings", "kind"),
    [*((each, "onnx") for each in ENVS), (PENDULUM, "pt2"), (EVERYTHING, "pt2")],
)
def test_the_file_plays_real_episodes_as_the_policy_does(exported, settings, kind):
    file = exported(settings, kind)
    description, run = open_export(file)
    inputs, policy, env = description["inputs"], rlctl.load(file.parent), ENVS[settings]()
    result = rlctl.evaluate(file.parent, 2, trust=True, record="episodes.npz")
    steps = []
    for seed, recorded in enumerate(rlctl.read_episodes("episodes.npz")):
        policy.reset()
        (observation, info), total, done = env.reset(seed=seed), 0, False
        memory = np.zeros(inputs["memory"]["shape"][1]) if "memory" in inputs else None
        while not done:
            known = entries("obs", observation) | info | {"memory": memory}
            feed = {name: np.array([known[name]], inputs[name]["dtype"]) for name in inputs}
            steps.append((feed, outputs := run(feed)))
            memory = outputs.get("next_memory", [None])[0]
            action = policy.act(observation, info.get("action_mask"))
            for name, part in entries("action", action).items():
                np.testing.assert_allclose(outputs[name][0], part, rtol=0, atol=1e-5)
            if isinstance(action, dict):
                action = {key: outputs[f"action.{key}"][0] for key in action}
            else:
                action = outputs["action"][0]
            observation, reward, terminated, truncated, info = env.step(action)
            total, done = total + reward, terminated or truncated
        assert total == pytest.approx(result.returns[seed], rel=1e-5)
        for name, last in entries("obs", observation).items():
            np.testing.assert_allclose(recorded[name][-1], last, atol=1e-4)

    feeds, singly = zip(*steps[:7], strict=True)
    together = run({name: np.concatenate([feed[name] for feed in feeds]) for name in inputs})
    for name, batch in together.items():
        assert len(batch) == 7
        np.testing.assert_allclose(
            batch, np.concatenate([each[name] for each in singly]), atol=1e-5
        )
    assert str(ROOT).encode() not in file.read_bytes()


def test_the_description_names_the_inputs_and_outputs(exported):
    description, _ = open_export(exported(EVERYTHING))
    shapes = {name: (a["dtype"], *a["shape"]) for name, a in description["inputs"].items()}
    assert list(shapes.items()) == [
        ("obs.camera", ("uint8", "batch", 2, 20, 20, 3)),
        ("obs.mode", ("int64", "batch", 2)),
        ("obs.place", ("float64", "batch", 2, 2)),
        ("action_mask", ("bool", "batch", 4)),
        ("memory", ("float32", "batch", 8)),
    ]
    assert list(description["outputs"]) == ["action.gear", "action.push", "next_memory"]
    assert description["env"] == "Everything"


def test_the_command_says_what_stays_outside_the_file(trained, capfd):
    wrapper = "env.wrappers=[{_target_: TimeAwareObservation, flatten: true}]"
    run = trained((*EAGER, wrapper, "env.action_repeat=3", "env.stack=2"))
    show_export(run, Path("new/a [b].pt2"), trust=True)
    printed = capfd.readouterr().out
    assert "a [b].pt2" in printed and "[batch, 2, 5]" in printed
    steps = open_export(Path("new/a [b].pt2"))[0]["preprocessing"]
    starts = "wrap the env in TimeAwareObservation(flatten=True)", "repeat each action 3", "stack"
    for step, start in zip(steps, starts, strict=True):
        assert step.startswith(start) and step in printed


def test_the_example_earns_what_evaluation_does(exported):
    taxi = exported(TAXI)  # with a mask and memory
    assert [play(taxi, ENVS[TAXI](), 4)] == rlctl.evaluate(taxi.parent, 1, seed=4).returns
    pole = exported(CARTPOLE)
    command = [sys.executable, "-X", "importtime", ROOT / "examples/play_onnx.py", pole]
    done = subprocess.run([*command, "CartPole-v1"], capture_output=True, text=True, check=True)
    assert [float(done.stdout)] == rlctl.evaluate(pole.parent, 1).returns
    assert not {"torch", "rlctl"} & set(done.stderr.split())


@pytest.mark.parametrize("older", [None, b"older"])
def test_a_wrong_export_is_not_kept(trained, monkeypatch, older):
    run, write = trained(CARTPOLE), export._write_pt2

    def write_wrongly(*arguments):
        sound = write(*arguments)
        return lambda inputs: {"action": 1 - sound(inputs)["action"]}

    monkeypatch.setattr(export, "_write_pt2", write_wrongly)
    Path("out").mkdir()
    if older:
        Path("out/policy.pt2").write_bytes(older)
    with pytest.raises(RlctlError, match="exported action differs") as failure:
        rlctl.export(run, "out/policy.pt2")
    assert failure.value.exit_status == 1
    assert [file.read_bytes() for file in Path("out").iterdir()] == [older] * bool(older)


def unchanged(arrays):
    return arrays


def changing(name, change):
    return lambda arrays: arrays | {name: change(arrays[name])}


def last_row_wrong(gears):
    return np.append(gears[:-1], gears[-1] % 4 + 1) if len(gears) > 7 else gears


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (changing("action_mask", np.ones_like), unchanged),
        (changing("memory", np.zeros_like), unchanged),
        (changing("obs.camera", lambda image: image[..., ::-1].copy()), unchanged),
        (changing("obs.place", lambda place: place + 0.1), unchanged),
        (changing("obs.mode", lambda mode: mode + 1), unchanged),
        (unchanged, changing("action.push", lambda push: push + np.float32(2e-3))),
        (unchanged, changing("action.push", lambda push: push * np.nan)),
        (unchanged, changing("action.push", np.float64)),
        (unchanged, changing("action.gear", last_row_wrong)),
        (unchanged, changing("action.gear", lambda gear: np.where(gear == 4, 5, gear))),
        (unchanged, changing("action.gear", lambda gear: gear[:1])),
        (unchanged, changing("next_memory", lambda memory: memory * np.float32(0.99))),
    ],
)
def test_the_self_check_finds_each_kind_of_fault(trained, before, after):
    policy = ExportedPolicy(rlctl.load(trained(EVERYTHING)).model, samples=False)
    sound = export._runner(policy, policy)
    check_export(policy, sound)
    with pytest.raises(RlctlError, match="differs"):
        check_export(policy, lambda inputs: after(sound(before(inputs))))


def test_the_self_check_lets_rounding_tip_a_tie(trained):
    policy = ExportedPolicy(rlctl.load(trained(CARTPOLE)).model, samples=False)
    for parameter in policy.model.policy_head.parameters():
        parameter.zero_()
    tipped = copy.deepcopy(policy)
    tipped.model.policy_head.bias[1] = 1e-6
    assert tipped(torch.zeros(1, 4)) != policy(torch.zeros(1, 4))
    check_export(policy, export._runner(tipped, policy))


@pytest.mark.parametrize(("output", "kind"), [("a.ckpt", None), ("a.pt2", "onnx"), (".", None)])
def test_an_unsuitable_output_is_refused(trained, output, kind):
    with pytest.raises(UsageError):
        rlctl.export(trained(CARTPOLE), output, format=kind)
