"""Attention on any GPU, with sums in float32: the output, the queries' gradient, or the keys' and values'.

The inputs are those of nvidia/attention.py, and so are the extra outputs.
"""

import math
from dataclasses import dataclass, replace

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.attention import FEWEST_KEYS, STATISTICS, attention_body, extra_outputs
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import Bound, lanes, ravel, unravel, variable, within
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
from cltrain.engine.kernels.operands import Layout, Operand, layout_of
from cltrain.engine.kernels.portable.blocks import WIDEST_RUN, RegisterBlock, local_limit
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two, halvings


@dataclass(frozen=True)
class Tiling:
    scores: RegisterBlock
    """Its rows are the group's own positions, and its columns those that stream past in one pass."""
    depth: int
    """How many features, or streamed positions, are staged at a time."""
    widths: tuple[int, ...]
    """Of the results."""

    def result(self, width: int) -> RegisterBlock:
        columns = ceil_div(width, self.scores.across)
        return replace(self.scores, columns=columns + columns % 2 * (columns > 1))

    @property
    def weight_floats(self) -> int:
        own, streamed = self.scores.tile
        return own * streamed + 2 * max(streamed, 4)

    @property
    def stages_end(self) -> int:
        """In floats. The stages of the scores' operands take the weights' place too."""
        stage = self.scores.stage_floats
        for_lines = stage(self.result(max(self.widths)).tile[1], self.line_depth)
        return max(
            self.weight_floats + 2 * for_lines, 2 * sum(stage(n, self.depth) for n in self.scores.tile)
        )

    @property
    def line_depth(self) -> int:
        """Wide results stage fewer positions."""
        streamed = self.scores.tile[1]
        wide = self.result(max(self.widths)).tile[1]
        return min(max(floor_power_of_two(self.depth * streamed / wide), 4), self.depth, streamed)

    @property
    def local_bytes(self) -> int:
        """After the stages, a row's items exchange one number each."""
        return 4 * (self.stages_end + self.scores.tile[0] * self.scores.across)

    def sums(self, makes: str) -> int:
        """How many an item holds at once."""
        of_scores = self.scores.columns * (1 if makes == "output" else 2)
        return self.scores.rows * (of_scores + sum(self.result(width).columns for width in self.widths))


