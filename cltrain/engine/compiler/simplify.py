"""Rewrites that keep every value: shared subexpressions, and a smaller set of primitives."""

import functools
import math
import operator
from collections.abc import Hashable

from cltrain.engine.graph import ops
from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.primitives import ELEMENTWISE, MARKERS, REDUCTIONS, VIEWS
from cltrain.engine.graph.tensor import Tensor, full, reduce
from cltrain.engine.graph.traversal import Graph, rewrite

WIDEST_VECTOR = 16
# An extra result is worth its kernel if it is this many times smaller than the tensor that it helps with.
FEWEST_REPEATS = 32


def _identity(node: Tensor) -> Hashable:
    if node.op == "constant":
        return node.shape, node.dtype, node.attrs["value"].tobytes()
    # repr tells -0.0 from 0.0, and finds two NaNs alike.
    attrs = tuple(repr(x) if isinstance(x, float) else x for x in node.attrs.values())
    return node.op, node.inputs, node.shape, node.dtype, attrs


def merge_duplicates(graph: Graph) -> Graph:
    seen: dict[Hashable, Tensor] = {}
    return rewrite(graph, lambda old, node: seen.setdefault(_identity(node), node))


def _concat(node: Tensor) -> Tensor:
    axis, start, parts = node.attrs["axis"], 0, []
    for part in node.inputs:
        widths = [(0, 0)] * node.ndim
        widths[axis] = (start, node.shape[axis] - start - part.shape[axis])
        parts.append(ops.pad(part, widths))
        start += part.shape[axis]
    while len(parts) > 1:  # Pairwise, so that a long list does not make a deep expression.
        join = operator.or_ if node.dtype in ("bool", "uint8") else operator.add
        parts = [functools.reduce(join, parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0]


def _fold(node: Tensor) -> Tensor:
    """A view that lists, for each pixel, the taps that read it; then their sum."""
    window = node.attrs["window"]
    counts = tuple(
        -(-size // stride) if dilation == 1 else size
        for size, stride, dilation in zip(window.size, window.strides, window.dilation, strict=True)
    )
    shape = (*node.shape[:3], math.prod(counts), node.shape[3])
    return Tensor("overlaps", node.inputs, shape, node.dtype, window=window, counts=counts).sum(3)


def _decompose(old: Tensor, node: Tensor) -> Tensor:
    if node.op in MARKERS:
        return node.inputs[0]
    decomposition = {"concat": _concat, "fold": _fold}.get(node.op)
    return decomposition(node) if decomposition else node


def _three_axes(node: Tensor) -> Tensor:
    """The reduction as one over the middle axis of (outer, length, inner)."""
    (x,), over = node.inputs, node.attrs["axes"]
    length = x.size // node.size
    if length == 1:
        return x - x if node.op == "deviation" else x
    over = [axis for axis in over if x.shape[axis] > 1]
    before = [axis for axis in range(over[-1]) if axis not in over]
    if any(axis > over[0] and x.shape[axis] > 1 for axis in before):
        first = [axis for axis in over if all(x.shape[kept] == 1 for kept in before if over[0] < kept < axis)]
        length_of_first = math.prod(x.shape[axis] for axis in first)
        if length_of_first >= max(FEWEST_REPEATS, length // length_of_first):
            return _in_two_stages(node, first, [axis for axis in over if axis not in first])
        x = x.permute(*before, *over, *range(over[-1] + 1, x.ndim))
    inner = math.prod(node.shape[over[-1] + 1 :])
    result = Tensor(
        node.op, [x.reshape(-1, length, inner)], (node.size // inner, 1, inner), node.dtype, axes=(1,)
    )
    return result.reshape(*node.shape)


def _in_two_stages(node: Tensor, first: list[int], rest: list[int]) -> Tensor:
    """The first stage reads its input in order, as a reduction over scattered axes cannot."""

    def over(op: str, x: Tensor, axes: list[int]) -> Tensor:
        return _three_axes(reduce(op, x, axes, keepdims=True))

    (x,) = node.inputs
    parts = over(node.op, x, first)
    if node.op != "deviation":
        return over(node.op, parts, rest).reshape(*node.shape)
    # Chan's formula: the parts' own deviations, plus those of their means.
    count = x.size // parts.size
    between = over("deviation", over("sum", x, first) * (1 / count), rest)
    return (over("sum", parts, rest) + count * between).reshape(*node.shape)


def _spread_first(old: Tensor, node: Tensor) -> Tensor:
    """Stores values that repeat in short runs along the last axis, so that whole vectors can load them."""
    if node.op != "broadcast" or node.ndim < 3:
        return node
    (x,), run = node.inputs, node.shape[-1]
    in_short_runs = x.shape[-1] == 1 < x.shape[-2] and run % WIDEST_VECTOR and 1 < run < 4 * WIDEST_VECTOR
    if not in_short_runs or node.size < FEWEST_REPEATS * run * x.size:
        return node
    row = x.shape[-2] * run
    spread = Tensor("spread", [x.broadcast_to((*x.shape[:-1], run))], (*x.shape[:-2], row), x.dtype)
    return spread.broadcast_to((*node.shape[:-2], row)).reshape(*node.shape)


def _is(node: Tensor, value: float) -> bool:
    return node.op == "full" and node.attrs["value"] == value


def _shorten(old: Tensor, node: Tensor) -> Tensor:
    if not node.inputs:
        return node
    first, last = node.inputs[0], node.inputs[-1]
    if node.op in VIEWS and node.op != "pad" and first.op == "full":
        return full(node.shape, first.attrs["value"], node.dtype)
    if node.op == "reshape" and first.op == "reshape":
        return first.inputs[0].reshape(*node.shape)
    if node.op == "permute" and first.op == "permute":
        return first.inputs[0].permute(*(first.attrs["order"][axis] for axis in node.attrs["order"]))
    if node.op == "permute":
        moved = [axis for axis in node.attrs["order"] if first.shape[axis] > 1]
        if moved == sorted(moved):
            return first.reshape(*node.shape)
    if (
        node.op == "cast"
        and node.dtype in HALVES
        and first.op == "cast"
        and first.inputs[0].dtype == node.dtype
    ):
        return first.inputs[0]
    if node.op in ("mul", "div") and _is(last, 1):
        return first
    if node.op == "mul" and _is(first, 1):
        return last
    if node.op in ELEMENTWISE:
        return _before_broadcast(node)
    return node


def _before_broadcast(node: Tensor) -> Tensor:
    """Where all operands are repeated along an axis, computes once and repeats the result."""
    varying = [source for source in node.inputs if source.op != "full"]
    if not varying or any(source.op != "broadcast" for source in varying):
        return node
    shape = tuple(map(max, zip(*(source.inputs[0].shape for source in varying), strict=True)))
    inputs = [
        full(shape, x.attrs["value"], x.dtype) if x.op == "full" else x.inputs[0].broadcast_to(shape)
        for x in node.inputs
    ]
    return Tensor(node.op, inputs, shape, node.dtype).broadcast_to(node.shape)


def shorten(graph: Graph) -> Graph:
    return merge_duplicates(rewrite(graph, _shorten))


def simplify(graph: Graph) -> Graph:
    """The graph in the primitives that kernels know, with every reduction over one middle axis."""
    graph = rewrite(graph, _decompose)
    graph = shorten(rewrite(graph, lambda old, node: _three_axes(node) if node.op in REDUCTIONS else node))
    return merge_duplicates(rewrite(graph, _spread_first))
