"""Runs a graph node by node."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import FLOATS, Array
from cltrain.engine.graph.primitives import MARKERS
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.scan import Loop
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.reference import spatial

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "is_finite": np.isfinite,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_right": lambda x, bits: x >> (bits & 31),
    "where": np.where,
    "matmul": np.matmul,
    "gather": lambda x, rows: np.take(x, rows, axis=0, mode="clip"),
}


def round_to_bfloat16(x: Array) -> Array:
    """The nearest bfloat16, ties to even, as float32."""
    bits = np.asarray(x, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(x), np.float32("nan"), np.asarray(rounded, np.uint32).view(np.float32))


def _cast(node: Tensor, x: Array) -> Array:
    if node.dtype == "bfloat16":
        return round_to_bfloat16(x)
    if node.dtype == "float16":
        return x.astype(np.float16)
    if x.dtype.kind == "f" and node.dtype in ("uint8", "int32", "uint32"):
        limits = np.iinfo(node.dtype)
        return np.clip(np.nan_to_num(x.astype(np.float64)), limits.min, limits.max)
    return x


def _slice(node: Tensor, x: Array) -> Array:
    runs = zip(node.attrs["starts"], node.attrs["steps"], strict=True)
    return x[tuple(slice(start, None, step) for start, step in runs)][tuple(map(slice, node.shape))]


def _pad(node: Tensor, x: Array) -> Array:
    result = np.full(node.shape, node.attrs["value"], x.dtype)
    widths = zip(node.attrs["widths"], node.shape, strict=True)
    result[tuple(slice(before, n - after, gap + 1) for (before, after, gap), n in widths)] = x
    return result


def _sum(node: Tensor, x: Array) -> Array:
    # NumPy adds along leading axes one row at a time, which float32 would not survive.
    return x.sum(node.attrs["axes"], np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True)


def _deviation(node: Tensor, x: Array) -> Array:
    return _sum(node, np.square(x - _sum(node, x) * (node.size / x.size)))


def _scatter(node: Tensor, values: Array, rows: Array) -> Array:
    result = np.zeros(node.shape, values.dtype)
    np.add.at(result, np.clip(rows, 0, len(result) - 1), values)
    return result


def _bucket(node: Tensor, parts: Sequence[Array], summing: Summing | None) -> Array:
    flat = np.zeros(node.size, np.float32)
    for member, part in zip(node.inputs, parts, strict=True):
        if member.op == "member":
            flat[member.attrs["start"] :][: part.size] = part.reshape(-1)
    if summing:
        summing(flat)
    return flat


def _scan(node: Tensor, kernel: Array, *sequences: Array) -> Array:
    """All the parts that the loop can store, side by side."""
    loop: Loop = node.attrs["loop"]
    (batch, steps, _), units, result = node.shape, loop.units, np.empty(node.shape, kernel.dtype)
    dtypes = [x.dtype for x in node.inputs[1:] for _ in range(0, x.shape[2], units)]
    dtypes = [*[node.dtype] * (loop.products + loop.states), *dtypes]
    arguments = [placeholder(str(n), (batch, units), dtype) for n, dtype in enumerate(dtypes)]
    cell = {
        str(n): x for n, x in enumerate(x for parts in loop.cell(arguments, (batch, units)) for x in parts)
    }
    states = np.zeros((batch, loop.states * units), kernel.dtype)
    for step in range(steps)[:: -1 if loop.reverse else 1]:
        given = [states[:, : len(kernel)] @ kernel, states, *(x[:, step] for x in sequences)]
        parts = [x[:, first : first + units] for x in given for first in range(0, x.shape[1], units)]
        found = list(evaluate(cell, {str(n): x for n, x in enumerate(parts)}, kernel.dtype.type).values())
        result[:, step], states = np.hstack([*given[:2], *found]), np.hstack(found[: loop.states])
    return result


def _convolution(node: Tensor, a: Array, b: Array) -> Array:
    return getattr(spatial, node.op)(a, b, node.shape, node.attrs["window"], node.attrs["groups"])


_WITH_NODE: dict[str, Callable[..., Any]] = {
    "constant": lambda node: node.attrs["value"],
    "full": lambda node: np.broadcast_to(node.attrs["value"], node.shape),
    "iota": lambda node: np.arange(node.size),
    "cast": _cast,
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x: x.transpose(node.attrs["order"]),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "slice": _slice,
    "pad": _pad,
    "concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "windows": lambda node, x: spatial.windows(x, node.attrs["window"]),
    "fold": lambda node, x: spatial.fold(x, node.attrs["window"], node.shape),
    "sum": _sum,
    "max": lambda node, x: x.max(node.attrs["axes"], keepdims=True),
    "deviation": _deviation,
    "scatter": _scatter,
    "conv": _convolution,
    "conv_input_gradient": _convolution,
    "conv_kernel_gradient": _convolution,
}
INTERPRETED = frozenset({*_FUNCTIONS, *_WITH_NODE, *MARKERS, "input"})


def _needs(node: Tensor) -> Sequence[Tensor]:
    return node.inputs[:1] if node.op in MARKERS else node.inputs


def evaluate(
    graph: Graph,
    inputs: Mapping[str, Array],
    float_type: type[np.floating] = np.float32,
    summing: Summing | None = None,
) -> dict[str, Array]:
    """The graph's values. With `float_type=np.float64`, float32 nodes are computed in float64."""
    order = topological(graph.values(), _needs)
    readers = Counter([*graph.values(), *(source for node in order for source in _needs(node))])
    values: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for node in order:
            arguments = [values[source] for source in _needs(node)]
            if node.op == "input":
                value = inputs[node.attrs["name"]]
            elif node.op in MARKERS or node.op == "member":
                value = arguments[0]
            elif node.op == "bucket":
                value = _bucket(node, arguments, summing)
            elif node.op == "scan":
                value = _scan(node, *arguments)
            elif node.op == "extra_output":
                first = node.attrs["of"] * node.inputs[0].attrs["loop"].units
                value = arguments[0][..., first : first + node.shape[2]]
            elif node.op in _FUNCTIONS:
                value = _FUNCTIONS[node.op](*arguments)
            else:
                value = _WITH_NODE[node.op](node, *arguments)
            values[node] = np.asarray(value).astype(
                float_type if node.dtype in FLOATS else node.dtype, copy=False
            )
            for source in _needs(node):
                readers[source] -= 1
                if not readers[source]:
                    del values[source]
    return {name: np.array(values[node], order="C") for name, node in graph.items()}
