"""Tells whether a replay gives what eager torch gives, apart from rounding.

No fixed tolerance can tell: Adam's first step, a near-tie in an argmax or a ratio at its clip turns
the last bit into a large difference. So where the two differ, eager torch runs again with a little
noise in its arithmetic. A difference counts as rounding if that noise moves the number as far.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlctl.engine.recording import OperationMode, tensors_in, written_arguments

# Without more ado, a number may be off by these shares of itself, and of its tensor's largest move.
SHARE_OF_VALUE, SHARE_OF_MOVE = 4e-6, 2e-5
NOISE = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# Noise tips a near-tie in every other trial, so this many miss it once in a billion times.
TRIALS = 30
MARGIN = 4  # times the largest move that noise has made
NEVER_ROUND = frozenset(
    {
        *("copy", "clone", "fill", "zero", "cat", "stack", "where", "masked_fill"),
        *("index", "index_select", "index_copy", "index_put", "gather", "constant_pad_nd"),
        *("slice_backward", "select_backward", "_unsafe_view", "unsafe_split"),
        *("amax", "amin", "max", "min", "floor", "ceil", "round", "trunc", "sign", "sgn"),
    }
)


def run_both(
    replay: Callable[[], None], function: Callable[[], None], outputs: list[Tensor]
) -> str | None:
    """Runs both from the same state, and describes a difference that rounding cannot explain.

    `outputs` then hold the replay's result if they agree, and the function's if not.
    """
    before = _read(outputs)

    def result_of(run: Callable[[], None]) -> list[Tensor]:
        _write(outputs, before)
        run()
        return _read(outputs)

    expected, actual = result_of(function), result_of(replay)
    gaps = [_Gap(*each) for each in zip(actual, expected, before, strict=True)]
    noise = _Noise()

    def noisy() -> None:
        with noise:
            function()

    for _ in range(TRIALS):
        if not any(gap.remains for gap in gaps):
            break
        try:
            results = result_of(noisy)
        except (RuntimeError, IndexError):  # noise took a number out of an operation's domain
            continue
        for gap, result in zip(gaps, results, strict=True):
            gap.excuse(result)
    unexplained = next((gap for gap in gaps if gap.remains), None)
    _write(outputs, expected if unexplained else actual)
    return unexplained.describe() if unexplained else None


def _read(outputs: list[Tensor]) -> list[Tensor]:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # the GPU may still be writing pinned memory
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in outputs]


def _write(outputs: list[Tensor], values: list[Tensor]) -> None:
    for tensor, value in zip(outputs, values, strict=True):
        tensor.copy_(value)


class _Gap:
    """The numbers of one output whose difference is not explained yet."""

    def __init__(self, actual: Tensor, expected: Tensor, before: Tensor) -> None:
        self.shape = tuple(actual.shape)
        actual, expected, before = actual.flatten(), expected.flatten(), before.flatten()
        self.places = (actual != expected).nonzero()[:, 0]
        self.actual, self.expected = actual[self.places], expected[self.places]
        if self.remains and _rounds(expected):
            moves = torch.minimum((expected - before).abs(), expected.abs()).nan_to_num(0, 0, 0)
            own = self.expected.abs().nan_to_num(0, 0, 0)
            allowed = SHARE_OF_VALUE * own + SHARE_OF_MOVE * moves.max() + 1e-36
            self._keep(_distance(self.actual, self.expected) > allowed)

    @property
    def remains(self) -> bool:
        return len(self.places) > 0

    def excuse(self, noisy: Tensor) -> None:
        """Drops the numbers that noise has moved about as far as the replay did."""
        moved = _distance(noisy.flatten()[self.places], self.expected)
        self._keep(_distance(self.actual, self.expected) > MARGIN * moved)

    def describe(self) -> str:
        return (
            f"it wrote {self.actual[0].item()} where eager torch wrote "
            f"{self.expected[0].item()}, in a tensor of shape {self.shape}"
        )

    def _keep(self, which: Tensor) -> None:
        self.places, self.actual, self.expected = (
            each[which] for each in (self.places, self.actual, self.expected)
        )


def _rounds(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """1 between unequal integers, and infinite between a NaN and a number."""
    if not _rounds(a):
        return (a != b).float()
    same = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


class _Noise(OperationMode):
    """Shakes the inputs and results of each operation that rounds, by a generator of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.removesuffix("_")
        is_exact = op.is_view or torch.Tag.inplace_view in op.tags or name in NEVER_ROUND
        is_factory = name.startswith("new_") or name.endswith("_like") or not tensors_in(args)
        if is_exact or is_factory or name == "_to_copy":
            return op(*args, **kwargs)
        written = set(map(id, written_arguments(op, args, kwargs)))
        # Shaken inputs show how much is lost where large terms cancel within one operation.
        shaken = [
            self._shake(each.clone())
            if isinstance(each, Tensor) and id(each) not in written
            else each
            for each in args
        ]
        result = op(*shaken, **kwargs)
        for tensor in tensors_in(result):
            self._shake(tensor)
        return result

    def _shake(self, tensor: Tensor) -> Tensor:
        if tensor.dtype not in NOISE:
            return tensor
        noise = torch.randn(tensor.shape, generator=self.generator, dtype=tensor.dtype)
        return tensor.mul_(1 + NOISE[tensor.dtype] * noise.to(tensor.device))
