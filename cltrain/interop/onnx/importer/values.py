"""The values that flow between operators: constant arrays, and tensors in any layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import Tensor, constant
from cltrain.errors import ShapeError
from cltrain.interop.onnx import Order, in_order


@dataclass(frozen=True)
class Permuted:
    """An ONNX value, stored as a tensor whose axes may be in another order.

    A Transpose only relabels them, so channels-last data flows from one convolution to the next.
    """

    tensor: Tensor
    order: Order
    """For each axis of the tensor, the axis of the ONNX value that it is."""

    @classmethod
    def plain(cls, tensor: Tensor) -> Permuted:
        return cls(tensor, in_order(tensor.ndim))

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[self.order.index(axis)] for axis in range(self.ndim))

    def tensor_axis(self, axis: int) -> int:
        """The axis of the tensor that holds this axis of the ONNX value."""
        return self.order.index(axis_of(self, axis))

    def like(self, tensor: Tensor) -> Permuted:
        """Another tensor with the same order of axes."""
        return Permuted(tensor, self.order)


Value = Permuted | Array
Integers = Value | Sequence[int]
"""An input in newer opsets, and an attribute in older ones."""


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def kernel_order(rank: int) -> Order:
    return (*range(2, rank), 1, 0)


def axis_of(value: Value, axis: int) -> int:
    if not -value.ndim <= axis < value.ndim:
        raise ShapeError(f"the shape {value.shape} has no axis {axis}")
    return axis % value.ndim


def as_permuted(value: Value) -> Permuted:
    return value if isinstance(value, Permuted) else Permuted.plain(constant(value))


def tensor_of(value: Value, order: Order | None = None) -> Tensor:
    """The tensor with its axes in this order, by default ONNX's. Missing leading axes get length 1."""
    order = in_order(value.ndim) if order is None else order
    if len(order) < value.ndim:
        raise ShapeError(f"expected at most {len(order)} axes, found the shape {value.shape}")
    added = len(order) - value.ndim
    if not isinstance(value, Permuted):
        return constant(value.reshape((1,) * added + value.shape).transpose(order))
    held = (*range(added), *(axis + added for axis in value.order))
    tensor, moves = value.tensor.reshape(*(1,) * added, *value.tensor.shape), list(map(held.index, order))
    moved = [axis for axis in moves if tensor.shape[axis] > 1]
    if moved == sorted(moved):  # So that a final softmax is still seen behind axes of length 1.
        return tensor.reshape(*(tensor.shape[axis] for axis in moves))
    return tensor.permute(*moves)


def align(*values: Value) -> tuple[Order, list[Tensor]]:
    """Puts the operands in the axis order of the largest one, so that only small ones are moved."""
    rank = max(value.ndim for value in values)
    leaders = [value for value in values if isinstance(value, Permuted) and value.ndim == rank]

    def claim(value: Permuted) -> tuple[int, bool]:
        return sum(n > 1 for n in value.shape[1:]), value.order != in_order(rank)

    order = max(leaders, key=claim).order if leaders else in_order(rank)
    return order, [tensor_of(value, order) for value in values]


def as_constant(value: Value | Sequence[float] | float, what: str) -> Array:
    if isinstance(value, Permuted):
        raise ShapeError(f"its {what} must not depend on the input's values")
    return np.asarray(value)


def integers(value: Integers, what: str) -> list[int]:
    array = as_constant(value, what)
    if array.size > 2**16:
        raise ShapeError(f"expected a few numbers as its {what}, found {array.size:,}")
    return [int(each) for each in array.reshape(-1)]


def _groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of old and new axes that hold the same values."""
    groups, i, j = [], 0, 0
    while i < len(old) and j < len(new):
        ends = [i + 1, j + 1]
        if (old[i] == 1) != (new[j] == 1):
            ends[old[i] == 1] -= 1
        while (have := math.prod(old[i : ends[0]])) != (need := math.prod(new[j : ends[1]])):
            ends[have > need] += 1
        groups.append((range(i, ends[0]), range(j, ends[1])))
        i, j = ends
    return [*groups, (range(i, len(old)), range(j, len(new)))]


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    """Axes that are only split or merged among themselves stay where they are held."""
    if min(shape, default=0) < 0 or math.prod(shape) != math.prod(value.shape):
        raise ShapeError(f"cannot reshape {value.shape} to {tuple(shape)}")
    if not isinstance(value, Permuted):
        return value.reshape(shape)
    groups, places = _groups(value.shape, tuple(shape)), [-1]
    for old, _ in groups:  # A new axis of length 1 follows its neighbour.
        places.append(min(map(value.order.index, old), default=places[-1]))
    groups = [groups[i] for i in np.argsort(places[1:], kind="stable")]
    before, after = (tuple(axis for group in groups for axis in group[side]) for side in (0, 1))
    return Permuted(tensor_of(value, before).reshape(*(shape[axis] for axis in after)), after)


def transposed(value: Value, perm: Sequence[int]) -> Value:
    if sorted(perm) != list(range(value.ndim)):
        raise ShapeError(f"{tuple(perm)} does not name each axis of {value.shape} once")
    if not isinstance(value, Permuted):
        return value.transpose(perm)
    return Permuted(value.tensor, tuple(map(list(perm).index, value.order)))
