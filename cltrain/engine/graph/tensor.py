"""The node of a graph, with the primitives that its operators and methods build."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import FLOATS, ITEM_BYTES, Array, DType, Shape, as_array, promote
from cltrain.errors import ShapeError

Axes = int | Sequence[int] | None

_origin: ContextVar[str] = ContextVar("origin", default="")


@contextmanager
def origin(label: str) -> Iterator[None]:
    """Labels the tensors made inside, so that a profile can name the layer behind a kernel."""
    token = _origin.set(label)
    try:
        yield
    finally:
        _origin.reset(token)


class Tensor:
    """An immutable, not yet computed array. `==` is identity: compare values with `equal`."""

    __slots__ = ("attrs", "dtype", "inputs", "op", "origin", "shape", "size")
    __array_ufunc__ = None  # Makes `array + tensor` call our reflected operators.

    def __init__(self, op: str, inputs: Sequence[Tensor], shape: Shape, dtype: DType, /, **attrs: Any):
        if any(n < 1 for n in shape):
            raise ShapeError(f"{op} would give the empty shape {shape}")
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = tuple(int(n) for n in shape)
        self.dtype = dtype
        self.attrs = attrs
        self.size = math.prod(self.shape)
        self.origin = _origin.get()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.dtype}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value while the graph is built; use where()")

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else Tensor("cast", [self], self.shape, dtype)

    def reshape(self, *shape: int) -> Tensor:
        known = math.prod(n for n in shape if n != -1)
        full = tuple(self.size // max(known, 1) if n == -1 else n for n in shape)
        if shape.count(-1) > 1 or math.prod(full) != self.size:
            raise ShapeError(f"cannot reshape {self.shape} to {shape}")
        return self if full == self.shape else Tensor("reshape", [self], full, self.dtype)

    def permute(self, *order: int) -> Tensor:
        order = tuple(self.axis(axis) for axis in order)
        if sorted(order) != list(range(self.ndim)):
            raise ShapeError(f"{order} does not name each axis of {self.shape} once")
        if order == tuple(range(self.ndim)):
            return self
        return Tensor("permute", [self], tuple(self.shape[a] for a in order), self.dtype, order=order)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return self.permute(*range(self.ndim - 2), -1, -2)

    def broadcast_to(self, shape: Shape) -> Tensor:
        if common_shape(self.shape, shape) != tuple(shape):
            raise ShapeError(f"cannot broadcast {self.shape} to {shape}")
        source = self.reshape(*(1,) * (len(shape) - self.ndim), *self.shape)
        return source if source.shape == tuple(shape) else Tensor("broadcast", [source], shape, self.dtype)

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing: integers, slices, None and `...`."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if not all(p is None or p is ... or isinstance(p, int | slice) for p in parts):
            raise ShapeError("index with integers and slices; for a tensor of indices, use gather()")
        indexed = sum(isinstance(part, int | slice) for part in parts)
        if indexed > self.ndim:
            raise ShapeError(f"{indexed} indices are too many for the shape {self.shape}")
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * (self.ndim - indexed)
        ranges: list[range] = []
        shape: list[int] = []
        for part in parts:
            if part is None:
                shape.append(1)
                continue
            length = self.shape[len(ranges)]
            if isinstance(part, slice):
                ranges.append(range(length)[part])
                shape.append(len(ranges[-1]))
            elif -length <= part < length:
                ranges.append(range(part % length, part % length + 1))
            else:
                raise ShapeError(f"index {part} is outside an axis of length {length}")
        if ranges == [range(n) for n in self.shape]:
            return self.reshape(*shape)
        starts, steps = tuple(r.start for r in ranges), tuple(r.step for r in ranges)
        cut = Tensor("slice", [self], tuple(map(len, ranges)), self.dtype, starts=starts, steps=steps)
        return cut.reshape(*shape)

    def axis(self, axis: int) -> int:
        """The axis counted from the front."""
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"the shape {self.shape} has no axis {axis}")
        return axis % self.ndim

    def axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.ndim))
        return tuple(sorted({self.axis(a) for a in ([axes] if isinstance(axes, int) else axes)}))

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return reduce("sum", self.astype(promote(self.dtype, "int32")), axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        total = self.astype("float32").sum(axes, keepdims)
        return total * (total.size / self.size)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """The largest value, or NaN if there is one. Ties share the gradient evenly."""
        return reduce("max", self.astype(promote(self.dtype, "int32")), axes, keepdims).astype(self.dtype)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        if self.dtype in FLOATS:
            return -(-self).max(axes, keepdims)
        return ~(~self).max(axes, keepdims)

    def __neg__(self) -> Tensor:
        return arithmetic("neg", self)

    def __abs__(self) -> Tensor:
        return arithmetic("abs", self)

    def __add__(self, other: Operand) -> Tensor:
        return arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise("div", self, other, at_least="float32")

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("div", other, self, at_least="float32")

    def __floordiv__(self, other: Operand) -> Tensor:
        return integer("floordiv", self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return integer("mod", self, other)

    def __pow__(self, other: Operand) -> Tensor:
        if isinstance(other, int | float) and other == 2:
            return self * self
        return elementwise("pow", self, other, at_least="float32")

    def __rpow__(self, other: Operand) -> Tensor:
        return elementwise("pow", other, self, at_least="float32")

    def __lt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return compare("less", self, other)

    def __le__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return compare("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return compare("less_equal", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return integer("and", self, other, at_least="bool")

    def __or__(self, other: Operand) -> Tensor:
        return integer("or", self, other, at_least="bool")

    def __xor__(self, other: Operand) -> Tensor:
        return integer("xor", self, other, at_least="bool")

    def __invert__(self) -> Tensor:
        return integer("not", self, at_least="bool")

    def __rshift__(self, other: Operand) -> Tensor:
        return integer("shift_right", self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        """(..., M, K) @ (..., K, N); the leading axes broadcast."""
        if self.ndim < 1 or other.ndim < 2 or self.shape[-1] != other.shape[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {self.shape} and {other.shape}")
        a, b = self.astype("float32"), other.astype("float32")
        if b.ndim == 2 and a.ndim != 2:
            return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
        if a.ndim == 1:
            return (a[None] @ b)[..., 0, :]
        batch = common_shape(a.shape[:-2], b.shape[:-2])
        a, b = a.broadcast_to(batch + a.shape[-2:]), b.broadcast_to(batch + b.shape[-2:])
        return Tensor("matmul", [a, b], (*batch, a.shape[-2], b.shape[-1]), "float32")

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Tensor | float | Array


def placeholder(name: str, shape: Shape, dtype: DType = "float32") -> Tensor:
    """The array of this name in the state that the graph runs on."""
    return Tensor("input", [], shape, dtype, name=name)


def full(shape: Shape, value: float, dtype: DType = "float32") -> Tensor:
    value = float(value) if dtype in FLOATS else bool(value) if dtype == "bool" else int(value)
    return Tensor("full", [], shape, dtype, value=value)


def constant(value: Any) -> Tensor:
    """A number or array that is part of the graph."""
    if isinstance(value, Tensor):
        return value
    array, dtype = as_array(value)
    if array.size == 1:
        return full(array.shape, np.asarray(value).item(), dtype)
    return Tensor("constant", [], array.shape, dtype, value=array.copy())


def common_shape(*shapes: Shape) -> Shape:
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def unify(operands: Sequence[Operand], at_least: DType = "bool", shape: Shape = ()) -> list[Tensor]:
    """The operands at one shape and type. A Python integer takes the type of the tensors beside it."""
    values = [x if isinstance(x, int | float) else constant(x) for x in operands]
    tensors = [x for x in values if isinstance(x, Tensor)]
    dtype = promote(at_least, *(x.dtype for x in tensors))
    for number in values:
        if isinstance(number, int | float) and not isinstance(number, bool):
            dtype = promote(dtype, "int32" if isinstance(number, int) else "float32")
    shape = common_shape(shape, *(x.shape for x in tensors))
    return [
        x.astype(dtype).broadcast_to(shape) if isinstance(x, Tensor) else full(shape, x, dtype)
        for x in values
    ]


def elementwise(op: str, *operands: Operand, at_least: DType = "bool") -> Tensor:
    inputs = unify(operands, at_least)
    return Tensor(op, inputs, inputs[0].shape, inputs[0].dtype)


def arithmetic(op: str, *operands: Operand) -> Tensor:
    return elementwise(op, *operands, at_least="int32")


def integer(op: str, *operands: Operand, at_least: DType = "int32") -> Tensor:
    result = elementwise(op, *operands, at_least=at_least)
    if result.dtype in FLOATS:
        raise ShapeError(f"{op} takes integers, found {result.dtype}")
    return result


def compare(op: str, a: Operand, b: Operand) -> Tensor:
    inputs = unify([a, b], "int32")
    return Tensor(op, inputs, inputs[0].shape, "bool")


def reduce(op: str, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    """The primitive keeps the reduced axes, at length 1."""
    over = x.axes(axes)
    kept = tuple(1 if axis in over else n for axis, n in enumerate(x.shape))
    result = Tensor(op, [x], kept, x.dtype, axes=over)
    return result if keepdims else result.reshape(*(n for a, n in enumerate(x.shape) if a not in over))
