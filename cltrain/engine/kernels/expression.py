"""Computes a tensor at an index, inlining everything between it and the stored tensors."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from cltrain.engine.graph.dtypes import FLOATS, HALVES, DType
from cltrain.engine.graph.primitives import REDUCTIONS
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels import syntax
from cltrain.engine.kernels.block import Block, Function
from cltrain.engine.kernels.index import LANE, Index, Mask, variable
from cltrain.engine.kernels.kernel import Kernel
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value, literal, register_type, widen
from cltrain.engine.kernels.target import Target, floor_power_of_two, halvings
from cltrain.engine.kernels.views import ALIASES, INDEX_MAPS, reduced_indices, source_index

COMBINE = {"sum": "add", "max": "maximum"}
QUICK_MATH = frozenset({"erf", "exp", "maximum", "minimum"})
T = TypeVar("T")


class Expression(Block):
    def __init__(
        self, function: Function, width: int, known: Mapping[Tensor, Value] | None = None, prefix: str = "t"
    ):
        """`known` holds the results of the kernel's main loop, which fusion lets be read only in place."""
        super().__init__(function, width, prefix)
        self._known = known or {}
        self._values: dict[tuple[Tensor, Index, Mask], Value] = {}

    def value(self, node: Tensor, index: Index, mask: Mask = ()) -> Value:
        if node in self._known:
            return self._known[node]
        key = (node, index, mask)
        if key not in self._values:
            stored = node in self.function.kernel.reads or node.op == "joined"
            self._values[key] = self.load(*key) if stored else self._compute(*key)
        return self._values[key]

    def vector(self, node: Tensor, index: Index, mask: Mask = ()) -> str:
        return widen(self.value(node, index, mask), self.width).text

    def write(self, node: Tensor, index: Index) -> None:
        self.store(node, index, self.value(node, index))

    def _compute(self, node: Tensor, index: Index, mask: Mask) -> Value:
        if node.op == "full":
            return literal(node.attrs["value"], node.dtype)
        if node.op == "iota":
            if index.per_lane:
                return self._iota_lanes(index)
            return self.let(self.index(index), "int32", 1)
        if node.op in ALIASES or node.op in INDEX_MAPS:
            source, bounds = source_index(node, index)
            shown = self.value(node.inputs[0], source, mask + bounds)
            fill = literal(node.attrs.get("value", 0), node.dtype)
            return self._where(self.mask(bounds), shown, fill) if bounds else shown
        if node.op in REDUCTIONS:
            parts = [self.value(node.inputs[0], at, mask) for at in reduced_indices(node, index)]
            total = parts[0]
            for part in parts[1:]:
                total = self._apply(COMBINE[node.op], node.dtype, total, part)
            return total
        if node.op == "gather":
            return self._gather(node, index, mask)
        operands = [self.value(source, index, mask) for source in node.inputs]
        if node.op == "cast":
            return self._cast(operands[0], node.dtype)
        if node.op == "where":
            return self._where(*operands)
        if node.op in ("floordiv", "mod"):
            return self._divide(*operands)[node.op == "mod"]
        return self._apply(node.op, node.dtype, *operands)

    def _quick(self, op: str, dtype: DType, width: int, operands: tuple[Value, ...]) -> Value:
        self.function.helpers["quick_math"] = render("quick_math")
        by_lane = (
            ", ".join(f"{x.text}.s{lane:x}" if x.width > 1 else x.text for x in operands)
            for lane in range(width)
        )
        calls = ", ".join(f"quick_{op}({arguments})" for arguments in by_lane)
        return self.let(f"({register_type(dtype, width)})({calls})", dtype, width)

    def _iota_lanes(self, index: Index) -> Value:
        if (start := index.first_lane()) is None:
            return self.let(self.by_lane("int", self.index(index)), "int32", self.width)
        steps = f"(int{self.width})({', '.join(map(str, range(self.width)))})"
        return self.let(f"{steps} + ({self.index(start)})", "int32", self.width)

    def _apply(self, op: str, dtype: DType, *operands: Value) -> Value:
        width = max(x.width for x in operands)
        if op == "div" and operands[0] == literal(1, "float32") and self.function.target.nvidia_arch:
            return self._quick("reciprocal", dtype, width, operands[1:])
        if op in QUICK_MATH and dtype in FLOATS and self.function.target.nvidia_arch:
            return self._quick(op, dtype, width, operands)
        return self.let(syntax.operation(op, [widen(x, width) for x in operands]), dtype, width)

    def _where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        width = max(condition.width, if_true.width, if_false.width)
        text = syntax.select(condition, widen(if_true, width).text, widen(if_false, width).text)
        return self.let(text, if_true.dtype, width)

    def _cast(self, value: Value, dtype: DType) -> Value:
        if dtype == value.dtype and value.bits:
            return value
        if dtype in HALVES:
            return self.round(self._cast(value, "float32"), dtype)
        if dtype == "float32" and value.dtype in (*HALVES, "float32"):
            return Value(value.text, dtype, value.width)
        return self.let(syntax.conversion(value, dtype), dtype, value.width)

    def _divide(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Quotient and remainder, rounded down as in Python. Both are 0 for a divisor of 0, as in NumPy."""
        dtype, apply = a.dtype, self._apply
        zero, one = literal(0, dtype), literal(1, dtype)
        by_zero = apply("equal", "bool", b, zero)
        a, b = self._where(by_zero, zero, a), self._where(by_zero, one, b)
        quotient = apply("div", dtype, a, b)
        rest = apply("sub", dtype, a, apply("mul", dtype, quotient, b))
        signs_differ = apply("less", "bool", apply("xor", dtype, rest, b), zero)
        back = self._where(apply("equal", "bool", rest, zero), zero, self._where(signs_differ, one, zero))
        return apply("sub", dtype, quotient, back), apply("add", dtype, rest, apply("mul", dtype, back, b))

    def _gather(self, node: Tensor, index: Index, mask: Mask) -> Value:
        table, rows = node.inputs
        row_size = table.size // table.shape[0]
        chosen = self.value(rows, index // row_size, mask)
        row = self._apply("maximum", "int32", chosen, literal(0, "int32"))
        row = self._apply("minimum", "int32", row, literal(table.shape[0] - 1, "int32"))
        name = f"((const int *)&{row.text})[{LANE}]" if row.width > 1 else row.text
        return self.value(
            table, variable(name, table.shape[0], row.width > 1) * row_size + index % row_size, mask
        )


def overlapping_width(kernel: Kernel, target: Target, length: int, limit: int) -> int:
    """Of a CPU's vectors that overlap at the end of a row, if those that divide it are much narrower; else 0.

    Some elements are then made twice, so the kernel must not overwrite what it reads.
    """
    width = min(limit, floor_power_of_two(length))
    in_place = {*map(kernel.buffer_of, kernel.writes)} & {*map(kernel.buffer_of, kernel.reads)}
    return width if target.kind == "cpu" and width > 2 * (length & -length) and not in_place else 0


def widest(
    limit: int, length: int, build: Callable[[int], tuple[T, list[Expression]]], overlapping: int = 0
) -> T:
    """`build`'s result at the widest vector that overlaps or divides `length`, and loads without lane loops.

    Where only scalars avoid them, a few lane loops beside whole-vector work are the better trade.
    """
    widths = [width for width in halvings(limit) if length % width == 0 or width == overlapping]
    fallback = None
    for width in widths:
        result, blocks = build(width)
        lane_loops = sum(block.lane_loops for block in blocks)
        if not lane_loops:
            return fallback if width == 1 and fallback is not None else result
        if fallback is None and lane_loops <= 2:
            fallback = result
    raise AssertionError("scalars need no lane loops")
