"""Reductions along axes, and matrix products."""

from collections.abc import Callable, Sequence

from cltrain.engine import Tensor, argmax, exp, is_finite, log, pad, sqrt, stop_gradient, where
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import (
    Integers,
    Permuted,
    Value,
    as_permuted,
    axis_of,
    integers,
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


_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True).astype(x.dtype),
    "ReduceMax": lambda x, axes: x.max(axes, True),
    "ReduceMin": lambda x, axes: x.min(axes, True),
    "ReduceProd": _product,
    "ReduceL1": lambda x, axes: abs(x).sum(axes, True),
    "ReduceL2": lambda x, axes: sqrt((x * x).sum(axes, True)),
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
