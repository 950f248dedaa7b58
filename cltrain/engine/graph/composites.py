"""Named operations made of primitives.

A composite node's inputs are its decomposition and then its arguments. The compiler sees only the
decomposition; a gradient rule or an exporter may use the name and the arguments instead.
"""

import math
from collections.abc import Sequence
from typing import Any

from cltrain.engine.graph.ops import (
    equal,
    erf,
    exp,
    gather,
    iota,
    log,
    maximum,
    positions,
    sqrt,
    stop_gradient,
    where,
)
from cltrain.engine.graph.tensor import Axes, Tensor, reduce
from cltrain.errors import ShapeError

RUN = 128
"""`cross_entropy` takes a row in runs of this length, which stay in cache from their maximum to their sum."""


def composite(name: str, result: Tensor, arguments: Sequence[Tensor], **attrs: Any) -> Tensor:
    return Tensor("composite", [result, *arguments], result.shape, result.dtype, name=name, **attrs)


def relu(x: Tensor) -> Tensor:
    return composite("relu", maximum(x, 0.0), [x])


def sigmoid(x: Tensor) -> Tensor:
    return composite("sigmoid", 1 / (1 + exp(-x)), [x])


def gelu(x: Tensor) -> Tensor:
    """x times the standard normal distribution function at x."""
    below = 0.5 + 0.5 * erf(x * math.sqrt(0.5))
    return composite("gelu", x * below, [x, below])


TANH_GELU = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715
"""With these as a and b, the approximation of GELU by tanh is x * sigmoid(a x + b x^3)."""


def tanh_gelu(x: Tensor) -> Tensor:
    below = 1 / (1 + exp(x * (x * x * -TANH_GELU[1] - TANH_GELU[0])))
    return composite("tanh_gelu", x * below, [x, below])


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """x, kept between two numbers. The gradient is zero at both, as in PyTorch's hardtanh."""
    x = x.astype("float32")
    return composite("clip", where(x <= low, low, where(x >= high, high, x)), [x], low=low, high=high)


def _below_peak(x: Tensor, axis: int) -> Tensor:
    return x - stop_gradient(x.max(axis, keepdims=True))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    weights = exp(_below_peak(x, axis))
    return composite("softmax", weights / weights.sum(axis, keepdims=True), [x], axis=x.axis(axis))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = _below_peak(x, axis)
    result = shifted - log(exp(shifted).sum(axis, keepdims=True))
    return composite("log_softmax", result, [x], axis=x.axis(axis))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """-log softmax(logits)[label] for each row. The rows are whole runs, and memory gives each just once."""
    rows, width = logits.shape
    runs = logits.reshape(rows, -1, RUN)
    peaks = maximum(runs.max(2), -3e38)  # A run may hold only minus infinity.
    totals, peak = exp(runs - peaks[:, :, None]).sum(2), peaks.max(1)
    total = (totals * exp(peaks - peak[:, None])).sum(1)
    right = gather(logits.reshape(-1), iota(rows) * width + labels)
    return composite("cross_entropy", peak - right + log(total), [logits, labels, peak, total])


def argmax(x: Tensor, axis: int = -1, keepdims: bool = False) -> Tensor:
    """The first position of the largest value, as int32; the last position where there is a NaN."""
    last = x.shape[x.axis(axis)] - 1
    from_end = where(equal(x, x.max(axis, keepdims=True)), last - positions(x.shape, axis), 0)
    return last - from_end.max(axis, keepdims)


def one_hot(indices: Tensor, classes: int) -> Tensor:
    """A new last axis of booleans. An index outside the classes gives a row of False."""
    return equal(indices[..., None], iota(classes))


def moments(x: Tensor, axes: Axes, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance. The variance stays accurate beside a large mean."""
    deviation = reduce("deviation", x.astype("float32"), axes, keepdims)
    return x.mean(axes, keepdims), deviation * (deviation.size / x.size)


def standardize(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    """x with the mean 0 and the variance 1 along these axes."""
    mean, variance = map(stop_gradient, moments(x, axes, keepdims=True))
    inverse_std = 1 / sqrt(variance + epsilon)
    return composite("standardize", (x - mean) * inverse_std, [x, inverse_std], axes=x.axes(axes))


def batch_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises each channel (the last axis) by the batch's own statistics.

    Returns the result, the mean and the biased variance. No gradient flows from the last two.
    """
    if not gamma.shape == beta.shape == x.shape[-1:]:
        raise ShapeError(
            f"gamma and beta need the shape {x.shape[-1:]}, found {gamma.shape} and {beta.shape}"
        )
    mean, variance = map(stop_gradient, moments(x, range(x.ndim - 1)))
    inverse_std = 1 / sqrt(variance + epsilon)
    result = (x - mean) * (inverse_std * gamma) + beta
    return composite("batch_norm", result, [x, gamma, beta, mean, inverse_std]), mean, variance
