"""Arithmetic, comparisons, casts, activations and dropout."""

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from cltrain import engine
from cltrain.engine import Tensor, clip, equal, exp, floor, log1p, maximum, minimum, sigmoid, tanh, where
from cltrain.engine.graph.composites import gelu
from cltrain.engine.graph.dtypes import DType, as_array
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.graph import engine_type, host_type
from cltrain.interop.onnx.importer.running import Call, operator
from cltrain.interop.onnx.importer.values import Permuted, Value, align, as_constant, as_permuted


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


def _softplus(x: Tensor) -> Tensor:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


def _elu(x: Tensor, alpha: float, stretch: float = 1) -> Tensor:
    return where(x > 0, x, (exp(where(x > 0, 0.0, x) / stretch) - 1) * alpha)


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    curve = tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    return {"none": gelu(x), "tanh": x * 0.5 * (1 + curve)}[approximate]


def _remainder(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if a.dtype != "float32":
        return abs(a) % abs(b) * _sign(a) if fmod else a % b
    left = where(abs(a) < abs(b), a, a - floor(abs(a / b)) * _sign(a / b) * b)
    return left if fmod else where(_sign(left) * _sign(b) < 0, left + b, left)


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
    "Mod": _remainder,
    "Relu": engine.relu,
    "Sigmoid": sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "HardSwish": lambda x: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "Mish": lambda x: x * tanh(_softplus(x)),
    "Gelu": _gelu,
    "PRelu": lambda x, slope: where(x > 0, x, x * slope),
    "LeakyRelu": lambda x, *, alpha=0.01: where(x > 0, x, x * alpha),
    "ThresholdedRelu": lambda x, *, alpha=1.0: where(x > alpha, x, 0.0),
    "Elu": lambda x, *, alpha=1.0: _elu(x, alpha),
    "Celu": lambda x, *, alpha=1.0: _elu(x, alpha, alpha),
    "Selu": lambda x, *, alpha=1.67326324, gamma=1.05070102: _elu(x, alpha) * gamma,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: clip(x * alpha + beta, 0, 1),
    "Swish": lambda x, *, alpha=1.0: x * sigmoid(x * alpha),
}
"""Their keyword parameters are the operators' attributes."""


def _from_table(call: Call, *values: Value, **attributes: Any) -> Value:
    return pointwise(functools.partial(_FUNCTIONS[call.node.kind], **attributes), *values)


for _kind, _function in _FUNCTIONS.items():
    operator(_kind, also=getattr(_function, "__kwdefaults__", None) or ())(_from_table)


@operator("Pow")
def power(call: Call, x: Value, exponent: Value) -> Value:
    whole = not isinstance(exponent, Permuted) and exponent.size == 1 and exponent.item() in (1, 2, 3)

    def raised(base: Tensor, y: Tensor) -> Tensor:
        if whole:  # Products are exact and quick, and have a gradient for any base.
            return _variadic(python.mul)(*[base] * int(y.attrs["value"]))
        exact = base**y if "float32" in (base.dtype, y.dtype) else _round(base**y)
        return exact.astype(base.dtype)

    return pointwise(raised, x, exponent)


@operator("Identity")
def identity(call: Call, x: Value) -> Value:
    return x


def _converted(x: Value, dtype: DType) -> Value:
    return x.like(x.tensor.astype(dtype)) if isinstance(x, Permuted) else np.asarray(x, host_type(dtype))


@operator("Cast")
def cast(call: Call, x: Value, to: int) -> Value:
    """Integers that are narrower than the engine's drop their high bits."""
    from onnx import helper

    dtype, exact = engine_type(to), np.dtype(helper.tensor_dtype_to_np_dtype(to))
    if exact.kind not in "iu":
        return _converted(x, dtype)
    if not isinstance(x, Permuted):
        return _converted(x.astype(np.int64).astype(exact), dtype)
    if exact.itemsize >= 4 or (x.tensor.dtype == exact.name):
        return _converted(x, dtype)
    lowest, bits = int(np.iinfo(exact).min), 2 ** (8 * exact.itemsize) - 1
    return _converted(x.like((((x.tensor.astype("int32") & bits) - lowest) & bits) + lowest), dtype)


@operator("CastLike")
def cast_like(call: Call, x: Value, like: Value) -> Value:
    dtype = like.tensor.dtype if isinstance(like, Permuted) else as_array(np.zeros(1, like.dtype))[1]
    return _converted(x, dtype)


@operator("Clip")
def clipped(
    call: Call, value: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    x = as_permuted(value)
    if x.tensor.dtype == "float32" and not isinstance(min, Permuted) and not isinstance(max, Permuted):
        low = -np.inf if min is None else np.asarray(min).item()
        high = np.inf if max is None else np.asarray(max).item()
        if low <= high:
            return x.like(clip(x.tensor, low, high))
    for bound, limit in ((min, maximum), (max, minimum)):
        if bound is not None:
            x = pointwise(limit, x, bound if isinstance(bound, Permuted) else np.asarray(bound))
    return x


@operator("Dropout")
def dropout(call: Call, value: Value, ratio: Value | float | None = None, *_: Value) -> list[Value]:
    """It drops while cltrain trains, whichever mode the file was written in."""
    x = as_permuted(value)
    if call.host.uniform is None:
        return [value, x.like(engine.full(x.tensor.shape, True, "bool"))]
    rate = 0.5 if ratio is None else as_constant(ratio, "ratio").item()
    if not 0 <= rate < 1:
        raise ShapeError(f"expected a ratio from 0 to below 1, found {rate:g}")
    mask = call.host.uniform(x.tensor.shape) >= rate
    return [x.like(where(mask, x.tensor * (1 / (1 - rate)), 0)), x.like(mask)]
