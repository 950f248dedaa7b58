"""Operators that create constants, read shapes, and rearrange, join, cut, pad or pick values."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from cltrain.engine import concat, gather, pad, where
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import common_shape
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import Call, operator
from cltrain.interop.onnx.importer.values import (
    Integers,
    Permuted,
    Value,
    align,
    as_constant,
    as_permuted,
    axis_of,
    integers,
    reshaped,
    tensor_of,
    transposed,
)


@operator("Constant", also=("value", "value_float", "value_floats", "value_int", "value_ints"))
def constant(call: Call, **attributes: Any) -> Value:
    [(name, value)] = attributes.items()
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


@operator("ConstantOfShape")
def constant_of_shape(call: Call, shape: Value, value: Array | None = None) -> Value:
    sizes = integers(shape, "shape")
    call.budget.spend(abs(math.prod(sizes)))
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), sizes)


@operator("Range")
def number_range(call: Call, start: Value, limit: Value, delta: Value) -> Value:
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


def _cut(x: Value, parts: dict[int, slice]) -> Value:
    key = [parts.get(axis, slice(None)) for axis in range(x.ndim)]
    if not isinstance(x, Permuted):
        return x[tuple(key)]
    shape = [len(range(n)[part]) for n, part in zip(x.shape, key, strict=True)]
    if not all(shape):  # The engine has no empty tensors, and Concat passes over these.
        return np.zeros(shape, x.tensor.dtype)
    return x.like(x.tensor[tuple(key[axis] for axis in x.order)])


@operator("Concat")
def concatenate(call: Call, *values: Value, axis: int) -> Value:
    parts = [value for value in values if all(value.shape)] or [values[0]]
    axis = axis_of(parts[0], axis)
    if len({part.ndim for part in parts}) > 1:
        raise ShapeError("its inputs must have the same number of axes")
    if not any(isinstance(part, Permuted) for part in parts):
        call.budget.spend(sum(math.prod(part.shape) for part in parts))
        return np.concatenate([as_constant(part, "inputs") for part in parts], axis)
    call.combines_axes(values[0], range(axis, axis + 1))
    if call.dynamic_batch and axis:  # A token, say, that was expanded to the file's batch of 1.
        batch = max(part.shape[0] for part in parts)
        parts = [expanded(call, as_permuted(part), (batch, *part.shape[1:])) for part in parts]
    order, tensors = align(*parts)
    return Permuted(concat(tensors, order.index(axis)), order)


@operator("Split")
def split(
    call: Call, x: Value, split: Integers | None = None, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    axis, count = axis_of(x, axis), len(call.node.outputs)
    call.combines_axes(x, range(axis, axis + 1))
    length, most = x.shape[axis], -(-x.shape[axis] // count)
    sizes = (
        [most] * (count - 1) + [length - most * (count - 1)] if split is None else integers(split, "split")
    )
    if sum(sizes) != length or min(sizes) < 0 or {len(sizes), num_outputs or count} != {count}:
        raise ShapeError(f"cannot split {length} values into {count} parts of {sizes}")
    return [_cut(x, {axis: slice(end - n, end)}) for n, end in zip(sizes, accumulate(sizes), strict=True)]


@operator("Slice")
def sliced(
    call: Call,
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Value:
    firsts = integers(starts, "starts")
    along = range(len(firsts)) if axes is None else integers(axes, "axes")
    strides = [1] * len(firsts) if steps is None else integers(steps, "steps")
    parts = {}
    for axis, start, end, step in zip(along, firsts, integers(ends, "ends"), strides, strict=True):
        parts[axis_of(x, axis)] = slice(max(start, -x.shape[axis]), end, step)
    if call.dynamic_batch:  # Some exporters spell out the whole of the batch.
        for axis in call.dynamic_batch.axes(call.node.inputs[0], x):
            written = range(call.dynamic_batch.shapes[call.node.inputs[0]][axis])
            if written[parts.get(axis, slice(0))] == written:
                del parts[axis]
    for axis in parts:
        call.combines_axes(x, range(axis, axis + 1))
    return _cut(x, parts)


@operator("Gather")
def pick(call: Call, x: Value, indices: Value, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    length, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if isinstance(indices, Permuted):
        ids = call.host.indices(tensor_of(indices), length)
        return Permuted.plain(gather(tensor_of(x), where(ids < 0, ids + length, ids), axis))
    if indices.dtype.kind not in "iu" or ((indices < -length) | (indices >= length)).any():
        raise ShapeError(f"expected indices from {-length} to {length - 1}")
    if not isinstance(x, Permuted):
        call.budget.spend(math.prod(shape))
        return np.asarray(np.take(x, indices, axis))
    rows = indices.reshape(-1) % length
    if (np.diff(rows) == 1).all():  # A view, which fuses.
        return reshaped(_cut(x, {axis: slice(int(rows[0]), int(rows[-1]) + 1)}), shape)
    return reshaped(x.like(gather(x.tensor, rows, x.tensor_axis(axis))), shape)


@operator("Pad")
def padded(
    call: Call,
    data: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Integers | None = None,
    mode: str = "constant",
) -> Value:
    along = range(data.ndim) if axes is None else [axis_of(data, a) for a in integers(axes, "axes")]
    amounts = integers(pads, "pads")
    sides = dict(zip(along, zip(amounts[: len(along)], amounts[len(along) :], strict=True), strict=True))
    x, crops = as_permuted(data), {a: slice(max(-lo, 0), min(hi, 0) or None) for a, (lo, hi) in sides.items()}
    widths = [tuple(max(n, 0) for n in sides.get(axis, (0, 0))) for axis in x.order]
    if mode == "constant":
        fill = as_constant(0 if value is None else value, "constant value")
        return _cut(x.like(pad(x.tensor, widths, fill.item() if fill.size else 0)), crops)
    if mode not in ("edge", "reflect", "wrap"):
        raise ShapeError(f"the mode '{mode}' is not supported")
    tensor = as_permuted(_cut(x, crops)).tensor
    for axis, (before, after) in enumerate(widths):
        if before or after:
            call.budget.spend(before + tensor.shape[axis] + after)
            rows = np.pad(np.arange(tensor.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            tensor = gather(tensor, rows, axis)
    return x.like(tensor)
