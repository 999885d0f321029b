"""Exports a policy to ONNX, torch.export or C, and keeps the file only if it agrees."""

import json
import logging
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from rlctl.deploy.c_header import DESCRIPTION, flat_layout, header, symbol_prefix
from rlctl.deploy.c_runner import compiled, find_compiler
from rlctl.deploy.export_check import ExportedFunction, check_export, plausible_inputs
from rlctl.deploy.exported import ExportedPolicy
from rlctl.deploy.flat_policy import FlatPolicy
from rlctl.deploy.saved import load_model
from rlctl.envs.making import family_of
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array
from rlctl.errors import UsageError
from rlctl.imports import require
from rlctl.nets.model import Model
from rlctl.schema import checked
from rlctl.storage.checkpoint import Checkpoint
from rlctl.storage.files import check_writable, replacing, writing

FORMATS = {".onnx": "onnx", ".pt2": "pt2", ".h": "c"}
SUFFIXES = {kind: suffix for suffix, kind in FORMATS.items()}
OPSET, IR_VERSION = 18, 8  # older than torch's own, so that onnxruntime 1.17 opens the files


@dataclass(frozen=True)
class Export:
    """An exported file. It can be used as that file's path."""

    path: Path
    description: dict[str, Any]  # of its inputs, outputs and preprocessing, as stored in it
    replaced: dict[str, Any] | None  # that of the file that was there, or {} if it had none
    is_checked: bool  # against the policy, which for C takes a compiler

    def __fspath__(self) -> str:
        return str(self.path)


def export_saved(
    path: Path,
    output: Path | None,
    kind: str | None,
    sample: bool | None,
    best: bool,
    trusted: bool,
    policy: str | None,
) -> Export:
    """Does the work of `rlctl.export`."""
    kind = _format(output, kind)
    model, checkpoint = load_model(path, best, trusted, policy)
    ending = (f"-{policy}" if len(checkpoint.policies) > 1 else "") + SUFFIXES[kind]
    output = output or (
        path / f"policy{ending}" if path.is_dir() else path.with_name(path.stem + ending)
    )
    check_writable(output)
    replaced = _stored_description(output) if output.exists() else None
    description = export(model, checkpoint, output, kind, sample)
    return Export(output, description, replaced, kind != "c" or find_compiler() is not None)


def export(
    model: Model, checkpoint: Checkpoint, file: Path, kind: str, sample: bool | None = None
) -> dict[str, Any]:
    """Writes `file`, and returns the description that is also its metadata."""
    if kind == "onnx":
        for module in ("onnx", "onnxscript", "onnxruntime"):
            require(module, extra="onnx", purpose="Exporting to ONNX")
    if kind == "c":
        for module in ("onnx", "onnxscript", "emx_onnx_cgen"):
            require(module, extra="c", purpose="Exporting to C")
    mode = checkpoint.mode_for(sample)
    policy = ExportedPolicy(model, samples=mode == "sample").eval()
    example = plausible_inputs(policy, 2, np.random.default_rng(0))  # 1 would be taken as fixed
    env = checked(checkpoint.config["env"], EnvSettings, "env")
    description = {
        "inputs": _described(example),
        "outputs": _described(_runner(policy, policy)(example)),
        "env": env.id.rpartition(".py:")[2],
        "policy": model.spaces.policy,
        "step": checkpoint.step,
        "mode": mode,
        "preprocessing": _outside_steps(env),
    }
    with _quiet(), writing(file), replacing(file) as draft:
        if kind == "c":
            description["layout"] = list(flat_layout(model.spaces))
            _write_c(policy, draft, symbol_prefix(file.stem), description)
        else:
            write = _write_onnx if kind == "onnx" else _write_pt2
            program = _for_any_batch(policy, example)
            check_export(policy, write(program, policy, draft, json.dumps(description)))
    return description


def _for_any_batch(policy: ExportedPolicy, example: Mapping[str, Array]) -> Any:
    batch = torch.export.Dim("batch", max=2**31)  # torch 2.7 needs some bound
    return torch.export.export(
        policy,
        tuple(map(torch.from_numpy, example.values())),
        dynamic_shapes=(tuple({0: batch} for _ in example),),
        strict=False,
    )


