"""What a contraction does with its results before they leave the tile: elementwise work and column sums."""

from collections.abc import Mapping
from typing import Literal

from cltrain.engine.graph.dtypes import HALVES, ITEM_BYTES, DType
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import LANE, Bound, Index, Mask, row_lanes, variable
from cltrain.engine.kernels.kernel import TILE_SUMS, Kernel, expression_inputs
from cltrain.engine.kernels.syntax import Value, register_type
from cltrain.engine.kernels.target import ceil_div


def sole_rounding(kernel: Kernel) -> DType | None:
    """The 16-bit type to which the product is rounded before any other use, if there is one."""
    product = kernel.roots[0]
    inlined = topological(kernel.writes, lambda node: () if node in kernel.reads else expression_inputs(node))
    users = [node for node in inlined if product in expression_inputs(node)]
    if product in kernel.writes or len(users) != 1 or users[0].dtype not in HALVES:
        return None
    return users[0].dtype


class _FetchingEarly(Expression):
    """Leaves the loads at its own position to `early`, which keeps them in arrays by `turn`."""

    def __init__(self, function: Function, width: int, known: Mapping[Tensor, Value], own: Index):
        super().__init__(function, width, known)
        self._own = own
        self.early = Expression(function, width)
        self.arrays: dict[str, str] = {}
        """The C type of each."""

    def load_raw(self, node: Tensor, index: Index, mask: Mask) -> tuple[str, int]:
        if index != self._own or mask:
            return super().load_raw(node, index, mask)
        return self._fetched(node, index)

    def _fetched(self, node: Tensor, index: Index) -> tuple[str, int]:
        (raw, width), name = self.early.load_raw(node, index, ()), f"early{len(self.arrays)}"
        self.arrays[name] = self.function.stored_type(node.dtype, width)
        self.early.append(f"{name}[turn] = {raw};")
        return f"{name}[turn]", width


class _FetchingAhead(_FetchingEarly):
    """Leaves every plain load to `early`, or to `fixed` if all rows share it."""

    def __init__(self, function: Function, width: int, known: Mapping[Tensor, Value], own: Index):
        super().__init__(function, width, known, own)
        self.fixed = Expression(function, width, prefix="f")
        self.words = 0
        """The registers that one row's early loads fill."""

    def load_raw(self, node: Tensor, index: Index, mask: Mask) -> tuple[str, int]:
        if mask or not index.variables() <= {"batch", "split", "row", "column", LANE}:
            return Expression.load_raw(self, node, index, mask)
        if "row" not in index.variables():
            return self.fixed.load_raw(node, index, mask)
        name, width = self._fetched(node, index)
        self.words += ceil_div(width * ITEM_BYTES[node.dtype], 4)
        return name, width


Fetching = Literal["late", "early", "ahead"]


class Epilogue:
    """C for one vector of columns, number `column`, which a template runs in three parts.

    `start` sees `first_product`, of the tile's row `first_row`; `step` sees `product`, of `row`;
    `finish` stores `sums`, which the template has added up over the tile's `tile_rows` rows.
    Unless `fetching` is late, a product that is only used rounded arrives so, and as `product_bits` too.
    """

    def __init__(self, function: Function, width: int, fetching: Fetching = "late"):
        kernel = function.kernel
        node = kernel.roots[0]
        self._node, self._product = node, describe(node)
        self.width = width
        self.c_type = register_type("float32", width)
        self.sums: list[str] = []
        self.start = Expression(function, width, {node: Value("first_product", "float32", width)}, "s")
        self.rounds_to = sole_rounding(kernel)
        (index, mask), known = self._index("row"), {node: Value("product", "float32", width)}
        if fetching != "late" and self.rounds_to:
            known[node] = Value("product", self.rounds_to, width, bits="product_bits")
        fetcher = {"early": _FetchingEarly, "ahead": _FetchingAhead}.get(fetching)
        self.step = fetcher(function, width, known, index) if fetcher else Expression(function, width, known)
        self.finish = Expression(function, width)
        self.shifts: list[str] = []
        self._function = function

        self._guard = Expression(function, width, prefix="g")
        self.inside = self._guard.condition(mask)
        summands = dict.fromkeys(root.inputs[0] for root in kernel.writes if root.op == "tile_deviation")
        moments = {summand: self._moments(summand, index) for summand in summands}
        for root in kernel.writes:
            if root.op not in TILE_SUMS:
                self.step.write(root, index)
                continue
            summand = root.inputs[0]
            total = (
                moments[summand][root.op]
                if summand in moments
                else self._sum(self.step.vector(summand, index))
            )
            at = variable("tile_number", root.shape[1]) * self._product.columns + self._columns()
            self.finish.store(root, at, Value(total, "float32", width))

    def _moments(self, summand: Tensor, index: Index) -> dict[str, str]:
        """Both kinds of tile sum. From the tile's first row, a large mean cancels before squaring."""
        shift = f"shift{len(self.shifts)}"
        self.shifts.append(shift)
        self.start.append(f"{shift} = {self.start.vector(summand, self._index('first_row')[0])};")
        offset = self.step.let(f"{self.step.vector(summand, index)} - {shift}", "float32", self.width).text
        offsets, squares = self._sum(offset), self._new_sum()
        self.step.append(f"{squares} = mad({offset}, {offset}, {squares});")
        return {
            "tile_sum": f"{offsets} + {shift} * (float)tile_rows",
            "tile_deviation": f"fmax({squares} - {offsets} * {offsets} / (float)tile_rows, 0.0f)",
        }

    @property
    def blocks(self) -> list[Expression]:
        """Those in which `step` loads."""
        step = self.step
        return [step, step.early, step.fixed] if isinstance(step, _FetchingAhead) else [step]

    @property
    def guard(self) -> str:
        """Statements that `inside` needs."""
        return str(self._guard)

    def prefetches(self) -> str:
        """PTX that asks the L2 cache for the tensors which `step` reads at its own position."""
        assert isinstance(self.step, _FetchingEarly)
        block = Expression(self._function, self.width)
        for node, index in self.step.early.loaded:
            address = block.pointer_to(node, index.first_lane() or index)
            block.append(f'asm volatile("prefetch.global.L2 [%0];" :: "l"({address}));')
        return str(block)

    def half_type(self, width: int) -> str:
        assert self.rounds_to is not None
        return self._function.half_helpers(self.rounds_to, width)

    def _new_sum(self) -> str:
        self.sums.append(f"sum{len(self.sums)}")
        return self.sums[-1]

    def _sum(self, term: str) -> str:
        name = self._new_sum()
        self.step.append(f"{name} += {term};")
        return name

    def _columns(self) -> Index:
        columns = self._product.columns
        return row_lanes(variable("column", ceil_div(columns, self.width)), columns, self.width)

    def _index(self, row: str) -> tuple[Index, Mask]:
        product, bounds = self._product, list[Bound]()
        splits = self._node.attrs["schedule"].splits
        index = product.out(
            variable("batch", product.batch), variable(row, product.rows), self._columns(), bounds
        )
        return index + variable("split", splits) * (self._node.size // splits), tuple(bounds)
