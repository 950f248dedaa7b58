"""What the templates of a CPU's contraction schedules need, beside the values that all contractions have."""

from cltrain.engine.graph.dtypes import ITEM_BYTES
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.cpu import winograd
from cltrain.engine.kernels.cpu.lines import Lines, Runs
from cltrain.engine.kernels.cpu.schedules import RegisterTiles, WinogradTiles
from cltrain.engine.kernels.epilogue import Epilogue
from cltrain.engine.kernels.expression import Expression, overlapping_width, widest
from cltrain.engine.kernels.operands import layout_of
from cltrain.engine.kernels.target import floor_power_of_two
from cltrain.engine.kernels.views import behind_views


def _epilogue(function: Function, columns: int, tile: RegisterTiles) -> Epilogue:
    def build(width: int) -> tuple[Epilogue, list[Expression]]:
        epilogue = Epilogue(function, width)
        function.unaligned(epilogue.c_type)
        return epilogue, epilogue.blocks

    # A vector may overlap another only within its tile.
    limit = min(function.target.vector_width, floor_power_of_two(columns % tile.columns or columns))
    limit = min(limit, tile.columns & -tile.columns)
    return widest(limit, columns, build, overlapping_width(function.kernel, function.target, columns, limit))


def _panels(function: Function, b: Tensor) -> dict[str, object]:
    source, width = behind_views(b), function.target.vector_width
    vector = function.stored_type(source.dtype, width)
    return {
        "pointer": function.pointer(source),
        "depth": b.size // b.shape[-1],
        "item_bytes": ITEM_BYTES[source.dtype],
        "vector": vector,
        "unpack": "" if source.dtype == "float32" else f"unpack_{vector}",
    }


def register_values(function: Function, node: Tensor, tile: RegisterTiles) -> dict[str, object]:
    product = describe(node)

    def lines(which: int, side: int, depth: int) -> Lines:
        runs = Runs.of(node, product, which, layout_of(node, which, 16))
        return Lines(function, node, which, runs, (side, depth), as_floats=tile.word_terms == 1)

    values: dict[str, object] = {"epilogue": _epilogue(function, product.columns, tile)}
    if product.panel:
        values["panels"] = _panels(function, node.inputs[1])
    if not isinstance(tile, WinogradTiles):
        alike = len(set(product.depths)) == 1
        return values | {
            "a": lines(0, tile.rows, tile.depth),
            "b": lines(1, tile.columns, tile.depth),
            "depth": product.depth if alike else f"{function.table(product.depths)}[batch]",
        }
    assert product.image is not None
    quads, channels = tile.quads_and_channels(product.image)
    patch_width = min(function.target.vector_width, floor_power_of_two(channels))
    function.unaligned(f"float{patch_width}")
    return values | {
        "quads": quads,
        "channels": channels,
        "grid": winograd.quad_grid(product.image),
        "planes": winograd.planes_of(product.image),
        "transforms": winograd.transforms(product.image),
        "patch_addresses": winograd.patch_addresses(function, node),
        "at_once": tile.quads_at_once(product.image),
        "patch_width": patch_width,
        "b": lines(1, tile.columns, 1 if product.image.summed else channels),
    }
