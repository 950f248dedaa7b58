"""Attention on tensor cores: the output, the queries' gradient, or the keys' and values' gradients.

Inputs: queries, keys, values, [the output's gradient,] the mask, the dropout factors,
[the mean of the weights' gradients, `log_totals`]. The last is an extra output of the output's kernel: the
base-2 logarithm of each softmax's denominator. The keys' kernel has `values` as an extra output.
"""

from dataclasses import dataclass, replace

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.attention import FEWEST_KEYS, attention_body, extra_outputs
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import Bound, Index, Mask, lanes, ravel, variable, within
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.views import behind_views, index_behind_views

GROUP_SIZE = 128
LINES = 64
"""As in the template: a group's own rows, 16 for each warp, and the streamed lines of one stage."""
_HELPERS = ("async_copy", "warp_matrix", "warp_softmax", "quick_math")


@dataclass(frozen=True)
class Tiling:
    makes: str
    widths: tuple[int, int]
    """Of keys and values."""
    masked: bool = False
    """Whether scores are masked or dropped, which takes registers."""

    @property
    def stretch(self) -> int:
        """How many streamed lines are multiplied at a time. The gradients have less room for scores."""
        return 64 if self.makes == "output" else 32

    @property
    def resident(self) -> int:
        """The groups whose registers fit a compute unit."""
        return 2 if max(self.widths) > 64 else 4 if self.makes == "output" and not self.masked else 3

    @property
    def own_stride(self) -> int:
        """Bytes for an own row of all operands. An odd number of 16 spreads the lines over all banks."""
        blocks = [ceil_div(width, 16) for width in self.widths]
        return 32 * (max(blocks) if self.makes == "output" else sum(blocks)) + 16

    @property
    def stage_bytes(self) -> int:
        return 8192 * sum(ceil_div(width, 64) for width in self.widths)

    @property
    def local_bytes(self) -> int:
        return 2 * self.stage_bytes + LINES * (self.own_stride + 16)


def suits(composite: Tensor, target: Target) -> bool:
    keys, values = composite.inputs[2:4]
    widths = keys.shape[3], values.shape[3]
    in_registers = all(width % 8 == 0 and width <= 128 for width in widths)
    fits = Tiling("keys", widths).local_bytes <= target.local_bytes
    return in_registers and keys.shape[1] >= FEWEST_KEYS and fits


def _position(name: str, length: int, bounds: list[Bound]) -> Index:
    return within(variable(name, ceil_div(length, LINES) * LINES), length, bounds)


def _element(x: Tensor) -> tuple[Index, Mask]:
    """8 features, in the C variables `sample`, `position`, `head` and `vector`."""
    bounds = list[Bound]()
    position = _position("position", x.shape[1], bounds)
    feature = within(lanes(variable("vector", ceil_div(x.shape[3], 16) * 2), 8), x.shape[3], bounds)
    at = [variable("sample", x.shape[0]), position, variable("head", x.shape[2]), feature]
    return ravel(at, x.shape), tuple(bounds)


def lies_in_vectors(x: Tensor) -> bool:
    """Whether each 8 features are neighbours in memory, and aligned."""
    start = index_behind_views(x, _element(x)[0]).first_lane()
    return start is not None and start.is_multiple_of(8)


class _Matrix:
    """C for the rows of one head of an operand or a result."""

    def __init__(self, function: Function, name: str, x: Tensor):
        self._function, self._x = function, x
        self._index, self._mask = _element(x)
        self.name, self.positions = name, x.shape[1]
        self.blocks, self.panels = ceil_div(x.shape[3], 16), ceil_div(x.shape[3], 64)

    def as_address(self) -> str:
        """Statements that declare `inside` and `source`."""
        block, start = Expression(self._function, 8), index_behind_views(self._x, self._index).first_lane()
        assert start is not None
        block.address(behind_views(self._x), start, self._mask)
        return str(block)

    def store_bits(self) -> str:
        """Statements that store `bits`."""
        if self._x not in self._function.kernel.writes:
            return ""
        block = Expression(self._function, 8)
        block.store(self._x, self._index, Value("", self._x.dtype, 8, bits="bits"))
        return f"if ({block.condition(self._mask)}) {{\n{block}\n}}"


def _score_rules(function: Function, rules: tuple[Tensor, ...]) -> dict[str, Expression]:
    """Statements that declare what the score of `query` and `key` needs, and what `query` alone does."""
    by_score, by_query = Expression(function, 1), Expression(function, 1)
    bounds, shape = list[Bound](), rules[0].shape
    query = _position("query", shape[2], bounds)
    row = ravel([variable("sample", shape[0]), variable("head", shape[1]), query], shape[:3])
    for name, per_query in zip(("mean", "log_total"), rules[2:], strict=False):
        by_query.append(f"const float {name} = {by_query.vector(per_query, row, tuple(bounds))};")
    at, mask = row * shape[3] + _position("key", shape[3], bounds), tuple(bounds)
    by_score.append(
        f"const bool seen = ({by_score.condition(mask)}) & {by_score.vector(rules[0], at, mask)};"
    )
    by_score.append(f"const float kept = {by_score.vector(rules[1], at, mask)};")
    return {"rules": by_score, "statistics": by_query}


def generate_attention(kernel: Kernel, target: Target) -> Body:
    node, function = kernel.roots[0], Function(kernel, target)
    makes, operands = node.attrs["makes"], operands_of(node)
    second = next(iter(extra_outputs(kernel).values()), None)
    (heads, key_width), value_width = operands[0].shape[2:], operands[2].shape[3]
    rules, own_blocks = node.inputs[len(operands) :], ceil_div(node.shape[1], LINES)
    tiling = Tiling(makes, (key_width, value_width), masked=any(rule.op != "full" for rule in rules[:2]))
    named = dict(zip(("queries", "keys", "values", "gradient"), operands, strict=False))
    named |= {"result": node, **({"second": second} if second is not None and makes == "keys" else {})}
    code = render(
        "attention",
        **{name: _Matrix(function, name, x) for name, x in named.items()},
        **_score_rules(function, rules),
        log_totals=second is not None and makes == "output" and function.pointer(second),
        makes=makes,
        causal=node.attrs["causal"],
        tiling=tiling,
        group_size=GROUP_SIZE,
        by_warpgroups=target.warpgroups,
        scale=key_width**-0.5,
        heads=heads,
        own_blocks=own_blocks,
        dtype=node.dtype,
        pair_type=function.half_helpers(node.dtype, 2),
    )
    for name in (*_HELPERS, "warpgroup_pipeline") if target.warpgroups else _HELPERS:
        function.helpers[f"{name} {node.dtype}"] = render(name, dtype=node.dtype)
    products = {"output": (1, 1), "queries": (2, 1), "keys": (2, 2)}[makes]
    body = attention_body(function, code, own_blocks, GROUP_SIZE, products)
    return replace(body, local_bytes=tiling.local_bytes, resident=tiling.resident)
