"""Plays an episode with an exported policy, using only onnxruntime, NumPy and the env.

rlctl train checkpoint.path=runs/pole && rlctl export runs/pole
python examples/play_onnx.py runs/pole/policy.onnx CartPole-v1
"""

import sys

import gymnasium
import numpy as np
import onnxruntime

# The few ONNX types whose names NumPy reads differently.
DTYPES = {"float": "float32", "double": "float64"}


def play(file, env, seed=0):
    """Returns the episode's return. The action must be one array, not a Dict or a Tuple."""
    session = onnxruntime.InferenceSession(file)
    inputs = {each.name: each for each in session.get_inputs()}
    state = {"memory": np.zeros(inputs["memory"].shape[1])} if "memory" in inputs else {}
    observation, info = env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        known = info | entries("obs", observation) | state
        known.setdefault("action_mask", known.get("obs.action_mask"))
        feed = {name: np.array([known[name]], dtype_of(each)) for name, each in inputs.items()}
        action, *next_memory = session.run(None, feed)
        if next_memory:
            state["memory"] = next_memory[0][0]
        observation, reward, terminated, truncated, info = env.step(action[0])
        total, done = total + reward, terminated or truncated
    return total


def entries(name, value):
    """{"arm": {"force": x}} becomes {"obs.arm.force": x}."""
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in entries(f"{name}.{key}", part).items()}


def dtype_of(argument):
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    return DTYPES.get(name, name)


if __name__ == "__main__":
    file, env_id = sys.argv[1:]
    print(play(file, gymnasium.make(env_id)))
