"""The attention family: the output, the queries' gradient, or the keys' and values' gradients.

Inputs: queries, keys, values, [the output's gradient,] which scores are seen, the weights' factors,
[the mean of the weights' gradients, the output kernel's second result]. That second result is the
base-2 logarithm of each softmax's denominator; the second result of the keys' kernel is for the values.
"""

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import Bound, Index, Mask, lanes, ravel, variable, within
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.views import behind_views, index_behind_views

GROUP_SIZE = 128
OWN_ROWS = GROUP_SIZE // 2
"""16 for each warp."""
STEP_LINES = 64
# Below this the scores are too few to matter.
FEWEST_KEYS = 32


def _local_bytes(key_width: int, value_width: int) -> int:
    """Two stages of two operands, whose lines are padded to 16 values and then by 8."""
    return 4 * STEP_LINES * sum(ceil_div(width, 16) * 16 + 8 for width in (key_width, value_width))


def suits(composite: Tensor, target: Target) -> bool:
    keys, values = composite.inputs[2:4]
    widths = keys.shape[3], values.shape[3]
    in_registers = all(width % 8 == 0 and width <= 128 for width in widths)
    return in_registers and keys.shape[1] >= FEWEST_KEYS and _local_bytes(*widths) <= target.local_bytes


def _element(x: Tensor, width: int) -> tuple[Index, Mask]:
    """In the C variables `sample`, `position`, `head` and `vector`."""
    bounds = list[Bound]()
    position = within(variable("position", ceil_div(x.shape[1], OWN_ROWS) * OWN_ROWS), x.shape[1], bounds)
    feature = within(
        lanes(variable("vector", ceil_div(x.shape[3], 16) * 16 // width), width), x.shape[3], bounds
    )
    at = [variable("sample", x.shape[0]), position, variable("head", x.shape[2]), feature]
    return ravel(at, x.shape), tuple(bounds)


def lies_in_vectors(x: Tensor) -> bool:
    """Whether each 8 features are neighbours in memory, and aligned."""
    start = index_behind_views(x, _element(x, 8)[0]).first_lane()
    return start is not None and start.is_multiple_of(8)


class _Matrix:
    """C for the rows of one head of an operand or a result."""

    def __init__(self, function: Function, name: str, x: Tensor):
        self._function, self._x = function, x
        self.name, self.positions = name, x.shape[1]
        self.blocks = ceil_div(x.shape[3], 16)
        self.stride = 32 * self.blocks + 16
        """Bytes from line to line in local memory. An odd number of 16 spreads the lines over all banks."""

    @property
    def pointer(self) -> str:
        return self._function.pointer(self._x)

    def as_address(self) -> str:
        """Statements that declare `inside` and `source`, for 8 values."""
        block, (index, mask) = Expression(self._function, 8), _element(self._x, 8)
        start = index_behind_views(self._x, index).first_lane()
        assert start is not None
        block.address(behind_views(self._x), start, mask)
        return str(block)

    def as_pair(self) -> str:
        """Statements that set `bits` to two values as stored."""
        block, (index, mask) = Expression(self._function, 2), _element(self._x, 2)
        raw, _ = block.load_raw(behind_views(self._x), index_behind_views(self._x, index), mask)
        return f"{block}\nbits = {raw};"

    def store_pair(self) -> str:
        """Statements that store `pair`."""
        if self._x not in self._function.kernel.writes:
            return ""
        block, (index, mask) = Expression(self._function, 2), _element(self._x, 2)
        block.store(self._x, index, Value("pair", "float32", 2))
        return f"if ({block.condition(mask)}) {{\n{block}\n}}"


def _score_rules(function: Function, rules: tuple[Tensor, ...]) -> Expression:
    """Statements that declare what the score of `query` and `key` needs beside the operands."""
    block, bounds, shape = Expression(function, 1), list[Bound](), rules[0].shape
    query, key = (
        within(variable(name, ceil_div(length, OWN_ROWS) * OWN_ROWS), length, bounds)
        for name, length in zip(("query", "key"), shape[2:], strict=True)
    )
    row = ravel([variable("sample", shape[0]), variable("head", shape[1]), query], shape[:3])
    mask, at = tuple(bounds), row * shape[3] + key
    block.append(f"const bool seen = ({block.condition(mask)}) & {block.vector(rules[0], at, mask)};")
    block.append(f"const float kept = {block.vector(rules[1], at, mask)};")
    query_mask = mask[:1] if shape[2] % OWN_ROWS else ()
    for name, per_query in zip(("mean", "log_total"), rules[2:], strict=False):
        block.append(f"const float {name} = {block.vector(per_query, row, query_mask)};")
    return block


def generate_attention(kernel: Kernel, target: Target) -> Body:
    node, function = kernel.roots[0], Function(kernel, target)
    makes, operands = node.attrs["makes"], operands_of(node)
    second = next((root for root in kernel.writes if root is not node), None)
    names = ("queries", "keys", "values", "gradient")
    matrices = {name: _Matrix(function, name, x) for name, x in zip(names, operands, strict=False)}
    (samples, queries, heads, key_width), (_, keys, _, value_width) = operands[0].shape, operands[2].shape
    own_blocks = ceil_div(node.shape[1], OWN_ROWS)
    code = render(
        "attention",
        **matrices,
        makes=makes,
        result=_Matrix(function, "result", node),
        second=None if second is None else _Matrix(function, "second", second),
        rules=_score_rules(function, node.inputs[len(operands) :]),
        scale=key_width**-0.5,
        heads=heads,
        own_blocks=own_blocks,
        own_rows=OWN_ROWS,
        step_lines=STEP_LINES,
        stretch=64 if makes == "output" else 32,
        group_size=GROUP_SIZE,
        dtype=node.dtype,
        pair_type=function.half_helpers(node.dtype, 2),
    )
    for name in ("async_copy", "warp_matrix", "warp_softmax"):
        function.helpers[f"{name} {node.dtype}"] = render(name, dtype=node.dtype)
    widths = {"output": (1, 1), "queries": (2, 1), "keys": (2, 2)}[makes]
    return Body(
        "attention",
        f"for the {makes}; {samples} x {heads} heads, {queries} queries, {keys} keys of width {key_width}.",
        code,
        function.parameters,
        function.helpers,
        groups=samples * heads * own_blocks,
        group_size=GROUP_SIZE,
        local_bytes=_local_bytes(key_width, value_width),
        flops=2 * samples * heads * queries * keys * (widths[0] * key_width + widths[1] * value_width),
        resident=3,
    )
