"""Exports the greedy policy to ONNX or torch.export, and keeps the file only if it agrees."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Array, Leaf
from rlctl.errors import RlctlError
from rlctl.imports import require
from rlctl.nets.inputs import Vector
from rlctl.nets.model import Model, Recall
from rlctl.runs.checkpoint import Checkpoint
from rlctl.runs.files import replacing
from rlctl.schema import checked

Run = Callable[[Sequence[Array]], Sequence[Array]]
CHECKED_BATCHES = (1, 7, 64)


class GreedyPolicy(nn.Module):
    """The model's action path, with flat inputs and outputs."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, spaces, remembers = model, model.spaces, model.actor_memory > 0
        self.input_names = [leaf.name("obs") for leaf in spaces.observations]
        self.input_names += [MASK_KEY] * bool(spaces.mask) + ["memory"] * remembers
        self.output_names = [leaf.name("action") for leaf in spaces.actions]
        self.output_names += ["next_memory"] * remembers

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        named = dict(zip(self.input_names, inputs, strict=True))
        memory = named.get("memory")
        recall = (
            None
            if memory is None
            else Recall(memory, memory.new_zeros(1, memory.shape[0], dtype=torch.bool))
        )
        observations = inputs[: len(self.model.spaces.observations)]
        policy, memory = self.model.policy(observations, named.get(MASK_KEY), recall)
        outputs = self.model.codec.decode(policy.act(None)) + ([] if memory is None else [memory])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def export(model: Model, checkpoint: Checkpoint, file: Path, kind: str) -> dict[str, Any]:
    """Writes `file`, and returns the description that is also its metadata."""
    if kind == "onnx":
        for module in ("onnx", "onnxscript", "onnxruntime"):
            require(module, extra="onnx", purpose="Exporting to ONNX")
    policy, generator = GreedyPolicy(model).eval(), np.random.default_rng(0)
    example = _plausible_inputs(model, 2, generator)  # a batch of 1 would be taken as fixed
    reference = _runner(policy)
    description = {
        "inputs": _described(policy.input_names, example),
        "outputs": _described(policy.output_names, reference(example)),
        "env": checkpoint.config["env"]["id"].rpartition(".py:")[2],
        "step": checkpoint.step,
        "preprocessing": _outside_steps(checkpoint),
    }
    with replacing(file) as draft, _quiet():
        batch = torch.export.Dim("batch")
        program = torch.export.export(
            policy,
            tuple(map(torch.from_numpy, example)),
            dynamic_shapes=(tuple({0: batch} for _ in example),),
        )
        write = _write_onnx if kind == "onnx" else _write_pt2
        exported = write(program, policy, draft, json.dumps(description))
        for size in CHECKED_BATCHES:
            inputs = _plausible_inputs(model, size, generator)
            _compare(policy, exported(inputs), reference(inputs))
    return description


def _write_onnx(program: Any, policy: GreedyPolicy, file: Path, metadata: str) -> Run:
    import onnxruntime

    names = {"input_names": policy.input_names, "output_names": policy.output_names}
    converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    converted.rename_axes({converted.model.graph.inputs[0].shape[0]: "batch"})
    converted.model.metadata_props["rlctl"] = metadata
    for node in converted.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    converted.save(file, external_data=False)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(policy.input_names, inputs, strict=True)))


def _write_pt2(program: Any, policy: GreedyPolicy, file: Path, metadata: str) -> Run:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with file.open("wb") as opened:
        torch.export.save(program, opened, extra_files={"rlctl.json": metadata})
    with file.open("rb") as opened:
        return _runner(torch.export.load(opened).module())


def _runner(module: nn.Module) -> Run:
    def run(inputs: Sequence[Array]) -> list[Array]:
        outputs = module(*map(torch.from_numpy, inputs))
        return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def _compare(policy: GreedyPolicy, got: Sequence[Array], expected: Sequence[Array]) -> None:
    scales = [codec.radius.max().item() for codec in policy.model.codec.codecs] + [1.0]
    for name, theirs, ours, scale in zip(policy.output_names, got, expected, scales, strict=False):
        if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
            agreement = 0.0
        elif ours.dtype.kind == "f":
            slack = max(1e-4, 2 * float(np.finfo(ours.dtype).eps))
            agreement = float(np.allclose(theirs, ours, rtol=slack, atol=slack * scale))
        else:  # rounding may tip a near tie between two whole numbers
            agreement = float(np.isclose(theirs, ours, rtol=0, atol=int(1e-4 * scale)).mean())
        if agreement < 0.98:
            raise RlctlError(f"The exported {name} differs from the policy's, so no file was kept.")


def _plausible_inputs(model: Model, size: int, generator: np.random.Generator) -> list[Array]:
    """Observations spread like those of training, so that no env is needed."""

    def observation(leaf: Leaf, reader: nn.Module) -> Array:
        shape = (size, leaf.size)
        if leaf.discrete:
            return np.asarray(generator.integers(leaf.choices, size=shape) + leaf.low)
        if isinstance(reader, Vector):
            drawn = generator.normal(reader.scale.mean, reader.scale.variance.sqrt(), shape)
            return np.asarray(drawn.clip(leaf.low[0], leaf.high[0]))
        return generator.uniform(max(leaf.low[0], -255), min(leaf.high[0], 255), shape)

    spaces = model.spaces
    inputs = [
        observation(leaf, reader).astype(leaf.dtype).reshape(size, *leaf.shape)
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
    ]
    if spaces.mask:
        draws = [generator.random((size, choices)) for choices in spaces.branches]
        inputs.append(np.hstack([draw >= np.median(draw, 1, keepdims=True) for draw in draws]))
    if model.actor_memory:
        inputs.append(generator.uniform(-1, 1, (size, model.actor_memory)).astype(np.float32))
    return inputs


def _described(names: Sequence[str], arrays: Sequence[Array]) -> dict[str, Any]:
    return {
        name: {"dtype": array.dtype.name, "shape": ["batch", *array.shape[1:]]}
        for name, array in zip(names, arrays, strict=True)
    }


def _outside_steps(checkpoint: Checkpoint) -> list[str]:
    """What the env did in training, and whoever runs the file must do too."""
    env = checked(checkpoint.config["env"], EnvSettings, "env")
    size = env.atari_size
    steps = {
        f"Atari: grey {size}x{size} frames, max-pooled over two; FIRE on reset": env.is_atari,
        f"repeat each action {env.repeats} times": env.repeats > 1,
        f"stack the last {env.frames} observations, oldest first, padded with the first": env.frames
        > 1,
        f"leave out {', '.join(checkpoint.spaces.left_out)}": bool(checkpoint.spaces.left_out),
    }
    wrappers = [
        f"wrap in {name.rpartition(':')[2]}({args or ''})" for name, args in env.wrapper_calls
    ]
    return wrappers + [step for step, applies in steps.items() if applies]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about their own internals, which the user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
