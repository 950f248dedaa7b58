"""Attention on tensor cores: the output, the queries' gradient, or the keys' and values' gradients.

Inputs: queries, keys, values, [the output's gradient,] the mask, the dropout factors,
[the mean of the weights' gradients, STATISTICS]. Those are extra outputs of the output's kernel, in base 2.
The keys' kernel has `values` as an extra output.
"""

from dataclasses import dataclass, replace
from typing import Self

from cltrain.engine.graph.attention import all_ones
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.attention import FEWEST_KEYS, STATISTICS, attention_body, extra_outputs
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import Bound, Index, Mask, lanes, ravel, variable, within
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
from cltrain.engine.kernels.nvidia.tensor_maps import PANEL, Boxes, TensorMaps, axes_of
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.views import behind_views, index_behind_views

LINES = 64
"""A warpgroup's own rows, 16 for each warp."""
SHORT = 512
"""Up to this many positions, a group's start and end matter as much as its loop."""
_HELPERS = ("async_copy", "warp_matrix", "warp_softmax", "quick_math")
# The heads that run at once should find this much of their streamed operands in cache.
_CACHED_BYTES = 24 * 2**20


@dataclass(frozen=True)
class Tiling:
    makes: str
    widths: tuple[int, int]
    """Of keys and values."""
    resident: int = 1
    """The groups whose registers fit a compute unit."""
    stretch: int = 32
    """How many streamed lines are multiplied at a time."""
    by_warpgroups: bool = False
    warpgroups: int = 1
    stages: int = 2

    @classmethod
    def of(
        cls, makes: str, widths: tuple[int, int], has_rules: bool, by_warpgroups: bool, length: int
    ) -> Self:
        """Masks and dropout take registers. Both gradients share a launch, and so its size."""
        is_wide, is_output = max(widths) > 64, makes == "output"
        if not by_warpgroups:
            resident = 2 if is_wide else 4 if is_output and not has_rules else 3
            return cls(makes, widths, resident, 64 if is_output else 32)
        if is_wide and is_output and not has_rules:
            return cls(makes, widths, 2, 64, True, 2, 2)
        if is_wide and makes == "queries" and not has_rules and length > SHORT:
            return cls(makes, widths, 1, 128, True, 2, 2)
        if is_wide:
            return cls(makes, widths, 1, 64, True, 2, 4)
        if length <= SHORT:
            return cls(makes, widths, 4, 32 if makes == "keys" else 64, True, 1, 2)
        return cls(makes, widths, 2, 32 if makes == "keys" else 64, True, 2, 4)

    @property
    def lines(self) -> int:
        """Of a stage."""
        return max(self.stretch, LINES)

    @property
    def own_bytes(self) -> int:
        panels = [ceil_div(width, PANEL) for width in self.widths]
        return 8192 * (max(panels) if self.makes == "output" else sum(panels))

    @property
    def stage_bytes(self) -> int:
        return 128 * self.lines * sum(ceil_div(width, PANEL) for width in self.widths)

    @property
    def panel_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.warpgroups * self.own_bytes

    @property
    def local_bytes(self) -> int:
        return self.panel_bytes + (self.makes == "keys") * 24 * self.lines * self.warpgroups + 256


def suits(composite: Tensor, target: Target) -> bool:
    keys, values = composite.inputs[2:4]
    widths = keys.shape[3], values.shape[3]
    in_registers = all(width % 8 == 0 and width <= 128 for width in widths)
    fits = Tiling("keys", widths).local_bytes <= target.local_bytes
    return in_registers and keys.shape[1] >= FEWEST_KEYS and fits


def _position(name: str, length: int, bounds: list[Bound]) -> Index:
    return within(variable(name, length + 3 * LINES), length, bounds)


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


def _in_boxes(x: Tensor) -> tuple[Tensor, Index]:
    at = map(variable, ("sample", "line", "head", "along"), x.shape)
    return behind_views(x), index_behind_views(x, ravel(at, x.shape))


class _Matrix:
    """C for the rows of one head of an operand or a result."""

    boxes: Boxes

    def __init__(self, function: Function, name: str, x: Tensor):
        self._function, self._x = function, x
        self._index, self._mask = _element(x)
        self.name, self.positions = name, x.shape[1]
        self.blocks, self.panels = ceil_div(x.shape[3], 16), ceil_div(x.shape[3], PANEL)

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
    for name, per_query in zip(("mean", "peak", "log_total"), rules[2:], strict=False):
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
    extra, (samples, _, heads, key_width) = extra_outputs(kernel), operands[0].shape
    rules, widths = node.inputs[len(operands) :], (key_width, operands[2].shape[3])
    drops = not all_ones(rules[1])
    has_rules = node.attrs["masked"] or drops
    by_warpgroups = target.bulk_copies and all(axes_of(*_in_boxes(x)) for x in operands)
    longest = max(x.shape[1] for x in operands)
    tiling, maps = Tiling.of(makes, widths, has_rules, by_warpgroups, longest), TensorMaps(function)
    named = dict(zip(("queries", "keys", "values", "gradient"), operands, strict=False))
    results = {"result": node, **({"second": extra["values"]} if "values" in extra else {})}
    matrices = {name: _Matrix(function, name, x) for name, x in (named | results).items()}
    if by_warpgroups:
        for name, x in named.items():
            is_own = (name in ("keys", "values")) == (makes == "keys")
            matrices[name].boxes = Boxes(maps, *_in_boxes(x), LINES if is_own else tiling.lines)
        maps.declare()
    own_groups, most = (
        ceil_div(node.shape[1], LINES * tiling.warpgroups),
        _CACHED_BYTES // (2 * longest * sum(widths)),
    )
    code = render(
        "attention",
        **matrices,
        **_score_rules(function, rules),
        saved={name: function.pointer(extra[name]) for name in STATISTICS if name in extra},
        makes=makes,
        causal=node.attrs["causal"],
        masked=node.attrs["masked"],
        drops=drops,
        tiling=tiling,
        maps=maps,
        scale=key_width**-0.5,
        heads=heads,
        own_groups=own_groups,
        band=next(n for n in range(max(most, 1), 0, -1) if samples * heads % n == 0)
        if node.attrs["causal"]
        else 1,
        dtype=node.dtype,
        pair_type=function.half_helpers(node.dtype, 2),
    )
    for name in (*_HELPERS, "warpgroup_pipeline") if by_warpgroups else _HELPERS:
        function.helpers[f"{name} {node.dtype}"] = render(name, dtype=node.dtype)
    products = {"output": (1, 1), "queries": (2, 1), "keys": (2, 2)}[makes]
    body = attention_body(function, code, own_groups, 128 * tiling.warpgroups, products)
    return replace(body, local_bytes=tiling.local_bytes, resident=tiling.resident, may_chain=not maps)
