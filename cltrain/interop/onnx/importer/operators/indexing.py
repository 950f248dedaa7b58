"""Operators that join, cut, pad and pick values."""

import math
from itertools import accumulate

import numpy as np

from cltrain.engine import concat, gather, pad, where
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.operators.shapes import expanded
from cltrain.interop.onnx.importer.rules import Call, operator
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
)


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
