"""Runs a function once, lists the primitive torch operations that it made, and undoes them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Rewrites = Mapping[str, Callable[..., Any]]


@dataclass
class Call:
    """One primitive operation, with the very tensors that it read and wrote."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Any]  # new tensors, or None where the operation skips an output
    changed: list[Tensor]  # arguments written in place

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def reads(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def writes(self) -> list[Tensor]:
        return self.changed + tensors_in(self.results)

    @property
    def tensors(self) -> list[Tensor]:
        return self.reads + tensors_in(self.results)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def memory_of(tensor: Tensor) -> int:
    """Identifies the memory that a tensor shares with its views."""
    return tensor.untyped_storage().data_ptr()


def record(function: Callable[[], None], rewrites: Rewrites) -> list[Call]:
    """The calls that `function` makes, autograd's included. Every tensor is left as it was."""
    recorder = _Recorder(rewrites)
    try:
        with recorder:
            function()
    finally:
        for tensor, before in reversed(recorder.undo):
            tensor.copy_(before)
    return recorder.calls


class _Recorder(TorchDispatchMode):
    def __init__(self, rewrites: Rewrites) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.rewrites = rewrites
        self.calls: list[Call] = []
        self.undo: list[tuple[Tensor, Tensor]] = []
        self.temporaries: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True imports torch._dynamo, which doubles the start-up time

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or torch.Tag.inplace_view in op.tags:
            with self:  # `reshape` and `to` count as views, but copy when they must
                result = op.decompose(*args, **kwargs)
            return op(*args, **kwargs) if result is NotImplemented else result
        if torch.Tag.data_dependent_output in op.tags:
            raise TypeError("A captured function cannot read a tensor's value or branch on it.")
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise TypeError("A captured function cannot draw random numbers: pass noise in.")
        with self:
            result = self.rewrites.get(op.overloadpacket.__name__, op.decompose)(*args, **kwargs)
        return self._run(op, args, kwargs) if result is NotImplemented else result

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        # Detached aliases keep today's shapes, and replay without touching autograd.
        aliases, keywords = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        changed = list(_written_arguments(op, aliases, keywords))
        self.undo += [(t, t.clone()) for t in changed if memory_of(t) not in self.temporaries]
        result = op(*args, **kwargs)
        results = [] if changed else tree_map_only(Tensor, Tensor.detach, tree_leaves(result))
        call = Call(op, aliases, keywords, results, changed)
        if call.name != "_unsafe_view":  # a view that does not declare itself one
            self.temporaries.update(map(memory_of, tensors_in(results)))
            self.calls.append(call)
        return result


def _written_arguments(op: Any, args: Any, kwargs: Any) -> Iterator[Tensor]:
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from tensors_in(args[position] if position < len(args) else kwargs[argument.name])
