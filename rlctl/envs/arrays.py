"""The few operations that differ between NumPy arrays and torch tensors.

This package never imports torch, so that workers start quickly. A tensor shows that it is loaded.
"""

import sys
from typing import Any

import numpy as np


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def library_of(array: Any) -> Any:
    """The module `torch` for a tensor, and else `numpy`."""
    return sys.modules["torch"] if is_tensor(array) else np


def on_host(value: Any) -> Any:
    """A tensor as a NumPy array, which shares its memory on the CPU. All else stays as it is."""
    if not is_tensor(value):
        return value
    if value.dtype == sys.modules["torch"].bfloat16:  # which NumPy lacks
        value = value.float()
    return value.numpy(force=True)


def on_device(value: Any, device: Any) -> Any:
    """`value` as a tensor on a torch device, or on the host if that is None."""
    if device is None:
        return on_host(value)
    return sys.modules["torch"].as_tensor(value, device=device).detach()


def copy_of(array: Any) -> Any:
    return array.clone() if is_tensor(array) else array.copy()


def indices_of(flags: Any) -> Any:
    """The positions at which a vector is true."""
    return library_of(flags).where(flags)[0]


def seed_device_generator(device: Any, seed: int) -> None:
    """Seeds torch's global generator on a GPU, which simulators there draw from."""
    if str(device).startswith("cuda"):
        with sys.modules["torch"].cuda.device(device):
            sys.modules["torch"].cuda.manual_seed(seed)
