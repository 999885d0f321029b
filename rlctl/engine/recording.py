"""Runs a function once, lists the primitive torch operations that it made, and undoes them."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rlctl.engine.refusals import CannotReplay, ValueWatcher, cause_in_operation

Rewrites = Mapping[str, Callable[..., Any]]


@dataclass
class Call:
    """One primitive operation, with the very tensors that it read and wrote."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Any]  # new tensors, or None where an output is skipped or is an argument
    changed: list[Tensor]  # arguments written in place

    @cached_property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @cached_property
    def reads(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @cached_property
    def writes(self) -> list[Tensor]:
        return self.changed + tensors_in(self.results)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return self.reads + tensors_in(self.results)


@dataclass
class Recording:
    calls: list[Call]
    temporaries: set[int]  # the memory that the calls made
    outputs: list[Tensor]  # what they wrote in any other memory

    def outside_memory(self) -> set[tuple[int, int]]:
        """The start and end of each block that the calls reach, and did not make."""
        reads = (t for call in self.calls for t in call.reads if t.numel())
        return {_bounds(t) for t in reads if storage_of(t) not in self.temporaries}

    def fingerprint(self) -> list[object]:
        """Data that is equal for two recordings only if one can be replayed for the other."""
        numbers: dict[int, int] = {}

        def describe(value: Any) -> object:
            if isinstance(value, list | tuple):
                return [describe(each) for each in value]
            if not isinstance(value, Tensor):
                return repr(value)  # tells 1 from 1.0, and makes NaN equal to itself
            memory = storage_of(value)
            if memory in self.temporaries:
                memory = -numbers.setdefault(memory, len(numbers) + 1)
            place = (memory, value.storage_offset()) if value.numel() else None
            return place, value.shape, value.stride(), value.dtype

        return [
            (
                call.op,
                repr(call.args[0].tolist()) if call.name == LITERAL else describe(call.args),
                describe([*call.kwargs.items(), *call.results]),
            )
            for call in self.calls
        ]


LITERAL = "lift_fresh_copy"  # the call that stands for `torch.tensor(python_data)`


def tensors_in(tree: Any) -> list[Tensor]:
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, dict):
        return tensors_in(list(tree.values()))
    if isinstance(tree, list | tuple):
        return [tensor for each in tree for tensor in tensors_in(each)]
    return []


def outputs_of(result: Any) -> list[Any]:
    """What an operation returned, as a flat list."""
    if isinstance(result, list | tuple):
        return [output for each in result for output in outputs_of(each)]
    return [result]


def storage_of(tensor: Tensor) -> int:
    """Identifies the memory that a tensor shares with its views."""
    return tensor.untyped_storage().data_ptr()


def view_of(tensor: Tensor) -> tuple[object, ...]:
    """Identifies the numbers that a tensor shows, and their order."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def extent_of(tensor: Tensor) -> tuple[int, int]:
    """The address of its first byte, and that after its last."""
    last = sum(step * (size - 1) for step, size in zip(tensor.stride(), tensor.shape, strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def written_arguments(op: Any, args: Any, kwargs: Any) -> Iterator[Tensor]:
    """The arguments that an operation changes in place."""
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            yield from tensors_in(given)
    # Batch normalisation moves its running statistics, and its schema does not say so.
    name = op.overloadpacket.__name__
    if name in ("native_batch_norm", "cudnn_batch_norm") and args[5]:
        yield from tensors_in(args[3:5])


def record(function: Callable[[], None], rewrites: Rewrites) -> Recording:
    """The calls that `function` makes, autograd's included. Every tensor is left as it was.

    Raises CannotReplay if the calls would not do what the function does.
    """
    recorder = _Recorder(rewrites)
    try:
        with ValueWatcher(recorder.refuse), recorder:
            function()
    finally:
        recorder.undo()
    if recorder.cause:  # the function caught the error, or `undo` found the cause
        raise CannotReplay(recorder.cause)
    outputs = [tensor for tensor, _ in recorder.before.values()]
    recording = Recording(recorder.calls, recorder.temporaries, outputs)
    if _keeps_a_temporary(recording):
        gc.collect()  # only garbage may hold it
        if _keeps_a_temporary(recording):
            raise CannotReplay("it keeps a new tensor, where it could write into an old one")
    if _writes_shared_memory(recording):
        raise CannotReplay("it writes memory that it also reaches through an unrelated tensor")
    return recording


class OperationMode(TorchDispatchMode):
    """A base for modes that see each primitive operation."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True imports torch._dynamo, which doubles the start-up time


class _Found(NamedTuple):
    """A tensor from outside the function, with the memory and gradient that it came with."""

    tensor: Tensor
    data: Tensor
    grad: Tensor | None