def _stored_description(file: Path) -> dict[str, Any]:
    """The description in an exported file, or nothing if the file is not one."""
    with suppress(Exception):  # it may be any file at all
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                (name,) = (name for name in archive.namelist() if name.endswith("/rlctl.json"))
                return dict(json.loads(archive.read(name)))
        for line in file.read_bytes().splitlines():
            if line.startswith(DESCRIPTION.encode()):
                return dict(json.loads(line[len(DESCRIPTION) :]))
        import onnx

        metadata = {each.key: each.value for each in onnx.load(file, "protobuf").metadata_props}
        return dict(json.loads(metadata["rlctl"]))
    return {}


def _as_onnx(program: Any, module: ExportedPolicy | FlatPolicy) -> Any:
    converted: Any = torch.onnx.export(
        program,
        input_names=module.input_names,
        output_names=module.output_names,
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    converted.model.ir_version = IR_VERSION
    for node in converted.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return converted


def _write_c(policy: ExportedPolicy, file: Path, name: str, description: Mapping[str, Any]) -> None:
    flat = FlatPolicy(policy).eval()
    graph = _as_onnx(torch.export.export(flat, flat.example(), strict=False), flat).model_proto
    file.write_text(header(graph, flat, name, description), encoding="utf-8")
    if compiler := find_compiler():
        with TemporaryDirectory() as scratch:
            run = compiled(compiler, file, name, flat, Path(scratch))
            check_export(policy, run, takes_floats=True)


def _write_onnx(
    program: Any, policy: ExportedPolicy, file: Path, metadata: str
) -> ExportedFunction:
    import onnxruntime

    converted = _as_onnx(program, policy)
    for value in (*converted.model.graph.inputs, *converted.model.graph.outputs):
        value.shape = value.shape.copy()
        value.shape[0] = "batch"
    converted.model.metadata_props["rlctl"] = metadata
    converted.save(file, external_data=False)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    outputs = policy.output_names
    return lambda inputs: dict(zip(outputs, session.run(outputs, inputs), strict=True))


def _write_pt2(program: Any, policy: ExportedPolicy, file: Path, metadata: str) -> ExportedFunction:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with file.open("wb") as opened:
        torch.export.save(program, opened, extra_files={"rlctl.json": metadata})
    with file.open("rb") as opened:
        return _runner(torch.export.load(opened).module(), policy)


def _runner(module: nn.Module, policy: ExportedPolicy) -> ExportedFunction:
    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = module(*map(torch.from_numpy, inputs.values()))
        arrays = [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        return dict(zip(policy.output_names, arrays, strict=True))

    return run


def _described(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {
        name: {"dtype": array.dtype.name, "shape": ["batch", *array.shape[1:]]}
        for name, array in arrays.items()
    }


def _outside_steps(env: EnvSettings) -> list[str]:
    """What was done to the env in training, innermost first, and must be done around the file."""
    family = family_of(env)
    steps = family.preprocessing()
    for name, arguments in env.wrapper_calls:
        listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        steps.append(f"wrap the env in {name.rpartition(':')[2]}({listed})")
    if env.repeats > 1 and not family.repeats_actions:
        steps.append(f"repeat each action {env.repeats} times")
    if env.frames > 1:
        steps.append(
            f"stack the last {env.frames} observations, oldest first, padded with the first"
        )
    return steps


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the exporters' warnings about their own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _format(output: Path | None, kind: str | None) -> str:
    """The format to write. A name that promises another is refused."""
    if kind not in (None, *FORMATS.values()):
        raise UsageError(f"There is no format {kind}. Choose onnx, pt2 or c.")
    suffix = output.suffix.lower() if output else ""
    named = FORMATS.get(suffix)
    if suffix == ".ckpt" or (named and kind and named != kind):
        raise UsageError(
            f"--output {output} does not suit this format: name a {SUFFIXES[kind or 'onnx']} file."
        )
    if suffix and not (named or kind):
        raise UsageError(
            f"--output {output}: rlctl does not write {suffix} files. Name a .onnx, .pt2 or .h "
            "file, or say with --format which of those this is to be."
        )
    return kind or named or "onnx"
