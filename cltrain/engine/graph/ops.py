"""Elementwise functions and data movement."""

from collections.abc import Sequence

from cltrain.engine.graph.dtypes import Shape, promote
from cltrain.engine.graph.tensor import (
    Operand,
    Tensor,
    arithmetic,
    compare,
    constant,
    elementwise,
    unify,
)
from cltrain.errors import ShapeError


def iota(length: int) -> Tensor:
    """0, 1, ... as int32."""
    return Tensor("iota", [], (length,), "int32")


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's position along an axis, in a shape that broadcasts to `shape`."""
    return iota(shape[axis]).reshape(*(n if a == axis % len(shape) else 1 for a, n in enumerate(shape)))


def exp(x: Operand) -> Tensor:
    return elementwise("exp", x, at_least="float32")


def log(x: Operand) -> Tensor:
    return elementwise("log", x, at_least="float32")


def log1p(x: Operand) -> Tensor:
    return elementwise("log1p", x, at_least="float32")


def sqrt(x: Operand) -> Tensor:
    return elementwise("sqrt", x, at_least="float32")


def tanh(x: Operand) -> Tensor:
    return elementwise("tanh", x, at_least="float32")


def erf(x: Operand) -> Tensor:
    return elementwise("erf", x, at_least="float32")


def sin(x: Operand) -> Tensor:
    return elementwise("sin", x, at_least="float32")


def cos(x: Operand) -> Tensor:
    return elementwise("cos", x, at_least="float32")


def floor(x: Operand) -> Tensor:
    return elementwise("floor", x, at_least="float32")


def is_finite(x: Tensor) -> Tensor:
    return Tensor("is_finite", [x.astype("float32")], x.shape, "bool")


def maximum(a: Operand, b: Operand) -> Tensor:
    """NaN if either is. At a tie each side gets half the gradient."""
    return arithmetic("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """NaN if either is. At a tie each side gets half the gradient."""
    return arithmetic("minimum", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return compare("equal", a, b)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    a, b = unify([if_true, if_false], shape=condition.shape)
    return Tensor("where", [condition.astype("bool").broadcast_to(a.shape), a, b], a.shape, a.dtype)


def stop_gradient(x: Tensor) -> Tensor:
    return Tensor("stop_gradient", [x], x.shape, x.dtype)


def roundable(x: Tensor) -> Tensor:
    """Says that mixed precision may keep x in 16 bits, for all of its readers."""
    return Tensor("roundable", [x], x.shape, x.dtype)


def pad(x: Tensor, widths: Sequence[Sequence[int]], value: float = 0) -> Tensor:
    """`widths` holds (before, after) for each axis, or (before, after, between elements)."""
    triples = tuple((w[0], w[1], w[2] if len(w) > 2 else 0) for w in widths)
    if len(triples) != x.ndim or any(n < 0 for triple in triples for n in triple):
        raise ShapeError(f"padding for the shape {x.shape} needs {x.ndim} pairs of sizes from 0 up")
    if not any(map(any, triples)):
        return x
    shape = tuple(b + n + a + (n - 1) * gap for n, (b, a, gap) in zip(x.shape, triples, strict=True))
    return Tensor("pad", [x], shape, x.dtype, widths=triples, value=value)


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    if not tensors:
        raise ShapeError("concat needs at least one tensor")
    first = tensors[0]
    axis = first.axis(axis)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in tensors}) > 1:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise ShapeError(f"the shapes {shapes} must be the same but for axis {axis}")
    if len(tensors) == 1:
        return first
    dtype = promote(*(x.dtype for x in tensors))
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in tensors), *first.shape[axis + 1 :])
    return Tensor("concat", [x.astype(dtype) for x in tensors], shape, dtype, axis=axis)


def _indices(indices: Operand) -> Tensor:
    tensor = constant(indices)
    if promote(tensor.dtype, "uint32") != "uint32":
        raise ShapeError(f"indices must be integers, found {tensor.dtype}")
    return tensor.astype("int32")


def gather(x: Tensor, indices: Operand, axis: int = 0) -> Tensor:
    """NumPy's `take`. Indices outside the axis are clamped, so a kernel never reads out of bounds."""
    rows, axis = _indices(indices), x.axis(axis)
    source = x.permute(axis, *range(axis), *range(axis + 1, x.ndim))
    taken = Tensor("gather", [source, rows], rows.shape + source.shape[1:], x.dtype)
    moved = range(rows.ndim, rows.ndim + axis)
    return taken.permute(*moved, *range(rows.ndim), *range(moved.stop, taken.ndim))


def scatter_add(values: Tensor, indices: Operand, length: int) -> Tensor:
    """`length` rows, each the sum of the rows of `values` whose index (clamped) names it."""
    rows = _indices(indices)
    if values.shape[: rows.ndim] != rows.shape:
        raise ShapeError(f"values of shape {values.shape} do not match indices of shape {rows.shape}")
    values = values.astype(promote(values.dtype, "int32"))
    return Tensor("scatter", [values, rows], (length, *values.shape[rows.ndim :]), values.dtype)
