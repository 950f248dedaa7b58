"""Operators that combine values along axes: reductions, matrix products and normalisations."""

import math
from collections.abc import Callable, Sequence

from cltrain import engine
from cltrain.engine import (
    Tensor,
    argmax,
    batch_norm,
    equal,
    exp,
    is_finite,
    log,
    moments,
    pad,
    sqrt,
    standardize,
    stop_gradient,
    where,
)
from cltrain.engine.graph.spatial import Window, windows
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.operators.elementwise import pointwise
from cltrain.interop.onnx.importer.running import Call, operator
from cltrain.interop.onnx.importer.values import (
    Integers,
    Permuted,
    Value,
    as_permuted,
    axis_of,
    channels_last,
    integers,
    reshaped,
    tensor_of,
)


def _product(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Multiplies pairs repeatedly, because the engine has no product reduction."""
    for axis in axes:
        before = (slice(None),) * axis
        while x.shape[axis] > 1:
            x = pad(x, [(0, n % 2 * (a == axis)) for a, n in enumerate(x.shape)], 1)
            x = x[(*before, slice(0, None, 2))] * x[(*before, slice(1, None, 2))]
    return x


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = stop_gradient(x.max(axes, True))
    peak = where(is_finite(peak), peak, 0.0)
    return log(exp(x - peak).sum(axes, True)) + peak


def _length(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Its gradient at zero is 0, as in PyTorch, where the root's own would give NaN."""
    squares = (x * x).sum(axes, True)
    is_zero = equal(squares, 0)
    return where(is_zero, 0.0, sqrt(where(is_zero, 1.0, squares))).astype(x.dtype)


_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True).astype(x.dtype),
    "ReduceMax": lambda x, axes: x.max(axes, True),
    "ReduceMin": lambda x, axes: x.min(axes, True),
    "ReduceProd": _product,
    "ReduceL1": lambda x, axes: abs(x).sum(axes, True),
    "ReduceL2": _length,
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes, True),
    "ReduceLogSum": lambda x, axes: log(x.sum(axes, True)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _without(x: Permuted, axes: Sequence[int]) -> Permuted:
    kept = [axis for axis in x.order if axis not in axes]
    return Permuted(x.tensor.reshape(*(x.shape[axis] for axis in kept)), tuple(map(sorted(kept).index, kept)))


@operator(*_REDUCTIONS)
def reduce(
    call: Call, value: Value, axes: Integers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    x = as_permuted(value)
    over = sorted({axis_of(x, axis) for axis in integers(() if axes is None else axes, "axes")})
    over = over if over or noop_with_empty_axes else list(range(x.ndim))
    y = x.like(_REDUCTIONS[call.node.kind](x.tensor, [x.tensor_axis(axis) for axis in over]))
    return y if keepdims else _without(y, over)


@operator("ArgMax", "ArgMin")
def arg_extreme(
    call: Call, value: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    x = as_permuted(value)
    held, scores = x.tensor_axis(axis), x.tensor if call.node.kind == "ArgMax" else -x.tensor
    if select_last_index:
        backwards = scores[(*[slice(None)] * held, slice(None, None, -1))]
        y = x.like(scores.shape[held] - 1 - argmax(backwards, held, keepdims=True))
    else:
        y = x.like(argmax(scores, held, keepdims=True))
    return y if keepdims else _without(y, [axis_of(x, axis)])


@operator("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    left, right = tensor_of(a), tensor_of(b)
    if left.dtype != "float32":
        raise ShapeError("products of integers are not supported")
    return Permuted.plain((left @ right[:, None])[..., 0] if right.ndim == 1 else left @ right)


@operator("Gemm")
def gemm(
    call: Call,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left = tensor_of(a).mT if transA and a.ndim > 1 else tensor_of(a)
    y = left @ tensor_of(b, (1, 0) if transB else (0, 1))
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + (tensor_of(c) if beta == 1 else tensor_of(c) * beta)
    return Permuted.plain(y)


def _by_channel(x: Value, *vectors: Value) -> list[Tensor]:
    """x with its channels last, and the vectors, which have a value for each."""
    if x.ndim < 2 or any(vector.shape != x.shape[1:2] for vector in vectors):
        raise ShapeError("expected a scale, a bias and any statistics with one value for each channel")
    return [tensor_of(x, channels_last(x.ndim)), *map(tensor_of, vectors)]


@operator("BatchNormalization")
def batch_normalization(
    call: Call, value: Value, *vectors: Value, epsilon: float = 1e-5, momentum: float = 0.9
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
    call: Call, value: Value, scale: Value, bias: Value, num_groups: int, epsilon: float = 1e-5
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
    call: Call, value: Value, scale: Value, bias: Value | None = None, axis: int = -1, epsilon: float = 1e-5
) -> list[Value]:
    x = as_permuted(value)
    axes = _from_axis(x, axis)
    y = standardize(x.tensor, axes, epsilon) * tensor_of(scale, x.order)
    mean, variance = moments(x.tensor, axes, keepdims=True)
    results = y if bias is None else y + tensor_of(bias, x.order), mean, 1 / sqrt(variance + epsilon)
    return [x.like(each) for each in results]


@operator("RMSNormalization")
def rms_normalization(call: Call, value: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5) -> Value:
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


@operator("LRN")
def local_response(
    call: Call, value: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    (x,) = _by_channel(value)
    neighbours = Window((1, size), padding=((0, 0), ((size - 1) // 2, size // 2)))
    squares = windows((x * x).reshape(x.shape[0], -1, x.shape[-1], 1), neighbours).sum(3).reshape(*x.shape)
    return Permuted(x * (squares * (alpha / size) + bias) ** -beta, channels_last(x.ndim))
