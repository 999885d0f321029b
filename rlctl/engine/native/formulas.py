"""What each elementwise torch operation computes, by its name and in its argument order."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

from rlctl.engine.native.ir import FLOATS, Value


def _exp(x: Value) -> Value:
    """2^n exp(rest), with a short series for the rest. The C library's exp is not vectorised."""
    if x.kind == "double":
        return x.intrinsic("exp")
    x = _at_most(_at_least(x, -88.0), 89.0)
    rounder = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits
    shifted = _at_most(x * math.log2(math.e) + rounder, rounder + 127)  # 2^128 is no float32
    n = shifted - rounder
    coarse_ln2 = 710 / 1024  # so few bits that n times it is exact
    rest = x - n * coarse_ln2 - n * (math.log(2) - coarse_ln2)
    power = ((shifted.bits_as("i32") + 127) << 23).bits_as("float")
    return power * _series((1 / math.factorial(k) for k in range(8)), rest)


def _tanh(x: Value) -> Value:
    """x P(x²) / Q(x²), fitted for the least relative error. With rounding, that is under 4e-7."""
    if x.kind == "double":
        return x.intrinsic("tanh")
    x = _at_most(_at_least(x, -8.0), 8.0)  # past this, float32 can hardly tell it from 1
    above = (1, 0.134467945, 3.57431266e-3, 2.1939115e-5, 1.52924482e-8)
    below = (1, 0.467801243, 2.61748023e-2, 3.4157178e-4, 8.54768871e-7)
    return x * _series(above, x * x) / _series(below, x * x)


def _series(coefficients: Iterable[float], x: Value) -> Value:
    """The polynomial with these coefficients, lowest power first."""
    *lower, highest = map(float, coefficients)
    return reduce(lambda total, each: total * x + each, reversed(lower), x.like(highest))


def _sigmoid(x: Value) -> Value:
    return 1 / (_exp(0 - x) + 1)


def _silu_backward(grad: Value, x: Value) -> Value:
    gate = _sigmoid(x)
    return grad * gate * (x * (1 - gate) + 1)


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return scale * x.where(x > 0, alpha * (_exp(x * input_scale) - 1))


def _elu_backward(
    grad: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value, x: Value
) -> Value:
    """`x` is the input or, where that was overwritten, the result."""
    height = (x + alpha * scale).where(is_result, alpha * scale * _exp(x * input_scale))
    return grad * scale.where(x > 0, height * input_scale)


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs") if x.kind in FLOATS else _at_least(x, 0 - x)


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    """Measured from the nearer end, so that a weight of 1 gives `end` however large `start` is."""
    near_start = _abs(weight) < 0.5
    return start.where(near_start, end) + weight.where(near_start, weight - 1) * (end - start)


def _at_least(x: Value, low: Value | float) -> Value:
    return x.like(low).where(x < low, x)  # written so that a NaN in x stays


def _at_most(x: Value, high: Value | float) -> Value:
    return x.like(high).where(x > high, x)


def _maximum(a: Value, b: Value) -> Value:
    return b.where(b.differs(b), _at_least(a, b))


def _minimum(a: Value, b: Value) -> Value:
    return b.where(b.differs(b), _at_most(a, b))


FORMULAS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "add": lambda a, b, alpha: a + alpha * b,
    "sub": lambda a, b, alpha: a - alpha * b,
    "rsub": lambda a, b, alpha: b - alpha * a,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, a, b, value: x + value * a * b,
    "addcdiv": lambda x, a, b, value: x + value * a / b,
    "lerp": _lerp,
    "abs": _abs,
    "sgn": lambda x: (x > 0).cast(x.kind) - (x < 0).cast(x.kind),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "log": lambda x: x.intrinsic("log"),
    "exp": _exp,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "clamp": lambda x, low, high: _minimum(_maximum(x, low), high),
    "where": lambda condition, a, b: a.where(condition, b),
    "masked_fill": lambda x, mask, value: value.where(mask, x),
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "logical_and": lambda a, b: a.cast("i1") & b.cast("i1"),
    "logical_or": lambda a, b: a.cast("i1") | b.cast("i1"),
    "logical_not": lambda x: x.equals(0),
    "tanh": _tanh,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": _silu_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "relu": lambda x: _at_least(x, 0),
    "threshold_backward": lambda grad, x, threshold: grad.like(0).where(x <= threshold, grad),
    "leaky_relu": lambda x, slope: x.where(x > 0, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, _is_result: grad.where(x > 0, grad * slope),
}

# How each reduction combines two values, and the value that it starts from.
REDUCTIONS: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "sum": (Value.__add__, 0),
    "amax": (_maximum, -math.inf),
    "amin": (_minimum, math.inf),
}
