"""Cuts long sums into parts that run side by side and are then added in a fixed order."""

from collections.abc import Callable, Collection

import numpy as np

from cltrain.engine.compiler.simplify import shorten
from cltrain.engine.graph import ops
from cltrain.engine.graph.dtypes import FLOATS
from cltrain.engine.graph.primitives import CONTRACTIONS, ELEMENTWISE, REDUCTIONS
from cltrain.engine.graph.tensor import Tensor, constant, reduce
from cltrain.engine.graph.traversal import Graph, rewrite, topological
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.kernel import is_anchor, needs_loop
from cltrain.engine.kernels.portable.reduce import chunk_length
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div


def schedule_contractions(graph: Graph, choose: Callable[[Tensor], Schedule]) -> Graph:
    """Gives each contraction its schedule. A split one yields its parts along a new first axis."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op not in CONTRACTIONS:
            return node
        schedule = choose(node)
        shape = node.shape if schedule.splits == 1 else (schedule.splits, *node.shape)
        result = Tensor(node.op, node.inputs, shape, node.dtype, **node.attrs, schedule=schedule)
        if schedule.splits == 1:
            return result
        return result.reshape(1, schedule.splits, -1).sum(1, keepdims=True).reshape(*node.shape)

    return rewrite(graph, rule)


def _is_column_sum(node: Tensor, product: Tensor) -> bool:
    if node.op not in ("sum", "deviation") or node.dtype not in FLOATS or not needs_loop(node):
        return False
    layout = describe(product)
    if layout.depthwise and layout.depthwise.summed:
        return False
    # A deviation needs to know how many rows each tile has, which is simple only for one matrix.
    countable = node.op == "sum" or layout.batch == 1
    return countable and node.shape == (1, 1, layout.columns) and node.size == product.shape[-1]


def epilogue_sums(graph: Graph) -> dict[Tensor, Tensor]:
    """The column sums whose last input to arrive is a contraction's result, with that contraction."""
    depth: dict[Tensor, int] = {}
    latest: dict[Tensor, Tensor | None] = {}  # Set while the node is elementwise in that contraction.
    found = {}
    for node in topological(graph.values()):
        deepest = max((depth[source] for source in node.inputs), default=0)
        depth[node] = deepest + is_anchor(node)
        last = {latest[source] for source in node.inputs if depth[source] == deepest}
        product = last.pop() if len(last) == 1 else None
        if node.op in CONTRACTIONS:
            latest[node] = node if node.attrs["schedule"].splits == 1 else None
        else:
            latest[node] = product if node.op in ELEMENTWISE or node.op == "reshape" else None
        if product is not None and _is_column_sum(node, product):
            found[node] = product
    return found


def _counts(lengths: list[int]) -> Tensor:
    """How many elements each chunk has, as (1, chunks, 1)."""
    if len(set(lengths)) == 1:
        return constant(float(lengths[0]))
    return constant(np.array(lengths, np.float32)[None, :, None])


class _Splitter:
    def __init__(self, target: Target):
        self._target = target
        self.read_twice: set[Tensor] = set()
        """What has its deviation taken. Its sum is cut alike, and so shares the kernel."""

    def reduce(self, op: str, x: Tensor) -> Tensor:
        outer, length, inner = x.shape
        chunk = self._chunk(x)
        if chunk >= length:
            return self._whole(op, x)
        chunks = ceil_div(length, chunk)
        # Padding is 0 for sums, and for a maximum the lowest value of the type.
        fill = 0 if op != "max" or x.dtype == "uint32" else -np.inf if x.dtype in FLOATS else -(2**31)
        padded = ops.pad(x, [(0, 0), (0, chunks * chunk - length), (0, 0)], fill).reshape(-1, chunk, inner)
        if op != "deviation":
            return self.reduce(op, self._whole(op, padded).reshape(outer, chunks, inner))
        sums = self._whole("sum", padded).reshape(outer, chunks, inner)
        counts = _counts([min(chunk, length - first) for first in range(0, length, chunk)])
        centred = padded.reshape(outer, chunks, chunk, inner) - (sums / counts)[:, :, None]
        if length % chunk:
            centred = ops.where(ops.iota(chunks * chunk).reshape(chunks, chunk, 1) < length, centred, 0.0)
        deviations = self._whole("sum", (centred * centred).reshape(-1, chunk, inner))
        return self.merge_deviations(deviations.reshape(outer, chunks, inner), sums, counts, length)

    def merge_deviations(self, deviations: Tensor, sums: Tensor, counts: Tensor, length: int) -> Tensor:
        """Chan's formula: the parts' own deviations, plus those of their means from the whole's."""
        between = sums * (1 / counts) - self.reduce("sum", sums) * (1 / length)
        return self.reduce("sum", deviations + counts * between * between)

    def _chunk(self, x: Tensor) -> int:
        """A near divisor of the length is preferred, since it needs no masks."""
        length, ideal = x.shape[1], chunk_length(x.shape, self._target, x in self.read_twice)
        if ideal >= length:
            return length
        fits = (n for n in range(ideal, min(2 * ideal, length)) if length % n == 0 and n % 4 == 0)
        return next(fits, ideal)

    def _whole(self, op: str, x: Tensor) -> Tensor:
        if x.shape[1] == 1:
            return x - x if op == "deviation" else x
        if op != "deviation":
            return reduce(op, x, 1, keepdims=True)
        centred = x - self._whole("sum", x) * (1 / x.shape[1])
        return self._whole("sum", centred * centred)


def split_reductions(
    graph: Graph, target: Target, in_epilogue: dict[Tensor, Tensor], refused: Collection[Tensor]
) -> Graph:
    """Leaves only sums, maxima and tile sums, none longer than one team should take.

    Tile sums name the summand that they serve, so that fusion can refuse one that it cannot place.
    """
    splitter = _Splitter(target)
    products: dict[Tensor, Tensor] = {}
    deviating = {node.inputs[0] for node in topological(graph.values()) if node.op == "deviation"}

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op in CONTRACTIONS:
            products[old] = node
        if node.op not in REDUCTIONS:
            return node
        (x,) = node.inputs
        if old.inputs[0] in deviating:
            splitter.read_twice.add(x)
        if old not in in_epilogue or old.inputs[0] in refused:
            return splitter.reduce(node.op, x)
        product = products[in_epilogue[old]]
        layout = describe(product)
        rows = product.attrs["schedule"].row_counts(layout)
        shape = (1, layout.batch * len(rows), layout.columns)

        def per_tile(op: str) -> Tensor:
            return Tensor(op, [x, product], shape, "float32", serves=old.inputs[0])

        if node.op == "sum":
            return splitter.reduce("sum", per_tile("tile_sum"))
        counts = _counts(rows)
        return splitter.merge_deviations(
            per_tile("tile_deviation"), per_tile("tile_sum"), counts, layout.rows
        )

    return shorten(rewrite(graph, rule))
