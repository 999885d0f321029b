import numpy as np
import onnxruntime
import pytest

import rlctl
from rlctl import evaluate
from rlctl.deploy.export import export
from rlctl.deploy.saved import load_model
from rlctl.errors import UsageError
from tests.envs.shortcuts import EVALUATED, SMALL, learnt, quick, tiny
from tests.envs.tiny import Robot
from tests.support import metrics, resume, train

CONVOLVING = ("algo.lr=2e-3", "network.precision=float32")


@pytest.mark.parametrize("algo", ["ppo", "actor_critic", "ppo_cma"])
def test_each_algorithm_learns_from_pixels(algo):
    env = tiny("Pixels", real=algo == "ppo_cma")
    own = ["algo.horizon=4"] if algo == "actor_critic" else ["algo.epochs=4", "algo.minibatch=64"]
    run = train(*env, f"algo={algo}", *SMALL, *EVALUATED, *CONVOLVING, *own, "steps=1500")
    assert metrics(run)[-1]["eval_return"] > 0.9


def test_ppo_learns_from_two_cameras_and_a_vector_together():
    assert learnt(tiny("Cameras"), *CONVOLVING, steps=4000) > 0.9  # any two give at most 0.5


def test_cameras_masks_memory_and_mixed_actions_train_resume_evaluate_and_export(tmp_path):
    steady = "algo.schedule={lr:{shape:constant}}"
    run = quick(tiny("Robot"), *CONVOLVING, steady, "network.memory=16", steps=2000)
    resume(run, "steps=8000")
    evaluation = evaluate(run, 40)
    assert evaluation.mean_return > 0.85  # without memory or a camera, at most 0.5

    export(*load_model(run, False, False), tmp_path / "robot.onnx", "onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "robot.onnx"), rlctl.load(run)
    for seed, expected in enumerate(evaluation.returns):
        env, memory = Robot(), np.zeros((1, 32), np.float32)
        observation, info = env.reset(seed=seed)
        policy.reset()
        for _ in range(env.length):
            inputs = {f"obs.{key}": value[None] for key, value in observation.items()}
            inputs |= {"action_mask": env.mask[None], "memory": memory}
            force, tool, memory = session.run(
                ["action.force", "action.tool", "next_memory"], inputs
            )
            ours = policy.act(observation, mask=info["action_mask"])
            assert ours["tool"] == tool[0]
            assert ours["force"] == pytest.approx(force[0], abs=1e-4)
            observation, reward, _, _, info = env.step({"force": force[0], "tool": tool[0]})
        assert reward == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            ["network=atari"],
            "obs is 20x20 pixels, too small for the atari encoder. Use network=auto",
        ),
        (["env.num_envs=60000", "algo.horizon=1e6"], r"GiB.*Lower env\.num_envs or algo\.horizon"),
    ],
)
def test_what_cannot_fit_is_refused_before_a_folder_is_made(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(*tiny("Pixels"), *settings, f"checkpoint.path={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()
