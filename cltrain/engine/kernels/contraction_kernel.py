"""The contraction family: a schedule's main loop, between operand loads and an epilogue."""

from dataclasses import replace
from typing import Any

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.cpu.contraction import register_values
from cltrain.engine.kernels.cpu.schedules import RegisterTiles
from cltrain.engine.kernels.epilogue import Epilogue, Fetching
from cltrain.engine.kernels.expression import Expression, widest
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.nvidia.bulk import TEAM, BulkTiles, bulk_values
from cltrain.engine.kernels.nvidia.schedules import PatchTiles, WarpgroupTiles
from cltrain.engine.kernels.operands import Layout, Operand, layout_of, patch_address
from cltrain.engine.kernels.portable.depthwise import depthwise_values
from cltrain.engine.kernels.portable.map import vector_limit
from cltrain.engine.kernels.portable.schedules import LocalTiles
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div


def _epilogue(function: Function, node: Tensor, schedule: Schedule) -> Epilogue:
    fetching: Fetching = "early" if isinstance(schedule, WarpgroupTiles | LocalTiles) else "late"
    fetching = "ahead" if isinstance(schedule, BulkTiles) else fetching

    def build(width: int) -> tuple[Epilogue, list[Expression]]:
        epilogue = Epilogue(function, width, fetching)
        return epilogue, epilogue.blocks

    run = schedule.block.column_run if isinstance(schedule, LocalTiles) else schedule.columns
    limit = min(vector_limit(function.kernel, function.target, node.size), run & -run)
    if fetching == "ahead" and any(
        x.dtype == "float32" and x.size == node.size for x in function.kernel.writes
    ):
        limit = min(limit, 4)  # A wider vector takes two stores, each of half of every sector.
    return widest(limit, describe(node).columns, build)


def _tiled_values(function: Function, node: Tensor, schedule: Schedule) -> dict[str, object]:
    """The operands and the epilogue of a schedule that stages tiles."""
    if isinstance(schedule, RegisterTiles):
        return register_values(function, node, schedule)
    target, epilogue = function.target, _epilogue(function, node, schedule)
    values: dict[str, object] = {"epilogue": epilogue}
    if isinstance(schedule, BulkTiles):
        return values | bulk_values(function, node, schedule, bool(epilogue.rounds_to))
    for which, side in enumerate((schedule.staged_rows, schedule.columns)):
        layout = layout_of(node, which, schedule.load_width(target))
        line = schedule.depth if layout.along_depth else side
        layout = Layout(layout.along_depth, min(layout.width, line & -line))
        values["ab"[which]] = Operand(function, node, which, layout, (side, schedule.depth))
    if isinstance(schedule, PatchTiles):
        values["patch_address"] = patch_address(function, node)
    return values


def generate_contraction(kernel: Kernel, target: Target) -> Body:
    node = kernel.roots[0]
    product = describe(node)
    schedule: Schedule = kernel.schedule or node.attrs["schedule"]
    function = Function(kernel, target)
    covered = schedule.covered(product)
    steps = [ceil_div(depth, schedule.depth) for depth in covered.depths]
    values: dict[str, Any] = {
        "groups": schedule.tiles(product),
        "flops": product.flops,
        "product": product,
        "tile": schedule,
        "target": target,
        "dtype": node.inputs[0].dtype,
        "group_size": schedule.group_size(target),
        "row_tiles": ceil_div(covered.rows, schedule.rows),
        "column_tiles": ceil_div(product.columns, schedule.columns),
        "steps": steps[0] if len(set(steps)) == 1 else f"{function.table(tuple(steps))}[batch]",
        "steps_per_split": ceil_div(max(steps), schedule.splits),
        **(
            depthwise_values(function, node) if product.depthwise else _tiled_values(function, node, schedule)
        ),
    }
    if isinstance(schedule, BulkTiles) and schedule.columns > TEAM * values["epilogue"].width:
        # Each item of the epilogue's team keeps to one vector of columns.
        narrower = replace(schedule, columns=schedule.columns // 2)
        return generate_contraction(replace(kernel, schedule=narrower), target)
    code = render(schedule.template, **values)
    for name in schedule.helpers:
        function.helpers[f"{name} {values['dtype']}"] = render(name, **values)
    return Body(
        node.op,
        f"{product}, by {schedule}.",
        code,
        function.parameters,
        function.helpers,
        groups=values["groups"],
        group_size=values["group_size"],
        local_bytes=schedule.local_bytes(target),
        flops=values["flops"],
        resident=schedule.resident(target),
        attribute=schedule.attribute(target),
    )
