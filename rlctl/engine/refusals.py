"""Spots the torch operations that a recording cannot stand for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

READS_A_VALUE = "it reads a tensor's value in Python, or branches on it"

# These reach a tensor's numbers without any primitive operation, so a recorder would miss them.
WAYS_OUT = frozenset(
    {
        *("tolist", "numpy", "__array__", "__dlpack__", "apply_", "map_", "map2_"),
        *("__repr__", "__format__", "__reduce_ex__", "data_ptr", "storage", "untyped_storage"),
        *("item", "__bool__", "__int__", "__float__", "__complex__", "__index__"),
    }
)
FROM_PYTHON_DATA = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})


class CannotReplay(TypeError):
    """A function must run on eager torch. The message is the cause, as a clause: "it draws..."."""


def cause_in_operation(op: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    """Why this primitive operation cannot be replayed, or None if it can."""
    name, tags = op.overloadpacket.__name__, op.tags
    if torch.Tag.data_dependent_output in tags:
        return READS_A_VALUE
    if torch.Tag.nondeterministic_seeded in tags and not _has_dropout_off(op, args, kwargs):
        return f"it draws random numbers ({name})"
    if name == "index":
        masks = (torch.bool, torch.uint8)
        by_mask = any(index is not None and index.dtype in masks for index in args[1])
        return "it indexes by a mask, so a shape depends on a tensor's values" if by_mask else None
    sized_by_caller = kwargs.get("output_size") is not None
    dynamic = torch.Tag.dynamic_output_shape in tags and not sized_by_caller
    if dynamic or name == "_pack_padded_sequence":
        return f"it calls {name}, whose shape depends on a tensor's values"
    if name in ("set_", "resize_", "resize_as_"):
        return f"it gives a tensor other memory ({name})"
    return None


def _has_dropout_off(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention is marked as random, even where it has no dropout."""
    names = [argument.name for argument in op._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    return "dropout_p" in names and not given.get("dropout_p")


class ValueWatcher(TorchFunctionMode):
    """Calls `refuse` with a cause, before a tensor's numbers leave torch."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self.refuse = refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in WAYS_OUT:
            self.refuse(f"{READS_A_VALUE} ({name.strip('_')})")
        elif name in FROM_PYTHON_DATA and any(map(_lists_a_tensor, (*args, *kwargs.values()))):
            self.refuse(f"{READS_A_VALUE} ({name} of a list of tensors)")
        elif name in ("__getitem__", "__setitem__") and _indexes_by_listed_tensors(args[1]):
            self.refuse(f"{READS_A_VALUE} (a list of tensors as an index)")
        elif name == "tensor_split" and any(isinstance(each, Tensor) for each in args[1:]):
            self.refuse(f"{READS_A_VALUE} ({name})")
        return func(*args, **kwargs)


def _lists_a_tensor(data: Any) -> bool:
    if not isinstance(data, list | tuple):
        return False
    return any(isinstance(each, Tensor) or _lists_a_tensor(each) for each in data)


def _indexes_by_listed_tensors(index: Any) -> bool:
    return any(map(_lists_a_tensor, index if isinstance(index, tuple) else [index]))
