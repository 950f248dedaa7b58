"""Arithmetic, comparisons and casts."""

import functools
import operator as python
from collections.abc import Callable

import numpy as np

from cltrain import engine
from cltrain.engine import Tensor, equal, floor, maximum, minimum, where
from cltrain.engine.graph.dtypes import DType, as_array
from cltrain.interop.onnx.importer.graph import engine_type, host_type
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import Permuted, Value, align


def pointwise(function: Callable[..., Tensor], *values: Value) -> Permuted:
    order, tensors = align(*values)
    return Permuted(function(*tensors), order)


def _sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, where(x < 0, -1, x))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if a.dtype == "float32" else abs(a) // abs(b) * _sign(a) * _sign(b)


def _round(x: Tensor) -> Tensor:
    """Halves go to the even neighbour."""
    below = floor(x)
    is_odd = floor(below * 0.5) * 2 < below
    return where((x - below > 0.5) | (equal(x - below, 0.5) & is_odd), below + 1, below)


def _variadic(join: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *tensors: functools.reduce(join, tensors)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{kind: getattr(engine, kind.lower()) for kind in ("Exp", "Log", "Sqrt", "Erf", "Sin", "Cos", "Tanh")},
    **{kind: getattr(python, kind.lower()) for kind in ("Add", "Sub", "Mul", "Neg", "Abs")},
    **dict.fromkeys(("And", "BitwiseAnd"), python.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), python.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), python.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), python.invert),
    "Div": _divide,
    "Reciprocal": lambda x: 1 / x,
    "Floor": floor,
    "Ceil": lambda x: -floor(-x),
    "Round": _round,
    "Sign": _sign,
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Sum": _variadic(python.add),
    "Mean": lambda *tensors: _variadic(python.add)(*tensors) * (1 / len(tensors)),
    "Equal": equal,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "IsNaN": lambda x: ~equal(x, x),
    "Where": where,
}


@operator(*_FUNCTIONS)
def function(call: Call, *values: Value) -> Value:
    return pointwise(_FUNCTIONS[call.node.kind], *values)


@operator("Pow")
def power(call: Call, x: Value, exponent: Value) -> Value:
    whole = not isinstance(exponent, Permuted) and exponent.size == 1 and exponent.item() in (1, 2, 3)

    def raised(base: Tensor, y: Tensor) -> Tensor:
        if whole:  # Products are exact and quick, and have a gradient for any base.
            return _variadic(python.mul)(*[base] * int(y.attrs["value"]))
        return base**y if base.dtype == "float32" else _whole_power(base, y)

    return pointwise(raised, x, exponent)


def _whole_power(base: Tensor, y: Tensor) -> Tensor:
    return (base**y if y.dtype == "float32" else _round(base**y)).astype(base.dtype)


@operator("Mod")
def remainder(call: Call, x: Value, divisor: Value, fmod: int = 0) -> Value:
    def rest(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype != "float32":
            return abs(a) % abs(b) * _sign(a) if fmod else a % b
        left = where(abs(a) < abs(b), a, a - floor(abs(a / b)) * _sign(a / b) * b)
        return left if fmod else where(_sign(left) * _sign(b) < 0, left + b, left)

    return pointwise(rest, x, divisor)


@operator("Identity")
def identity(call: Call, x: Value) -> Value:
    return x


def _converted(x: Value, dtype: DType) -> Value:
    if not isinstance(x, Permuted):
        return np.asarray(x, host_type(dtype))
    return x.like(x.tensor.astype(dtype))


@operator("Cast")
def cast(call: Call, x: Value, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two concern only 8-bit floats, which are refused."""
    return _converted(x, engine_type(to))


@operator("CastLike")
def cast_like(call: Call, x: Value, like: Value, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(
        x, like.tensor.dtype if isinstance(like, Permuted) else as_array(np.zeros(1, like.dtype))[1]
    )
