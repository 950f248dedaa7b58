"""Activations, softmax and dropout."""

import math

import numpy as np

from cltrain import engine
from cltrain.engine import Tensor, clip, erf, exp, log1p, maximum, minimum, sigmoid, tanh, where
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.operators.elementwise import pointwise
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import (
    Permuted,
    Value,
    as_constant,
    as_permuted,
    axis_of,
    reshaped,
    tensor_of,
)


def _softplus(x: Tensor) -> Tensor:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


def _elu(x: Tensor, alpha: float, stretch: float = 1) -> Tensor:
    return where(x > 0, x, (exp(where(x > 0, 0.0, x) / stretch) - 1) * alpha)


_PLAIN = {
    "Relu": engine.relu,
    "Sigmoid": sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "HardSwish": lambda x: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "Mish": lambda x: x * tanh(_softplus(x)),
}


@operator(*_PLAIN)
def plain(call: Call, value: Value) -> Value:
    return pointwise(_PLAIN[call.node.kind], value)


@operator("LeakyRelu")
def leaky_relu(call: Call, value: Value, alpha: float = 0.01) -> Value:
    return pointwise(lambda x: where(x > 0, x, x * alpha), value)


@operator("PRelu")
def prelu(call: Call, value: Value, slope: Value) -> Value:
    return pointwise(lambda x, alpha: where(x > 0, x, x * alpha), value, slope)


@operator("ThresholdedRelu")
def thresholded_relu(call: Call, value: Value, alpha: float = 1.0) -> Value:
    return pointwise(lambda x: where(x > alpha, x, 0.0), value)


@operator("Elu")
def elu(call: Call, value: Value, alpha: float = 1.0) -> Value:
    return pointwise(lambda x: _elu(x, alpha), value)


@operator("Celu")
def celu(call: Call, value: Value, alpha: float = 1.0) -> Value:
    return pointwise(lambda x: _elu(x, alpha, alpha), value)


@operator("Selu")
def selu(call: Call, value: Value, alpha: float = 1.67326324, gamma: float = 1.05070102) -> Value:
    return pointwise(lambda x: _elu(x, alpha) * gamma, value)


@operator("HardSigmoid")
def hard_sigmoid(call: Call, value: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return pointwise(lambda x: clip(x * alpha + beta, 0, 1), value)


@operator("Swish")
def swish(call: Call, value: Value, alpha: float = 1.0) -> Value:
    return pointwise(lambda x: x * sigmoid(x * alpha), value)


@operator("Gelu")
def gelu(call: Call, value: Value, approximate: str = "none") -> Value:
    curve = {
        "none": lambda x: erf(x * math.sqrt(0.5)),
        "tanh": lambda x: tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)),
    }[approximate]
    return pointwise(lambda x: x * 0.5 * (1 + curve(x)), value)


@operator("Clip")
def clipped(
    call: Call, value: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    x = as_permuted(value)
    if x.tensor.dtype == "float32" and not isinstance(min, Permuted) and not isinstance(max, Permuted):
        low, high = (
            edge if n is None else np.asarray(n).item() for n, edge in ((min, -np.inf), (max, np.inf))
        )
        if low <= high:
            return x.like(clip(x.tensor, low, high))
    for bound, limit in ((min, maximum), (max, minimum)):
        if bound is not None:
            x = pointwise(limit, x, bound if isinstance(bound, Permuted) else np.asarray(bound))
    return x


@operator("Softmax", "LogSoftmax")
def softmax(call: Call, value: Value, axis: int | None = None) -> Value:
    function = engine.softmax if call.node.kind == "Softmax" else engine.log_softmax
    x = as_permuted(value)
    if call.opset >= 13:
        along = axis_of(x, -1 if axis is None else axis)
        call.combines_axes(x, range(along, along + 1))
        order = (*(each for each in x.order if each != along), along)
        return Permuted(function(tensor_of(x, order)), order)
    # Older opsets take all the axes from `axis` on as one.
    first = axis_of(x, 1 if axis is None else axis)
    call.combines_axes(x, range(first, x.ndim))
    rows = tensor_of(reshaped(x, (*x.shape[:first], math.prod(x.shape[first:]))))
    return reshaped(Permuted.plain(function(rows)), x.shape)


@operator("Dropout")
def dropout(
    call: Call,
    value: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    seed: int = 0,
) -> list[Value]:
    """It drops while cltrain trains, whichever mode the file was written in."""
    x = as_permuted(value)
    if call.host.uniform is None:
        return [value, x.like(engine.full(x.tensor.shape, True, "bool"))]
    rate = 0.5 if ratio is None else as_constant(ratio, "ratio").item()
    if not 0 <= rate < 1:
        raise ShapeError(f"expected a ratio from 0 to below 1, found {rate:g}")
    mask = call.host.uniform(x.tensor.shape) >= rate
    return [x.like(where(mask, x.tensor * (1 / (1 - rate)), 0)), x.like(mask)]
