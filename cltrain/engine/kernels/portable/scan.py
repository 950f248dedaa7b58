"""The scan family: a whole recurrence in one launch.

Samples do not depend on each other, so each group takes a few of them through all the steps, and keeps their
states. No group waits for another, and the code is the same for any number of steps.
"""

from typing import NamedTuple

from cltrain.engine.graph.scan import Loop
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import ZERO, lanes, variable
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import Value, register_type, suffix
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two, halvings
from cltrain.errors import TooLarge

_MOST_ROWS, _GPU_WIDTH = 8, 4


class Tiling(NamedTuple):
    rows: int
    """Samples in a group."""
    panel: int
    """Columns of the product that are summed together. The kernel is padded to whole panels."""
    splits: int
    """How many of a GPU's items share the sum of one vector of columns."""
    scratch_bytes: int


def tiling(node: Tensor, target: Target) -> Tiling:
    loop: Loop = node.attrs["loop"]
    depth, columns, share = (
        loop.multiplied * loop.units,
        loop.products * loop.units,
        node.shape[0] / target.compute_units,
    )
    if target.kind == "cpu":
        # Half of the vector registers hold sums. Two rows wait for the weights as long as one does.
        sums = 16 if target.vector_width == 16 else 8
        for rows in halvings(min(floor_power_of_two(max(share, min(node.shape[0], 2))), sums // 2)):
            panel = min(sums // rows, 4, ceil_div(columns, target.vector_width)) * target.vector_width
            if (size := 4 * rows * (loop.states * loop.units + columns + panel)) <= target.private_bytes:
                return Tiling(rows, panel, 1, size)
    else:
        panel = ceil_div(columns, _GPU_WIDTH) * _GPU_WIDTH
        for rows in halvings(min(floor_power_of_two(2 * share - 1e-6), _MOST_ROWS)):
            for splits in halvings(
                floor_power_of_two(min(target.group_size * _GPU_WIDTH // panel, depth / 4))
            ):
                if (size := 4 * rows * (depth + splits * panel)) <= target.local_bytes:
                    return Tiling(rows, panel, splits, size)
    raise TooLarge(
        f"{node.origin or 'scan'}: a state of {loop.units:,} units does not fit this device. Use fewer."
    )


def generate_scan(kernel: Kernel, target: Target) -> Body:
    node, function, is_cpu = kernel.roots[0], Function(kernel, target), target.kind == "cpu"
    loop: Loop = node.attrs["loop"]
    (batch, steps, _), units, tile = node.shape, loop.units, tiling(node, target)
    width = next(n for n in halvings(target.vector_width if is_cpu else 1) if units % n == 0)
    position = variable("sample", batch) * steps + variable("time", steps)
    unit = lanes(variable("unit", units // width), width)

    # The sequences are loaded apart from the cell, so that a GPU can wait for them during the product.
    loads, given = Expression(function, width, prefix="s"), []
    for sequence in node.inputs[1:]:
        for first in range(0, sequence.shape[2], units):
            value = loads.value(sequence, position * sequence.shape[2] + first + unit)
            given.append(value._replace(bits=None))
    names = [*(f"product{n}" for n in range(loop.products)), *(f"state{n}" for n in range(loop.states))]
    values = [Value(name, "float32", width) for name in names]
    values += given if is_cpu else [x._replace(text=f"given{n}[turn]") for n, x in enumerate(given)]
    arguments = [placeholder("part", (), value.dtype) for value in values]
    cell = Expression(function, width, dict(zip(arguments, values, strict=True)))
    results = loop.cell(arguments, (), markers=False)
    parts = [*arguments[: len(names)], *(x for result in results for x in result)]
    for output in kernel.writes:
        for n in range(output.shape[2] // units):
            value = cell.value(parts[output.attrs["of"] + n], ZERO)
            cell.store(output, position * output.shape[2] + n * units + unit, value)
    depth, columns = loop.multiplied * units, loop.products * units
    vectors, run = tile.panel // _GPU_WIDTH * tile.splits, ceil_div(depth, tile.splits)
    # Registers hold the rows' sums, and as many weights as fit. The others come from the cache.
    held = min(run, int(target.held_share * target.registers) // _GPU_WIDTH - 2 * tile.rows)
    code = render(
        "cpu_scan" if is_cpu else "scan",
        scan=loop,
        tile=tile,
        batch=batch,
        steps=steps,
        depth=depth,
        columns=ceil_div(columns, tile.panel) * tile.panel,
        weights=function.pointer(node.inputs[0]),
        width=width,
        n=suffix(width),
        register=target.vector_width,
        group_size=target.group_size,
        held=held if vectors <= target.group_size and 3 * held > run else 0,
        loads=loads,
        given=[(register_type(x.dtype), x.text) for x in given],
        after=[cell.vector(state, ZERO) for state in results[0]],
        cell=cell,
    )
    summary = f"{batch} samples of {steps} steps and {units} units, {tile.rows} samples a group."
    body = Body(
        "scan",
        summary,
        code,
        function.parameters,
        function.helpers,
        ceil_div(batch, tile.rows),
        target.group_size,
    )
    body.flops, body.resident, body.local_bytes = (
        2 * batch * steps * depth * columns,
        1,
        0 if is_cpu else tile.scratch_bytes,
    )
    return body
