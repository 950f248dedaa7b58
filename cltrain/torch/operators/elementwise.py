"""Arithmetic, comparisons, activations and random numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cltrain.engine import (
    Tensor,
    cos,
    equal,
    exp,
    floor,
    log,
    log1p,
    maximum,
    sin,
    sqrt,
    stop_gradient,
    tanh,
    where,
)
from cltrain.interop.onnx.importer.running import lower
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted
from cltrain.torch.operators.rules import Call, converted, mapped, rule

_IN_RESULTS_TYPE = {
    **{kind.lower(): kind for kind in ("Exp", "Log", "Sqrt", "Erf", "Sin", "Cos", "Tanh", "Neg", "Abs")},
    **{kind.lower(): kind for kind in ("Reciprocal", "Floor", "Ceil", "Round", "Mul", "Pow", "Relu")},
    **{kind.lower(): kind for kind in ("Sigmoid", "HardSwish", "Mish", "Gelu")},
    **{
        f"{way}_{kind.lower()}": kind
        for way in ("logical", "bitwise")
        for kind in ("And", "Or", "Xor", "Not")
    },
    "maximum": "Max",
    "minimum": "Min",
    "remainder": "Mod",
    "silu": "Swish",
    "_prelu_kernel": "PRelu",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "isnan": "IsNaN",
}


@rule(*_IN_RESULTS_TYPE)
def same_as_onnx(call: Call, *operands: Value | float, **attributes: Any) -> Value:
    values: list[Value] = [converted(x, call.dtype) for x in operands]
    if call.name == "pow" and isinstance(operands[1], int | float):  # Small powers become products.
        values[1] = np.asarray(operands[1], call.dtype)
    return lower(_IN_RESULTS_TYPE[call.name], *values, **attributes)


@rule(*_COMPARISONS)
def compare(call: Call, *operands: Value | float) -> Value:
    return lower(
        _COMPARISONS[call.name], *(x if isinstance(x, Permuted) else np.asarray(x) for x in operands)
    )


def _times(x: Tensor, alpha: float) -> Tensor:
    return x if alpha == 1 else x * alpha


def _clamp(x: Tensor, low: Tensor | float | None, high: Tensor | float | None = None) -> Tensor:
    """Unlike hardtanh, it has a gradient at its bounds."""
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    z = _times(x, beta)
    return where(z > threshold, x, _times(maximum(z, 0.0) + log1p(exp(-abs(z))), 1 / beta))


def _expm1(x: Tensor) -> Tensor:
    """Near zero by way of tanh, because subtracting 1 would lose most digits."""
    half = tanh(_clamp(x, -1, 1) * 0.5)
    return where(abs(x) < 1, 2 * half / (1 - half), exp(x) - 1)


def _log_sigmoid(x: Tensor) -> Tensor:
    return -_softplus(-x, threshold=math.inf)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": lambda a, b, alpha=1: a + _times(b, alpha),
    "sub": lambda a, b, alpha=1: a - _times(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _times(a, alpha),
    "ne": lambda a, b: ~equal(a, b),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "rsqrt": lambda x: 1 / sqrt(x),
    "log1p": log1p,
    "expm1": _expm1,
    "tan": lambda x: sin(x) / cos(x),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "trunc": lambda x: where(x < 0, -floor(-x), floor(x)),
    "isinf": lambda x: equal(abs(x), math.inf),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "softplus": _softplus,
    "log_sigmoid_forward": _log_sigmoid,
}


@rule(*_FUNCTIONS)
def from_table(call: Call, *arguments: Any, **keywords: Any) -> Value:
    return mapped(_FUNCTIONS[call.name], *arguments, **keywords)


@rule("div", "floor_divide")
def divide(call: Call, a: Value | float, b: Value | float, rounding_mode: str | None = None) -> Value:
    x, y = converted(a, call.dtype), converted(b, call.dtype)
    mode = "floor" if call.name == "floor_divide" else rounding_mode
    if call.dtype != "float32":
        return mapped(Tensor.__floordiv__, x, y) if mode == "floor" else lower("Div", x, y)
    quotient = lower("Div", x, y)
    return mapped(floor if mode == "floor" else _FUNCTIONS["trunc"], quotient) if mode else quotient


@rule("fmod")
def fmod(call: Call, a: Value, b: Value | float) -> Value:
    return lower("Mod", converted(a, call.dtype), converted(b, call.dtype), fmod=1)


@rule("sign", "sgn")
def sign(call: Call, x: Value) -> Value:
    return lower("Sign", mapped(stop_gradient, x))


@rule("hardtanh")
def hardtanh(call: Call, x: Value, low: float, high: float) -> Value:
    return lower("Clip", x, min=low, max=high)


@rule("hardsigmoid")
def hardsigmoid(call: Call, x: Value) -> Value:
    return lower("HardSigmoid", x, alpha=1 / 6)


@rule("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: float) -> Value:
    return lower("LeakyRelu", x, alpha=slope)


@rule("elu")
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    y = lower("Celu", x, alpha=alpha) if input_scale != 1 else lower("Elu", x, alpha=alpha)
    return mapped(_times, y, scale)


@rule("celu")
def celu(call: Call, x: Value, alpha: float) -> Value:
    return lower("Celu", x, alpha=alpha)


@rule("_assert_async")
def assertion(call: Call, holds: Value, message: str = "") -> list[Value]:
    call.check(equal(as_permuted(holds).tensor, 0), f"a batch that fails its assertion {message!r}")
    return []


def _drawn(call: Call, like: Any = None) -> Permuted:
    """Uniform numbers in the result's shape, laid out as the value that they will meet."""
    if isinstance(like, Permuted) and like.shape == call.shape:
        return like.like(call.uniform(like.tensor.shape))
    return Permuted.plain(call.uniform(call.shape))


@rule("rand", "rand_like", "uniform")
def uniform(call: Call, like: Any, low: float = 0, high: float = 1) -> Value:
    return mapped(lambda u: _times(u, high - low) + low, _drawn(call, like))


@rule("randn", "randn_like", "normal_functional")
def normal(call: Call, like: Any, mean: float = 0, std: float = 1) -> Value:
    def standard(radius: Tensor, turn: Tensor) -> Tensor:
        return sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)

    return mapped(lambda *two: _times(standard(*two), std) + mean, _drawn(call, like), _drawn(call, like))


@rule("randint")
def randint(call: Call, *arguments: Any) -> Value:
    low, high = (0, *arguments[:-1])[-2:]
    return mapped(lambda u: _clamp(floor(u * (high - low)), None, high - low - 1) + low, _drawn(call))


@rule("bernoulli")
def bernoulli(call: Call, x: Value, p: Value | float | None = None) -> Value:
    return mapped(Tensor.__lt__, _drawn(call, x), x if p is None else p)


@rule("native_dropout")
def dropout(call: Call, value: Value, rate: float, train: bool | None) -> list[Value]:
    x = as_permuted(value)
    rate = 0 if train is False else rate
    mask = call.uniform(x.tensor.shape) >= rate
    return [x.like(where(mask, x.tensor * (1 / (1 - rate) if rate < 1 else 0), 0)), x.like(mask)]
