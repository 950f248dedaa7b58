"""Operators that combine values along axes: reductions, matrix products and losses."""

import math
from collections.abc import Sequence
from typing import Any

from cltrain.engine import (
    Tensor,
    argmax,
    concat,
    equal,
    full,
    gather,
    log,
    log1p,
    maximum,
    moments,
    one_hot,
    pad,
    stop_gradient,
    where,
)
from cltrain.engine.graph.ops import positions
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import lower
from cltrain.interop.onnx.importer.values import (
    Permuted,
    Value,
    as_permuted,
    channels_last,
    reshaped,
    tensor_of,
)
from cltrain.torch.operators.rules import Call, axes_of, converted, mapped, rule

Dims = int | Sequence[int] | None
_MOST_TAKEN = 32
_KINDS = {
    **{name: f"Reduce{name.title()}" for name in ("sum", "mean", "prod")},
    **dict.fromkeys(("amax", "any"), "ReduceMax"),
    **dict.fromkeys(("amin", "all"), "ReduceMin"),
    "logsumexp": "ReduceLogSumExp",
}


def _reduced(call: Call, kind: str, x: Value, dims: Dims) -> Value:
    return reshaped(lower(kind, x, axes=axes_of(x, dims)), call.shape)


@rule(*_KINDS)
def reduce(call: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return _reduced(call, _KINDS[call.name], converted(x, call.dtype), dims)


@rule("argmax", "argmin")
def arg_extreme(call: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
    rows = reshaped(x, (math.prod(x.shape),)) if dim is None else x
    return reshaped(lower("ArgMax" if "max" in call.name else "ArgMin", rows, axis=dim or 0), call.shape)


def first_extreme(value: Value, axis: int, kind: str = "ArgMax") -> tuple[Value, Value]:
    """The value and its position. The first of equal values gets the whole gradient."""
    x = as_permuted(value)
    first, held = lower(kind, x, axis=axis), x.tensor_axis(axis)
    chosen = equal(tensor_of(first, x.order), positions(x.tensor.shape, held))
    return x.like(where(chosen, x.tensor, 0).sum(held, keepdims=True)), first


@rule("max", "min")
def extreme(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value | list[Value]:
    if dim is None:
        return _reduced(call, f"Reduce{call.name.title()}", x, None)
    return [reshaped(each, call.shape) for each in first_extreme(x, dim, f"Arg{call.name.title()}")]


def _root(x: Tensor, degree: float) -> Tensor:
    """Its gradient at zero is 0, as in PyTorch."""
    is_zero = equal(x, 0)
    return where(is_zero, 0.0, where(is_zero, 1.0, x) ** (1 / degree))


@rule("linalg_vector_norm")
def norm(call: Call, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    if order in (1, 2):
        return _reduced(call, f"ReduceL{order:g}", x, dims)
    if math.isinf(order):
        return _reduced(call, "ReduceMax" if order > 0 else "ReduceMin", mapped(abs, x), dims)
    if order == 0:
        return _reduced(call, "ReduceSum", mapped(lambda t: ~equal(t, 0), x), dims)
    return mapped(_root, _reduced(call, "ReduceSum", mapped(lambda t: abs(t) ** order, x), dims), order)


@rule("var", "std", "var_mean", "std_mean")
def spread(
    call: Call, value: Value, dims: Dims, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    x = as_permuted(value)
    mean, variance = moments(x.tensor, [x.tensor_axis(axis) for axis in axes_of(x, dims)], keepdims=True)
    count = x.tensor.size // mean.size
    freedom = count - (1 if correction is None else correction)
    variance = variance * (count / freedom if freedom > 0 else math.nan)
    results = _root(variance, 2) if call.name.startswith("std") else variance, mean
    return [reshaped(x.like(each), call.shape) for each in results]


@rule("_cdist_forward")
def distances(call: Call, a: Value, b: Value, order: float, mode: int | None) -> Value:
    differences = Permuted.plain(tensor_of(a)[..., None, :] - tensor_of(b)[..., None, :, :])
    return norm(call, differences, order, -1, False)


@rule("cumsum", "cumprod")
def cumulative(call: Call, value: Value, dim: int) -> Value:
    """Joins shifted copies, with a shift that doubles."""
    x, is_sum = converted(value, call.dtype), call.name == "cumsum"
    axis, total = x.tensor_axis(dim), x.tensor
    for shift in (2**n for n in range((x.shape[dim] - 1).bit_length())):
        widths = [(shift * (each == axis), 0) for each in range(x.ndim)]
        earlier = pad(total[(*[slice(None)] * axis, slice(-shift))], widths, int(not is_sum))
        total = total + earlier if is_sum else total * earlier
    return x.like(total)


@rule("topk")
def top(call: Call, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    """Takes one value after the other, so it serves only a few."""
    if k > _MOST_TAKEN:
        raise ShapeError(f"k may be at most {_MOST_TAKEN}")
    held = as_permuted(x)
    axis, values, places = held.tensor_axis(dim), [], []
    scores, is_left = stop_gradient(held.tensor if largest else -held.tensor), full((), True, "bool")
    lowest = scores.min(axis, keepdims=True)
    for _ in range(k):
        best = where(is_left, scores, lowest).max(axis, keepdims=True)
        places.append(argmax(is_left & equal(scores, best), axis, keepdims=True))
        chosen = equal(places[-1], positions(scores.shape, axis))
        values.append(where(chosen, held.tensor, 0).sum(axis, keepdims=True))
        is_left = is_left & ~chosen
    return [held.like(concat(each, axis)) for each in (values, places)]


@rule("_softmax", "_log_softmax")
def softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return lower("Softmax" if call.name == "_softmax" else "LogSoftmax", x, axis=dim)


@rule("_safe_softmax")
def safe_softmax(call: Call, x: Value, dim: int, dtype: Any) -> Value:
    """Where all scores are minus infinity, it gives zeros."""
    sees = mapped(lambda peak: peak > -math.inf, lower("ReduceMax", x, axes=[dim]))
    return mapped(where, sees, lower("Softmax", mapped(where, sees, x, 0.0), axis=dim), 0.0)


@rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return lower("MatMul", a, b)


@rule("addmm")
def addmm(call: Call, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    return lower("Gemm", a, b, bias, alpha=alpha, beta=beta)


def _loss(losses: Tensor, reduction: int, count: Tensor | int) -> Tensor:
    """ATen numbers the reductions: none, mean, sum."""
    return (losses, losses.sum() / count, losses.sum())[reduction]


@rule("nll_loss_forward", "nll_loss2d_forward")
def negative_log_likelihood(
    call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> Value:
    scores, labels = tensor_of(x, channels_last(x.ndim) if x.ndim > 2 else None), tensor_of(target)
    labels, classes = labels.reshape(*scores.shape[:-1]), scores.shape[-1]
    counts = ~equal(labels, ignore_index)
    call.check(counts & ((labels < 0) | (labels >= classes)), f"a target outside 0 to {classes - 1}")
    losses = where(one_hot(where(counts, labels, -1), classes), -scores, 0).sum(-1)
    if weight is None:
        return Permuted.plain(_loss(losses, reduction, counts.sum()))
    weights = where(counts, gather(tensor_of(weight), labels), 0)
    return Permuted.plain(_loss(losses * weights, reduction, weights.sum()))


@rule("binary_cross_entropy")
def binary_cross_entropy(call: Call, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    """PyTorch limits the logarithms and the gradient separately, so that a saturated sigmoid gives no NaN."""

    def each(p: Tensor, truth: Tensor, factor: Tensor | None) -> Tensor:
        call.check((p < 0) | (p > 1), "a probability outside 0 to 1")
        fixed = stop_gradient(p)
        value = (truth - 1) * maximum(log1p(-fixed), -100) - truth * maximum(log(fixed), -100)
        slope = stop_gradient((p - truth) / maximum(p * (1 - p), 1e-12))
        return (value + (p - fixed) * slope) * (1 if factor is None else factor)

    losses = tensor_of(mapped(each, x, target, weight))
    return Permuted.plain(_loss(losses, reduction, losses.size))
