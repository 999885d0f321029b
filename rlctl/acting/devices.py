"""Picks the device, the engine, the threads and the precision, by fixed rules."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

import torch

from rlctl.console import notify
from rlctl.engine import Check, Engine
from rlctl.engine.native import jit
from rlctl.engine.native.threads import openmp
from rlctl.errors import UsageError
from rlctl.nets.model import Model

# Past these sizes the arithmetic outweighs torch's overhead, and more threads pay.
MANY_PIXELS = 4096
MANY_WEIGHTS = 200_000
MANY_ROWS = 1024
# A gradient step's work is about its rows times the model's weights.
WORK_FOR_THREADS = 2**24
WORK_FOR_GPU = 2**27


def most_demanding(models: Sequence[tuple[Model, int]]) -> tuple[Model, int]:
    """Of models with their `rows`, the one to choose for: it reads images, or is the largest."""
    return max(models, key=lambda pair: (bool(pair[0].inputs.images), _count_weights(pair[0])))


def choose_engine(
    model: Model,
    device: str,
    engine: str,
    notify: Callable[[str], None] = notify,
    *,
    rows: int = 0,
) -> Engine:
    """Returns the engine for a model that learns from `rows` transitions in each gradient step.

    It is checked against eager torch throughout for `engine=check`, and else for users' code.
    """
    check: Check = "always" if engine == "check" else "start" if model.has_own_modules else "off"
    if device == "auto":
        is_heavy = model.inputs.images or rows * _count_weights(model) >= WORK_FOR_GPU
        device = "cuda" if is_heavy and torch.cuda.is_available() else "cpu"
    if device == "cpu":
        native = engine != "eager" and _suits_native(model)
        if native and not jit.is_allowed():
            notify(jit.DENIED)
            native = False
        return Engine("native" if native else "eager", check=check, notify=notify)
    cuda = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not cuda:
        raise UsageError(f"device={device} is not supported. Use auto, cpu, cuda or cuda:N.")
    index, present = int(cuda[1] or 0), torch.cuda.device_count()
    if index >= present:
        raise UsageError(f"device={device}, but torch finds {present} GPUs. Use device=cpu.")
    torch.cuda.set_device(index)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # float32 must mean the same as on a CPU
    gpu = torch.device("cuda", index)
    return Engine("eager" if engine == "eager" else "cuda-graph", gpu, check, notify)


def choose_threads(
    model: Model, engine: Engine, threads: int | Literal["auto"], cores: int, rows: int = 0
) -> int:
    """Returns all cores for a large model or many `rows` in a gradient step, and otherwise 1."""
    if threads != "auto":
        return threads
    weights = _count_weights(model)
    large_model = _has_large_images(model) or weights > MANY_WEIGHTS
    large_step = rows >= MANY_ROWS or rows * weights >= WORK_FOR_THREADS
    return cores if (large_model or large_step) and engine.device.type == "cpu" else 1


def acts_on_one_thread(model: Model, slots: int) -> bool:
    """Whether choosing actions for single envs is too little work to share out.

    Unless `OMP_WAIT_POLICY` was set in time, idle threads spin, and keep the cores from workers.
    """
    return not _has_large_images(model) and slots * _count_weights(model) < WORK_FOR_THREADS


def wants_bfloat16(model: Model, engine: Engine, precision: str) -> bool:
    if precision != "auto" or not model.inputs.images:
        return precision == "bfloat16" and bool(model.inputs.images)
    if engine.device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return engine.kind == "eager" and bool(torch.cpu._is_avx512_bf16_supported())


def _count_weights(model: Model) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _has_large_images(model: Model) -> bool:
    return sum(image.shape[1] * image.shape[2] for image in model.inputs.images) >= MANY_PIXELS


def _suits_native(model: Model) -> bool:
    """Whether the native engine suits it, which has kernels for all but resnet and own ones.

    Large images also need AVX2 or AVX-512, and threads. Where the processor computes in bfloat16,
    they are left to torch, which can use that.
    """
    if any(image.encoder not in ("atari", "simple_cnn", "board") for image in model.inputs.images):
        return False
    if not _has_large_images(model):
        return True
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_vectors and not torch.cpu._is_avx512_bf16_supported() and openmp() is not None
