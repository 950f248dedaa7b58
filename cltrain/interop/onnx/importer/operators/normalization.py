"""Normalisation."""

from cltrain.engine import Tensor, batch_norm, equal, moments, sqrt, standardize, where
from cltrain.engine.graph.spatial import Window, windows
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.operators.elementwise import pointwise
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import (
    Permuted,
    Value,
    as_permuted,
    axis_of,
    channels_last,
    tensor_of,
)


def _by_channel(x: Value, *vectors: Value) -> list[Tensor]:
    """x with its channels last, and the vectors, which have a value for each."""
    if x.ndim < 2 or any(vector.shape != x.shape[1:2] for vector in vectors):
        raise ShapeError("expected a scale, a bias and any statistics with one value for each channel")
    return [tensor_of(x, channels_last(x.ndim)), *map(tensor_of, vectors)]


@operator("BatchNormalization")
def batch_normalization(
    call: Call,
    value: Value,
    *vectors: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    """As the layer `batch_norm`: cltrain decides whether it trains, whichever mode the file is in."""
    x, gamma, beta, moving_mean, moving_variance = _by_channel(value, *vectors)
    names = [call.weight_names.get(name, "") for name in call.node.inputs[3:]]
    if call.host.update is None or not all(names):
        y = (x - moving_mean) * (gamma / sqrt(moving_variance + epsilon)) + beta
    else:
        y, mean, variance = batch_norm(x, gamma, beta, epsilon)
        count, rate = x.size // x.shape[-1], 1 - momentum
        call.host.update(names[0], moving_mean * momentum + mean * rate)
        call.host.update(names[1], moving_variance * momentum + variance * (rate * count / max(count - 1, 1)))
    return Permuted(y, channels_last(x.ndim))


@operator("InstanceNormalization")
def instance_normalization(
    call: Call, value: Value, scale: Value, bias: Value, epsilon: float = 1e-5
) -> Value:
    x, gamma, beta = _by_channel(value, scale, bias)
    return Permuted(standardize(x, range(1, x.ndim - 1), epsilon) * gamma + beta, channels_last(x.ndim))


@operator("GroupNormalization")
def group_normalization(
    call: Call,
    value: Value,
    scale: Value,
    bias: Value,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21, the scale and the bias have one value for each group."""
    (x,) = _by_channel(value)
    grouped = standardize(x.reshape(x.shape[0], -1, num_groups, x.shape[-1] // num_groups), (1, 3), epsilon)
    gamma, beta = (tensor_of(each).reshape(num_groups, -1) for each in (scale, bias))
    return Permuted((grouped * gamma + beta).reshape(*x.shape), channels_last(x.ndim))


def _from_axis(x: Permuted, axis: int) -> list[int]:
    return [x.tensor_axis(each) for each in range(axis_of(x, axis), x.ndim)]


@operator("LayerNormalization")
def layer_normalization(
    call: Call,
    value: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    x = as_permuted(value)
    axes = _from_axis(x, axis)
    y = standardize(x.tensor, axes, epsilon) * tensor_of(scale, x.order)
    mean, variance = moments(x.tensor, axes, keepdims=True)
    results = y if bias is None else y + tensor_of(bias, x.order), mean, 1 / sqrt(variance + epsilon)
    return [x.like(each) for each in results]


@operator("RMSNormalization")
def rms_normalization(
    call: Call, value: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    x = as_permuted(value)
    power = (x.tensor * x.tensor).mean(_from_axis(x, axis), keepdims=True)
    return x.like(x.tensor / sqrt(power + epsilon) * tensor_of(scale, x.order))


@operator("LpNormalization")
def lp_normalization(call: Call, value: Value, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ShapeError(f"expected a p of 1 or 2, found {p}")

    def unit(x: Tensor) -> Tensor:
        total = (abs(x) if p == 1 else x * x).sum(as_permuted(value).tensor_axis(axis), keepdims=True)
        total = where(equal(total, 0), 1.0, total)
        return x / (total if p == 1 else sqrt(total))

    return pointwise(unit, value)


@operator("LRN")
def local_response(
    call: Call, value: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    (x,) = _by_channel(value)
    neighbours = Window((1, size), padding=((0, 0), ((size - 1) // 2, size // 2)))
    squares = windows((x * x).reshape(x.shape[0], -1, x.shape[-1], 1), neighbours).sum(3).reshape(*x.shape)
    return Permuted(x * (squares * (alpha / size) + bias) ** -beta, channels_last(x.ndim))
