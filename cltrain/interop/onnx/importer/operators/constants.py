"""Values that are known before any data is: constants, and the shapes of other values."""

import math
from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import Value, integers, known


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
    first, end, step = (known(each, "bounds").reshape(()) for each in (start, limit, delta))
    count = max(math.ceil((end.item() - first.item()) / step.item()), 0)
    call.budget.spend(count)
    return first + np.arange(count, dtype=first.dtype) * step


@operator("Shape")
def shape_of(call: Call, x: Value, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(call: Call, x: Value) -> Value:
    return np.array(math.prod(x.shape), np.int64)
