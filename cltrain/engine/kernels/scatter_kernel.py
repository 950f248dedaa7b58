"""The scatter family: adds rows of values to the rows that their indices name, without atomics.

Each item owns one vector of columns in every n-th row of the result. It reads all the indices in
order and adds the values that are its own, so sums have a fixed order.
"""

from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression, widest
from cltrain.engine.kernels.index import lanes, variable
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.map_kernel import vector_limit
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import register_type
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two


def generate_scatter(kernel: Kernel, target: Target) -> Body:
    (node,) = kernel.roots
    values, indices = node.inputs
    rows, columns = node.shape[0], node.size // node.shape[0]

    def build(width: int) -> tuple[Body, list[Expression]]:
        function, across = Function(kernel, target), columns // width
        # Every further owner reads all the indices once more.
        owners = floor_power_of_two(min(target.busy_items / 4 / across, rows))
        source = variable("source", indices.size)
        index, value = Expression(function, 1, prefix="i"), Expression(function, width)
        row = index.vector(indices, source)
        term = value.vector(values, source * columns + lanes(variable("column", across), width))
        code = render(
            "scatter",
            out=function.pointer(node),
            c_type=register_type(node.dtype, width),
            rows=rows,
            across=across,
            owners=owners,
            sources=indices.size,
            group_size=target.group_size,
            index=index,
            row=row,
            value=value,
            term=term,
        )
        summary = f"{indices.size} rows of {columns} into {rows}, in vectors of {width}, by {owners} owners."
        groups = ceil_div(owners * across, target.group_size)
        return Body(
            "scatter", summary, code, function.parameters, function.helpers, groups, target.group_size
        ), [value]

    return widest(vector_limit(kernel, target, values.size), columns, build)
