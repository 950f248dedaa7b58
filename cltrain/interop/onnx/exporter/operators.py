"""The ONNX operators for each primitive, and for the composites that ONNX has a name for."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from cltrain.engine.graph.primitives import ELEMENTWISE
from cltrain.engine.graph.spatial import Window
from cltrain.engine.graph.tensor import Tensor
from cltrain.interop.onnx import Order, in_order
from cltrain.interop.onnx.exporter.writer import Value, Writer

Rule = Callable[[Writer, Tensor], Value]

_CHANNELS_FIRST = (0, 3, 1, 2)
_FILTERS_FIRST = (3, 2, 0, 1)
_SAME_MEANING = {
    **{op: op.title() for op in ("neg", "abs", "exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "floor")},
    **{op: op.title() for op in ("add", "sub", "mul", "div", "pow", "mod", "less", "equal", "where")},
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
}


def _result(node: Tensor, name: str, order: Order | None = None) -> Value:
    return Value(name, order or in_order(node.ndim), node.shape)


def _floor_divide(w: Writer, a: str, b: str) -> str:
    # ONNX's Div rounds towards zero, but its Mod follows the divisor's sign, as ours does.
    return w.op("Div", w.op("Sub", a, w.op("Mod", a, b)), b)


def _apply(w: Writer, node: Tensor, operands: list[str]) -> str:
    first = operands[0]
    match node.op:
        case "cast":
            return w.cast(first, node.dtype)
        case "log1p":
            return w.op("Log", w.op("Add", first, w.constant(1, "f4")))
        case "is_finite":
            return w.op("Less", w.op("Abs", first), w.constant(np.inf, "f4"))
        case "floordiv":
            return _floor_divide(w, *operands)
        case "and" | "or" | "xor" | "not":
            return w.op(("" if node.dtype == "bool" else "Bitwise") + node.op.title(), *operands)
        case "shift_right":  # BitShift takes no signed integers.
            divisor = w.cast(w.op("Pow", w.constant(2, "f8"), w.cast(operands[1], "f8")), "i8")
            return w.cast(_floor_divide(w, w.cast(first, "i8"), divisor), node.dtype)
        case "where" if node.dtype == "bool":  # Runtimes lack this one.
            return w.cast(w.op("Where", first, *(w.cast(each, "i4") for each in operands[1:])), "bool")
    return w.op(_SAME_MEANING[node.op], *operands)


def _elementwise(w: Writer, node: Tensor) -> Value:
    values = [w.values[x] for x in node.inputs]
    order = next(value.order for value in values if isinstance(value.source, str))
    shape = np.broadcast_shapes(*(value.shape for value in values))
    last = values[-1]
    if node.op == "sub" and node.dtype == "float32" and not isinstance(last.source, str):
        # Runtimes fold Add and Mul, and so batch norm, into the convolution before; they leave Sub.
        negated = -last.source.transpose([last.order.index(axis) for axis in order])
        return Value(w.op("Add", w.narrow(node.inputs[0], order), w.constant(negated)), order, shape)
    return Value(_apply(w, node, [w.narrow(x, order) for x in node.inputs]), order, shape)


def _iota(w: Writer, node: Tensor) -> Value:
    length = w.cast(w.op("Squeeze", w.lengths(node)), "i4")
    return _result(node, w.op("Range", w.constant(0, "i4"), length, w.constant(1, "i4")))


def _permute(w: Writer, node: Tensor) -> Value:
    value, order = w.values[node.inputs[0]], node.attrs["order"]
    return Value(value.source, tuple(map(order.index, value.order)), tuple(value.shape[a] for a in order))


def _reshape(w: Writer, node: Tensor) -> Value:
    free = w.batch_axes[node]
    static = [-1 if axis in free else n for axis, n in enumerate(node.shape)]
    shape = w.lengths(node) if len(free) > 1 else w.integers(static)
    return _result(node, w.op("Reshape", w.whole(node.inputs[0]), shape))


def _cut(w: Writer, name: str, runs: dict[int, tuple[int, int, int]]) -> str:
    """`runs` holds (start, count, step) by axis."""
    starts, counts, steps = np.array(list(runs.values())).T
    ends = starts + counts * steps
    ends = np.where(ends < 0, np.iinfo(np.int32).min, ends)  # -1 would count from the end.
    return w.op("Slice", name, *map(w.integers, (starts, ends, list(runs), steps)))


def _slice(w: Writer, node: Tensor) -> Value:
    (x,) = node.inputs
    runs = enumerate(zip(node.attrs["starts"], node.shape, node.attrs["steps"], strict=True))
    return _result(node, _cut(w, w.whole(x), {a: run for a, run in runs if run != (0, x.shape[a], 1)}))


def _pad(w: Writer, node: Tensor) -> Value:
    (x,), fill = node.inputs, w.constant(node.attrs["value"], node.dtype)
    name = w.whole(x)
    before, after, gaps = zip(*node.attrs["widths"], strict=True)
    for axis in np.flatnonzero(gaps):
        one_more = w.op("Pad", name, w.integers([0, 1]), fill, w.integers([axis]))
        picks = np.full((x.shape[axis] - 1) * (gaps[axis] + 1) + 1, x.shape[axis])
        picks[:: gaps[axis] + 1] = range(x.shape[axis])
        name = w.op("Gather", one_more, w.integers(picks), axis=int(axis))
    return _result(node, w.op("Pad", name, w.integers(before + after), fill))


def _concat(w: Writer, node: Tensor) -> Value:
    order = w.values[node.inputs[0]].order
    parts = [w.whole(x, order) for x in node.inputs]
    return _result(node, w.op("Concat", *parts, axis=order.index(node.attrs["axis"])), order)


def _windows(w: Writer, node: Tensor) -> Value:
    x, window = w.whole(node.inputs[0]), node.attrs["window"]
    taps = [
        _cut(
            w, x, {1 + a: (tap[a] * window.dilation[a], node.shape[1 + a], window.strides[a]) for a in (0, 1)}
        )
        for tap in itertools.product(*map(range, window.size))
    ]
    axis = w.integers([3])
    return _result(node, w.op("Concat", *(w.op("Unsqueeze", tap, axis) for tap in taps), axis=3))


def _reduce(w: Writer, node: Tensor) -> Value:
    order = w.values[node.inputs[0]].order
    x, axes = w.whole(node.inputs[0], order), w.integers([order.index(a) for a in node.attrs["axes"]])
    if node.op == "deviation":
        x = w.op("Sub", x, w.op("ReduceMean", x, axes, noop_with_empty_axes=1))
        x = w.op("Mul", x, x)
    kind = "ReduceMax" if node.op == "max" else "ReduceSum"
    return _result(node, w.op(kind, x, axes, noop_with_empty_axes=1), order)


def _rows(w: Writer, indices: Tensor, table: Tensor) -> str:
    """Indices clamped to the table's rows, as the engine does."""
    last = w.op("Sub", w.op("Gather", w.lengths(table), w.integers(0)), w.integers(1))
    return w.op("Clip", w.cast(w.whole(indices), "i8"), w.integers(0), last)


