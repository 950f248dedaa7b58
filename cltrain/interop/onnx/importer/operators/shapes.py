"""Operators that create constants, read shapes, and rearrange or repeat values."""

import math
from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import common_shape
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import (
    Integers,
    Permuted,
    Value,
    align,
    as_constant,
    axis_of,
    integers,
    reshaped,
    transposed,
)


@operator("Constant")
def constant(
    call: Call,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    (given,) = (x for x in (value, value_float, value_floats, value_int, value_ints) if x is not None)
    if value is not None:
        return value
    return np.array(given, np.int64 if value_float is None and value_floats is None else np.float32)


@operator("ConstantOfShape")
def constant_of_shape(call: Call, shape: Value, value: Array | None = None) -> Value:
    sizes = integers(shape, "shape")
    call.budget.spend(abs(math.prod(sizes)))
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), sizes)


@operator("Range")
def number_range(call: Call, start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Value:
    first, end, step = (as_constant(each, "bounds").reshape(()) for each in (start, limit, delta))
    count = max(math.ceil((end.item() - first.item()) / step.item()), 0)
    call.budget.spend(count)
    return first + np.arange(count, dtype=first.dtype) * step


@operator("Shape")
def shape_of(call: Call, x: Value, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(call: Call, x: Value) -> Value:
    return np.array(math.prod(x.shape), np.int64)


@operator("Reshape")
def reshape(call: Call, x: Value, shape: Value, allowzero: int = 0) -> Value:
    if call.dynamic_batch and (rebatched := call.dynamic_batch.output_shape(call.node, x)):
        return reshaped(x, rebatched)
    sizes = [x.shape[a] if n == 0 and not allowzero else n for a, n in enumerate(integers(shape, "shape"))]
    if sizes.count(-1) == 1 and math.prod(x.shape) % math.prod(sizes) == 0:
        sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
    return reshaped(x, sizes)


@operator("Flatten")
def flatten(call: Call, x: Value, axis: int = 1) -> Value:
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(call: Call, x: Value, axes: Integers | None = None) -> Value:
    if call.dynamic_batch and (rebatched := call.dynamic_batch.output_shape(call.node, x)):
        return reshaped(x, rebatched)
    if axes is None:
        return reshaped(x, [n for n in x.shape if n != 1])
    dropped = {axis_of(x, axis) for axis in integers(axes, "axes")}
    return reshaped(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(call: Call, x: Value, axes: Integers) -> Value:
    added, sizes = integers(axes, "axes"), list(x.shape)
    places = range(x.ndim + len(added))
    for axis in sorted(places[axis] for axis in added):
        sizes.insert(axis, 1)
    return reshaped(x, sizes)


@operator("Transpose")
def transpose(call: Call, x: Value, perm: Sequence[int] | None = None) -> Value:
    return transposed(x, range(x.ndim)[::-1] if perm is None else perm)


def expanded(call: Call, x: Value, sizes: Sequence[int]) -> Value:
    shape = common_shape(x.shape, tuple(sizes))
    if not isinstance(x, Permuted):
        call.budget.spend(math.prod(shape))
        return np.broadcast_to(x, shape)
    order, (tensor, _) = align(x, np.zeros((1,) * len(shape)))
    return Permuted(tensor.broadcast_to(tuple(shape[axis] for axis in order)), order)


@operator("Expand")
def expand(call: Call, x: Value, shape: Value) -> Value:
    return expanded(call, x, integers(shape, "shape"))


@operator("Tile")
def tile(call: Call, x: Value, repeats: Value) -> Value:
    pairs = list(zip(integers(repeats, "repeats"), x.shape, strict=True))
    spread = reshaped(x, [n for _, size in pairs for n in (1, size)])
    return reshaped(expanded(call, spread, [n for pair in pairs for n in pair]), [a * b for a, b in pairs])


@operator("DepthToSpace")
def depth_to_space(call: Call, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), n = x.shape, blocksize
    parts, perm = {
        "DCR": ((n, n, channels // n**2), (0, 3, 4, 1, 5, 2)),
        "CRD": ((channels // n**2, n, n), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = transposed(reshaped(x, (batch, *parts, height, width)), perm)
    return reshaped(blocks, (batch, channels // n**2, height * n, width * n))


@operator("SpaceToDepth")
def space_to_depth(call: Call, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), n = x.shape, blocksize
    perm = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    blocks = transposed(reshaped(x, (batch, channels, height // n, n, width // n, n)), perm)
    return reshaped(blocks, (batch, channels * n * n, height // n, width // n))