class _Recorder(OperationMode):
    def __init__(self, rewrites: Rewrites) -> None:
        super().__init__()
        self.rewrites = rewrites
        self.calls: list[Call] = []
        self.temporaries: set[int] = set()
        self.cause: str | None = None
        self.before: dict[object, tuple[Tensor, Tensor]] = {}  # each output, and its first values
        self.found: dict[int, _Found] = {}
        self.views: dict[int, Tensor] = {}  # of outside memory, but made by the function

    def refuse(self, cause: str) -> NoReturn:
        self.cause = self.cause or cause
        raise CannotReplay(cause)

    def undo(self) -> None:
        with torch.inference_mode():  # in which any tensor may be written
            for tensor, values in reversed(self.before.values()):
                tensor.copy_(values)
        for tensor, data, grad in self.found.values():
            if view_of(tensor) != view_of(data):
                tensor.data = data
                self.cause = self.cause or "it replaces a tensor's memory or shape"
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad
                self.cause = self.cause or "it sets a tensor's .grad, as backward() does"

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if cause := cause_in_operation(op, args, kwargs):
            self.refuse(cause)
        if name == "lift_fresh":
            # Memory that torch cannot resize is NumPy's, which `from_numpy` shares.
            if args[0].untyped_storage().resizable():
                return self._run(torch.ops.aten.lift_fresh_copy.default, args, kwargs)
            self.views[id(args[0])] = args[0]
        for tensor in tensors_in((args, kwargs)):
            self._note(tensor)
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        rewrite = op.decompose if "out" in kwargs else self.rewrites.get(name, op.decompose)
        with self:  # `reshape` and `to` count as views, but copy when they must
            result = rewrite(*args, **kwargs)
        if result is not NotImplemented:
            return result
        return self._view(op, args, kwargs) if is_view else self._run(op, args, kwargs)

    def _note(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
            self.refuse("it uses a sparse tensor or a subclass of Tensor")
        known = id(tensor) in self.found or id(tensor) in self.views
        if not known and storage_of(tensor) not in self.temporaries:
            grad = tensor.grad if tensor.is_leaf else None
            self.found[id(tensor)] = _Found(tensor, tensor.detach(), grad)

    def _view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if storage_of(args[0]) not in self.temporaries:
            self.views.update({id(view): view for view in tensors_in(result)})
        return result

    def _run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Detached aliases keep today's shapes, and replay without touching autograd.
        aliases, keywords = _detached(args), {key: _detached(kwargs[key]) for key in kwargs}
        changed = list(written_arguments(op, aliases, keywords))
        for tensor in changed:
            self._save(tensor)
        result = op(*args, **kwargs)
        if [*map(view_of, written_arguments(op, args, kwargs))] != [*map(view_of, changed)]:
            self.refuse("it resizes a tensor that it passes as out=")

        given = {storage_of(tensor) for tensor in tensors_in((args, kwargs))}
        outputs = outputs_of(result)
        results = [
            each.detach() if isinstance(each, Tensor) and storage_of(each) not in given else None
            for each in outputs
        ]
        made = tensors_in(results)
        self.temporaries.update(map(storage_of, made))
        # Otherwise it gave nothing but empty tensors, or views that it does not declare.
        if changed or made or not tensors_in(outputs):
            self.calls.append(Call(op, aliases, keywords, results, changed))
        return result

    def _save(self, tensor: Tensor) -> None:
        if not tensor.numel() or storage_of(tensor) in self.temporaries:
            return
        for dim, stride in enumerate(tensor.stride()):
            if not stride:  # an expanded tensor can be filled, but not copied into
                tensor = tensor.narrow(dim, 0, 1)
        if view_of(tensor) not in self.before:
            self.before[view_of(tensor)] = tensor, tensor.clone()


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_detached, value))
    return value.detach() if isinstance(value, Tensor) else value


def _bounds(tensor: Tensor) -> tuple[int, int]:
    return storage_of(tensor), storage_of(tensor) + tensor.untyped_storage().nbytes()


def _keeps_a_temporary(recording: Recording) -> bool:
    """Whether anything but the calls holds memory that they made. A replay would not renew it."""
    storages = [tensor.untyped_storage() for call in recording.calls for tensor in call.tensors]
    ours = Counter(
        storage._cdata
        for storage in storages
        if storage.nbytes() and storage.data_ptr() in recording.temporaries
    )
    # The storage's Python object is one more user.
    return any(torch._C._storage_Use_Count(key) > count + 1 for key, count in ours.items())


def _writes_shared_memory(recording: Recording) -> bool:
    """Whether an output overlaps another block, as two `from_numpy` slices of one array can."""
    written = set(map(storage_of, recording.outputs))
    return any(
        start < later < end and (start in written or later in written)
        for (start, end), (later, _) in combinations(sorted(recording.outside_memory()), 2)
    )
