"""The scatter family: adds rows of values to the rows that their indices name, without atomics.

A group owns every n-th row of the result. It reads all the indices, and adds the values that are its
own in an order that depends on their positions alone.
"""

from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression, widest
from cltrain.engine.kernels.index import lanes, variable
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.portable.map import vector_limit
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
        blocks = ceil_div(across, target.group_size)
        owners = floor_power_of_two(min(target.busy_items / target.group_size / blocks, rows))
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
        size = target.group_size
        body = Body("scatter", summary, code, function.parameters, function.helpers, owners * blocks, size)
        body.local_bytes, body.resident = 4 * size * (size > 1), 4
        return body, [value]

    return widest(
        min(vector_limit(kernel, target, values.size), 4 if target.kind == "gpu" else 16), columns, build
    )
