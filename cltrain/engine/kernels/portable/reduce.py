"""The reduce family: sums and maxima over the middle axis of (outer, length, inner).

A team of items shares each result. Reductions that depend on each other run as successive passes, so
softmax or layer norm is one kernel. Vectors lie along `inner`, or along `length` where inner is 1.
"""

from dataclasses import dataclass

from cltrain.engine.graph.dtypes import FLOATS, Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels import syntax
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import COMBINE, Expression, overlapping_width, widest
from cltrain.engine.kernels.index import lanes, row_lanes, variable
from cltrain.engine.kernels.kernel import Body, Kernel, needs_loop
from cltrain.engine.kernels.portable.map import vector_limit
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value, literal, register_type
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two


@dataclass(frozen=True)
class Total:
    """One running reduction, as the template sees it."""

    node: Tensor
    name: str
    width: int

    def c_type(self, width: int | None = None) -> str:
        return register_type(self.node.dtype, width or self.width)

    @property
    def identity(self) -> str:
        lowest = float("-inf") if self.node.dtype in FLOATS else -(2**31) * (self.node.dtype == "int32")
        return literal(0 if self.node.op == "sum" else lowest, self.node.dtype).text

    def combine(self, a: str, b: str) -> str:
        return syntax.operation(COMBINE[self.node.op], [Value(x, self.node.dtype) for x in (a, b)])


def chunk_length(domain: Shape, target: Target, read_twice: bool) -> int:
    """How much of a long reduction one team should take; the partial results are reduced again."""
    outer, length, inner = domain
    if target.kind == "cpu":
        # Short runs keep float32 sums accurate, and keep a chunk in cache for its second pass.
        if inner == 1:
            return length if length <= 16384 else 4096
        large = length > 2048 or (length > 256 and outer * length * inner > 2**18)
        return min(max(8192 // inner, 64), 256) if large else length
    size, across = target.group_size, ceil_div(inner, 4)
    enough_results = outer * across * size // min(across, 32) >= target.busy_items and length <= 256 * size
    large = outer * length * inner > 2**19
    if length <= max(32 * size // min(across, 2), 64) // (8 if large else 1) or enough_results:
        return length
    team = max(size // min(ceil_div(inner, 8), 32), 1)
    per_item = outer * length * ceil_div(inner, 8) // target.busy_items
    most = 8 if read_twice else 32  # The second pass should find the chunks of all running groups in cache.
    return min(max(team * min(max(floor_power_of_two(per_item), 4), most), 64), length)


def _team_size(results: int, steps: int, across: int, target: Target) -> int:
    """Enough items to fill the device, while neighbouring items still read neighbouring memory."""
    size = target.group_size
    largest = size // min(across, 8)
    if results * largest < target.compute_units * size // 4 and steps > 4 * largest:
        largest = size // min(across, 2)  # Too few groups: waiting for memory matters more than wasting it.
    wanted = min(2 * target.busy_items // results, steps // 2)
    along_a_row = min(32, 2 * steps - 1) if across == 1 else 1
    if across == 1 and results * 16 >= target.busy_items:
        # Rows are plentiful, so a team is small enough for all its members to have several turns.
        along_a_row, wanted = min(max(steps // 3, 4), along_a_row), 1
    return floor_power_of_two(min(max(wanted, steps // 32, along_a_row), largest))


def _passes(kernel: Kernel) -> dict[Tensor, int]:
    """For each node, how many passes must be complete before it can be computed."""
    after: dict[Tensor, int] = {}
    for node in topological(kernel.roots, lambda node: () if node in kernel.reads else node.inputs):
        own = node not in kernel.reads
        after[node] = max((after[x] for x in node.inputs), default=0) + needs_loop(node) if own else 0
    return after


def _unrolling(
    passes: list[tuple[Expression, list[Total]]], elements: int, turns: int, target: Target
) -> int:
    """Enough turns to keep loads in flight. More would take the registers of other groups."""
    loads = max(sum(16 * node.size >= elements for node, _ in block.loaded) for block, _ in passes)
    most = 4 if loads <= 3 else 2 if loads <= 6 else 1
    if target.nvidia_arch or 4 * loads * turns <= target.registers:
        return most
    # Given a remainder, AMD's compiler unrolls the whole loop, and may start all its loads at once.
    return next(n for n in range(most, 0, -1) if turns % n == 0)


def generate_reduce(kernel: Kernel, target: Target) -> Body:
    outer, length, inner = kernel.domain
    elements, size, after = outer * length * inner, target.group_size, _passes(kernel)
    reductions = [node for node in kernel.roots if needs_loop(node)]
    last = max(after[node] for node in reductions)
    # The state is overwritten only in the last pass, when nothing will read it again.
    written_in = {
        node: last if node.op == "write" else after[node] for node in kernel.writes if node.size == elements
    }

    def build(width: int) -> tuple[Body, list[Expression]]:
        function = Function(kernel, target)
        result_width = width if inner > 1 else 1
        across, steps = ceil_div(inner, result_width), length * result_width // width
        results = outer * across
        result = row_lanes(variable("result", results), inner, result_width)
        step = lanes(variable("step", steps), width // result_width)
        element = (result // inner * length + step) * inner + result % inner

        known: dict[Tensor, Value] = {}
        passes = []
        for number in range(last + (last in written_in.values())):
            block = Expression(function, width, dict(known))
            nodes = [node for node in reductions if after[node] == number + 1]
            totals = [Total(node, f"total{reductions.index(node)}", result_width) for node in nodes]
            for total in totals:
                term = block.let(block.vector(total.node.inputs[0], element), total.node.dtype, width)
                block.append(f"{total.name}_part = {total.combine(total.name + '_part', term.text)};")
                known[total.node] = Value(total.name, total.node.dtype, result_width)
            for node in written_in:
                if written_in[node] == number:
                    block.write(node, element)
            passes.append((block, totals))
        finish = Expression(function, result_width, known)
        for node in kernel.writes:
            if node not in written_in:
                finish.write(node, result)

        if target.kind == "cpu":
            team, per_item = 1, min(max(across if length <= 256 else 1, 1024 // steps, 1), 64, results)
        else:
            team, per_item = _team_size(results, steps, across, target), 1
        in_warp = bool(target.nvidia_arch) and inner == 1 and team <= 32
        code = render(
            "reduce",
            passes=passes,
            finish=finish,
            results=results,
            steps=steps,
            team=team,
            teams=size // team,
            per_item=per_item,
            width=width,
            in_warp=in_warp,
            on_nvidia=bool(target.nvidia_arch),
            along_rows=inner == 1,
            unroll=_unrolling(passes, elements, ceil_div(steps, team), target)
            if target.kind == "gpu"
            else None,
        )
        summary = f"the middle axis of {kernel.domain}, in vectors of {width}, by teams of {team}."
        groups = ceil_div(results, size // team * per_item)
        local_bytes = 4 * result_width * size if team > 1 and not in_warp else 0
        body = Body("reduce", summary, code, function.parameters, function.helpers, groups, size, local_bytes)
        return body, [*(block for block, _ in passes), finish]

    limit = vector_limit(kernel, target, elements)
    limit = min(limit, floor_power_of_two(target.local_bytes / (4 * size)))
    return widest(
        limit, inner if inner > 1 else length, build, overlapping_width(kernel, target, inner, limit)
    )
