"""Attention on a CPU driver, in float32: the output, or all three gradients.

The inputs are those of nvidia/attention.py, but end in STATISTICS. The gradients' kernel makes the
queries' gradient, and as extra outputs (parts, *shape) of the keys' and the values', still to be summed.
"""

import math
from dataclasses import dataclass

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.attention import FEWEST_KEYS, STATISTICS, attention_body, extra_outputs
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import Bound, lanes, ravel, variable, within
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value, register_type, widen
from cltrain.engine.kernels.target import Target, ceil_div

_EXP2_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(8)]


@dataclass(frozen=True)
class CpuTiling:
    width: int
    """Floats in a vector."""
    queries: int
    """Of a block."""
    keys: int = 96
    """Of a step; whole register blocks."""
    block_rows: int = 6

    @classmethod
    def of(cls, queries: Tensor, target: Target) -> "CpuTiling":
        """Blocks of 48 queries are a little slower than those of 64, but may leave fewer lanes empty."""
        count = queries.shape[1]
        block = min((64, 48, 32), key=lambda n: ceil_div(count, n) * (n + 8))
        return cls(target.vector_width, block)

    @property
    def vectors(self) -> int:
        return self.queries // self.width

    def block_vectors(self, columns: int) -> int:
        """As in register_tiles, the sums take 24 registers with AVX-512, and else 12."""
        most = 4 if self.width == 16 else 2
        return max(n for n in range(1, most + 1) if columns // self.width % n == 0)

    def padded(self, features: int) -> int:
        return ceil_div(features, self.width) * self.width

    def private_bytes(self, key_width: int, value_width: int) -> int:
        """At most, in the gradients' kernel."""
        widest = self.padded(max(key_width, value_width))
        return 4 * (widest * (5 * self.queries + 3 * self.keys) + 2 * self.keys * self.queries)


def suits_cpu(composite: Tensor, target: Target) -> bool:
    queries, keys, values = composite.inputs[1:4]
    fits = CpuTiling.of(queries, target).private_bytes(keys.shape[3], values.shape[3]) <= target.private_bytes
    return target.kind == "cpu" and fits and min(queries.shape[1], keys.shape[1]) >= FEWEST_KEYS


def gradient_parts(queries: Tensor, keys: Tensor, values: Tensor, target: Target) -> int:
    """Among how many groups a head's queries are shared, where the heads alone leave cores idle."""
    samples, count, heads, key_width = queries.shape
    blocks = ceil_div(count, CpuTiling.of(queries, target).queries)
    # The parts' sums fit a buffer, and take no more room than the scores and their gradient would.
    room = min(
        target.max_buffer_bytes // max(keys.nbytes, values.nbytes), 2 * count // (key_width + values.shape[3])
    )
    return max(1, min(blocks, room, ceil_div(target.busy_items, samples * heads)))


class _Matrix:
    """C for a run of an operand's or result's features, in `part`, `sample`, `position`, `head` and `run`."""

    def __init__(self, function: Function, x: Tensor, tiling: CpuTiling):
        self._function, self._x = function, x
        self.positions, heads, self.features = x.shape[-3:]
        self.padded, self.run = tiling.padded(self.features), math.gcd(self.features, tiling.width)
        self.run_type = register_type("float32", self.run)
        bounds = list[Bound]()
        at = [
            *(variable(name, n) for name, n in zip(("part", "sample")[5 - x.ndim :], x.shape, strict=False)),
            within(variable("position", self.positions + tiling.keys), self.positions, bounds),
            variable("head", heads),
            within(lanes(variable("run", self.padded // self.run), self.run), self.features, bounds),
        ]
        self._index, self._mask = ravel(at, x.shape), tuple(bounds)

    def load(self) -> str:
        """Statements that declare `value`, which is 0 outside the matrix."""
        block = Expression(self._function, self.run)
        value = block.vector(self._x, self._index, self._mask)
        return f"{block}\nconst {self.run_type} value = {value};"

    def store(self, text: str, adding: bool = False) -> str:
        block = Expression(self._function, self.run)
        if adding:
            text = f"{block.load(self._x, self._index, ()).text} + {text}"
        block.store(self._x, self._index, Value(text, "float32", self.run))
        return f"if ({block.condition(self._mask)}) {{\n{block}\n}}"


def _rules(function: Function, rules: tuple[Tensor, ...], tiling: CpuTiling) -> dict[str, Expression]:
    """Statements that declare what the scores of `query_vector` and `key` need, and what the queries do."""
    (samples, heads, queries, keys), width = rules[0].shape, tiling.width
    by_score, by_query = Expression(function, width), Expression(function, width)
    query_bounds, key_bounds = list[Bound](), list[Bound]()
    vectors = ceil_div(queries, tiling.queries) * tiling.vectors
    query = within(lanes(variable("query_vector", vectors), width), queries, query_bounds)
    row = ravel([variable("sample", samples), variable("head", heads), query], (samples, heads, queries))
    for name, per_query in zip(("mean", "peak", "log_total"), rules[2:], strict=False):
        by_query.append(
            f"const float{width} {name} = {by_query.vector(per_query, row, tuple(query_bounds))};"
        )
    at = row * keys + within(variable("key", keys + tiling.keys), keys, key_bounds)
    mask = (*query_bounds, *key_bounds)
    tests = [widen(by_score.mask(tuple(bounds)), width).text for bounds in (query_bounds, key_bounds)]
    by_score.append(f"const int{width} seen = {' & '.join(tests)} & {by_score.vector(rules[0], at, mask)};")
    by_score.append(f"const float{width} kept = {by_score.vector(rules[1], at, mask)};")
    return {"rules": by_score, "statistics": by_query}


def generate_cpu_attention(kernel: Kernel, target: Target) -> Body:
    node, function = kernel.roots[0], Function(kernel, target)
    makes, operands, extra = node.attrs["makes"], operands_of(node), extra_outputs(kernel)
    _, queries, heads, key_width = operands[0].shape
    tiling = CpuTiling.of(operands[0], target)
    named = dict(zip(("queries", "keys", "values", "gradient"), operands, strict=False))
    results: dict[str, Tensor | None] = {"output": node}
    if makes == "output":
        groups, products = ceil_div(queries, tiling.queries), (1, 1)
    else:
        results = {"by_queries": node, "by_keys": extra.get("keys"), "by_values": extra.get("values")}
        groups, products = gradient_parts(operands[0], operands[1], operands[2], target), (3, 2)
    named |= {name: x for name, x in results.items() if x is not None and x in kernel.writes}
    code = render(
        f"cpu_attention_{makes}",
        **dict.fromkeys(results) | {name: _Matrix(function, x, tiling) for name, x in named.items()},
        **_rules(function, node.inputs[len(operands) :], tiling),
        saved={name: function.pointer(extra[name]) for name in STATISTICS if name in extra},
        causal=node.attrs["causal"],
        target=target,
        tiling=tiling,
        scale=key_width**-0.5,
        heads=heads,
        groups_per_head=groups,
    )
    function.helpers["small_exp2"] = render("small_exp2", width=tiling.width, terms=_EXP2_SERIES)
    return attention_body(function, code, groups, group_size=1, products=products)
