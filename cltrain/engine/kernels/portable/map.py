"""The map family: every output element on its own. Pooling is a map too, with its window unrolled."""

from cltrain.engine.graph.dtypes import ITEM_BYTES
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression, overlapping_width, widest
from cltrain.engine.kernels.index import row_lanes, variable
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two


def vector_limit(kernel: Kernel, target: Target, elements: int) -> int:
    """A CPU's register; on a GPU, 16 bytes of the narrowest float that is streamed."""
    if target.kind == "cpu":
        return target.vector_width
    streamed = [node for node in (*kernel.reads, *kernel.writes) if 4 * node.size >= elements]
    return 8 if any(ITEM_BYTES[node.dtype] == 2 for node in streamed) else 4


def _vectors_per_item(vectors: int, target: Target) -> int:
    if target.kind == "cpu":
        return min(max(floor_power_of_two(vectors / target.busy_items), 64), 1024, vectors)
    # Several at a time keep more loads in flight.
    return min(floor_power_of_two(vectors / target.busy_items), 4)


def _fitting_width(kernel: Kernel, target: Target, limit: int) -> int:
    """Of the GPUs' compilers only NVIDIA's puts off a large window's loads where the registers run out."""
    if target.kind == "cpu" or target.nvidia_arch:
        return limit
    block = Expression(Function(kernel, target), 1)
    for node in kernel.writes:
        block.write(node, variable("element", kernel.domain[0]))
    lane_bytes = sum(ITEM_BYTES[node.dtype] for node, _ in block.loaded if node.size > 1)
    return min(limit, floor_power_of_two(4 * target.registers * target.held_share / max(lane_bytes, 1)))


def generate_map(kernel: Kernel, target: Target) -> Body:
    (elements,) = kernel.domain
    limit = _fitting_width(kernel, target, vector_limit(kernel, target, elements))
    # Values for each channel, and windows, are consecutive only within a row.
    by_rows = any(1 < node.size != elements for node in kernel.reads)
    row = next((x.shape[-1] for x in (*kernel.writes, *kernel.reads) if x.ndim and x.shape[-1] > 1), 1)
    overlapping = overlapping_width(kernel, target, row, limit) if by_rows and elements % row == 0 else 0
    row = row if overlapping else elements

    def build(width: int) -> tuple[Body, list[Expression]]:
        function, size = Function(kernel, target), target.group_size
        vectors = elements // row * ceil_div(row, width)
        per_item = _vectors_per_item(vectors, target)
        groups = ceil_div(vectors, per_item * size)
        group, step, item = variable("group", groups), variable("step", per_item), variable("item", size)
        if target.kind == "gpu" and vectors % per_item == 0:
            # Steps that are whole rows apart share the per-channel values, for any number of channels.
            counter, end = group * size + item, vectors // per_item
            position = step * end + counter
        else:
            position = counter = (group * per_item + step) * size + item
            end = vectors
        block = Expression(function, width)
        for node in kernel.writes:
            block.write(node, row_lanes(position, row, width))
        code = render(
            "map",
            block=block,
            per_item=per_item,
            counter=block.index(counter),
            end=end if counter.high >= end else None,
            unroll=target.kind == "gpu",
        )
        summary = f"{elements} elements in vectors of {width}, {per_item} per item."
        return Body("map", summary, code, function.parameters, function.helpers, groups, size), [block]

    return widest(limit, row, build, overlapping)