def _gather(w: Writer, node: Tensor) -> Value:
    table, indices = node.inputs
    return _result(node, w.op("Gather", w.whole(table), _rows(w, indices, table)))


def _scatter(w: Writer, node: Tensor) -> Value:
    values, indices = node.inputs
    zeros = w.op("Expand", w.constant(0, node.dtype), w.lengths(node))
    rows = w.op("Unsqueeze", _rows(w, indices, node), w.integers([-1]))
    return _result(node, w.op("ScatterND", zeros, rows, w.whole(values), reduction="add"))


def _sliding(window: Window) -> dict[str, Any]:
    (top, bottom), (left, right) = window.padding
    return {"kernel_shape": window.size, "strides": window.strides, "pads": (top, left, bottom, right)}


def _convolution(w: Writer, node: Tensor) -> Value:
    (x, kernel), window = node.inputs[-2:], node.attrs["window"]
    attributes = _sliding(window) | {"dilations": window.dilation, "group": node.attrs["groups"]}
    transposed = node.op == "conv_input_gradient"
    if transposed:
        attributes["output_padding"] = [
            node.shape[1 + a]
            + sum(window.padding[a])
            - (x.shape[1 + a] - 1) * window.strides[a]
            - window.span(a)
            for a in (0, 1)
        ]
    operands = w.whole(x, _CHANNELS_FIRST), w.whole(kernel, _FILTERS_FIRST)
    return _result(
        node, w.op("ConvTranspose" if transposed else "Conv", *operands, **attributes), _CHANNELS_FIRST
    )


def _pool(w: Writer, node: Tensor) -> Value:
    x, attributes = w.whole(node.inputs[1], _CHANNELS_FIRST), _sliding(node.attrs["window"])
    if node.attrs["name"] == "max_pool":
        return _result(node, w.op("MaxPool", x, **attributes), _CHANNELS_FIRST)
    counted = int(node.attrs["count_padding"])
    return _result(node, w.op("AveragePool", x, count_include_pad=counted, **attributes), _CHANNELS_FIRST)


def _activation(kind: str) -> Rule:
    def rule(w: Writer, node: Tensor) -> Value:
        order = w.values[node.inputs[1]].order
        attributes = {"axis": order.index(node.attrs["axis"])} if "axis" in node.attrs else {}
        return _result(node, w.op(kind, w.whole(node.inputs[1], order), **attributes), order)

    return rule


def _clip(w: Writer, node: Tensor) -> Value:
    order = w.values[node.inputs[1]].order
    bounds = (w.constant(node.attrs[bound], "f4") for bound in ("low", "high"))
    return _result(node, w.op("Clip", w.whole(node.inputs[1], order), *bounds), order)


def _enlarge(w: Writer, node: Tensor) -> Value:
    x, scales = w.whole(node.inputs[1], _CHANNELS_FIRST), w.constant([1, 1, *node.attrs["factors"]], "f4")
    mode = "linear" if node.attrs["blend"] else "nearest"
    return _result(node, w.op("Resize", x, "", scales, mode=mode), _CHANNELS_FIRST)


PRIMITIVE_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("sum", "max", "deviation"), _reduce),
    **dict.fromkeys(("conv", "conv_input_gradient"), _convolution),
    "iota": _iota,
    "broadcast": lambda w, node: w.values[node.inputs[0]],
    "permute": _permute,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "windows": _windows,
    "gather": _gather,
    "scatter": _scatter,
    "matmul": lambda w, node: _result(node, w.op("MatMul", *map(w.whole, node.inputs))),
}

COMPOSITE_RULES: dict[str, Rule] = {
    "relu": _activation("Relu"),
    "sigmoid": _activation("Sigmoid"),
    "softmax": _activation("Softmax"),
    "log_softmax": _activation("LogSoftmax"),
    "clip": _clip,
    "enlarge": _enlarge,
    "max_pool": _pool,
    "avg_pool": _pool,
    "depthwise_conv": _convolution,
}
"""Any other composite is written as its decomposition."""