def tiling_for(makes: str, queries: Tensor, values: Tensor, target: Target) -> Tiling | None:
    """The largest that fits the device. Heads can be too wide for any."""
    key_width, value_width = queries.shape[3], values.shape[3]
    widths = {"output": (value_width,), "queries": (key_width,), "keys": (key_width, value_width)}[makes]
    own, size = (values if makes == "keys" else queries).shape[1], target.group_size
    across = min(floor_power_of_two(size**0.5), 16 if max(widths) > 32 else 8)
    for rows in halvings(4):
        for columns, depth in ((4, 16), (4, 8), (2, 4)):
            tiling = Tiling(RegisterBlock(size // across, across, rows, columns), depth, widths)
            mostly_used = rows == 1 or tiling.scores.tile[0] < 2 * own
            fits = tiling.sums(makes) <= target.registers // 2 and tiling.local_bytes <= local_limit(target)
            if mostly_used and fits and tiling.line_depth > 1:
                return tiling
    return None


def suits_gpu(composite: Tensor, target: Target) -> bool:
    queries, keys, values = composite.inputs[1:4]
    fits = all(tiling_for(makes, queries, values, target) for makes in ("output", "queries", "keys"))
    return target.kind == "gpu" and fits and min(queries.shape[1], keys.shape[1]) >= FEWEST_KEYS


def _operand(function: Function, a: Tensor, b: Tensor, which: int, tile: tuple[int, int]) -> Operand:
    """Of `a @ b`, whose batch counts samples and heads."""
    product = Tensor("matmul", [a, b], (*a.shape[:-1], b.shape[-1]), "float32")
    layout = layout_of(product, which, WIDEST_RUN)
    line = tile[layout.along_depth]
    return Operand(
        function, product, which, Layout(layout.along_depth, min(layout.width, line & -line)), tile
    )


def _dot_products(function: Function, pair: tuple[Tensor, ...], tiling: Tiling) -> dict[str, object]:
    own, streamed = pair
    a, b = own.permute(0, 2, 1, 3), streamed.permute(0, 2, 3, 1)
    left, right = (_operand(function, a, b, n, (tiling.scores.tile[n], tiling.depth)) for n in (0, 1))
    return {
        "operands": {left: "first_row", right: "first_column"},
        "steps": ceil_div(own.shape[3], tiling.depth),
    }


class _Result:
    """The sum of the streamed `lines`, each times a number that stands in a score's place."""

    def __init__(self, function: Function, x: Tensor, lines: Tensor, tiling: Tiling):
        self.block, b = tiling.result(x.shape[3]), lines.permute(0, 2, 1, 3)
        weights = Tensor("weights", [], (*b.shape[:2], x.shape[1], b.shape[2]), "float32")
        self.operands = {_operand(function, weights, b, 1, (self.block.tile[1], tiling.line_depth)): "0"}
        self.width = math.gcd(self.block.column_run, x.shape[3])
        (samples, positions, heads, features), bounds = x.shape, list[Bound]()
        sample, head = unravel(variable("batch", samples * heads), (samples, heads))
        row = within(
            variable("row", ceil_div(positions, self.block.tile[0]) * self.block.tile[0]), positions, bounds
        )
        column = within(
            lanes(variable("vector", self.block.tile[1] // self.width), self.width), features, bounds
        )
        store = Expression(function, self.width)
        self.inside = store.condition(tuple(bounds))
        store.store(x, ravel([sample, row, head, column], x.shape), Value("value", "float32", self.width))
        self.store = str(store)
        """Statements that store `value` at `row` and `vector`, where `inside` holds."""


def _rules(function: Function, rules: tuple[Tensor, ...], tile: tuple[int, ...]) -> dict[str, Expression]:
    """Statements for the score of `query` and `key`, and for `query` alone. `tile` counts both."""
    shape, bounds = rules[0].shape, list[Bound]()
    by_score, by_query = Expression(function, 1), Expression(function, 1, prefix="q")
    covered = [ceil_div(length, side) * side for length, side in zip(shape[2:], tile, strict=True)]
    row = variable("batch", shape[0] * shape[1]) * shape[2] + within(
        variable("query", covered[0]), shape[2], bounds
    )
    for name, x in zip(("mean", "peak", "log_total"), rules[2:], strict=False):
        by_query.append(f"const float {name} = {by_query.vector(x, row, tuple(bounds))};")
    at = row * shape[3] + within(variable("key", covered[1]), shape[3], bounds)
    mask, dropout = (by_score.vector(rule, at, tuple(bounds)) for rule in rules[:2])
    by_score.append(f"const bool seen = ({by_score.condition(tuple(bounds))}) & {mask};")
    by_score.append(f"const float kept = {dropout};")
    return {"rules": by_score, "statistics": by_query}


def generate_gpu_attention(kernel: Kernel, target: Target) -> Body:
    node, function, extra = kernel.roots[0], Function(kernel, target), extra_outputs(kernel)
    makes, (queries, keys, values, *gradient) = node.attrs["makes"], operands_of(node)
    tiling = tiling_for(makes, queries, values, target)
    assert tiling is not None
    order = -1 if makes == "keys" else 1
    pairs = {"scores": (queries, keys)}
    if gradient and node in kernel.writes:
        pairs["slopes"] = gradient[0], values
    sums = {makes: (node, {"output": values, "queries": keys, "keys": queries}[makes])}
    if "values" in extra:
        sums["values"] = extra["values"], gradient[0]
    own, streamed = (x.shape[1] for x in (queries, keys)[::order])
    own_blocks = ceil_div(own, tiling.scores.tile[0])
    code = render(
        "local_attention",
        dots={name: _dot_products(function, pair[::order], tiling) for name, pair in pairs.items()},
        results={
            name: _Result(function, x, y, tiling) for name, (x, y) in sums.items() if x in kernel.writes
        },
        **_rules(function, node.inputs[3 + len(gradient) :], tiling.scores.tile[::order]),
        saved={name: function.pointer(extra[name]) for name in STATISTICS if name in extra},
        makes=makes,
        causal=node.attrs["causal"],
        tiling=tiling,
        scale=queries.shape[3] ** -0.5,
        own=own,
        streamed=streamed,
        own_blocks=own_blocks,
    )
    products = {"output": (1, 1), "queries": (2, 1), "keys": (2, 2)}[makes]
    body = attention_body(function, code, own_blocks, tiling.scores.down * tiling.scores.across, products)
    return replace(body, local_bytes=tiling.local_bytes, resident=2)
