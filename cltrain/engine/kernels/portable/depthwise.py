"""Depthwise convolution's three passes. An item takes a run of pixels from one row of the image, for
one vector of channels, so that neighbouring pixels share their loads."""

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.epilogue import Epilogue
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import ZERO, Bound, Index, lanes, variable
from cltrain.engine.kernels.portable.schedules import DepthwiseTiles


def _multiply(function: Function, node: Tensor, first_pixel: Index, pixels: int) -> Expression:
    """Statements that add to `totals`, which has an entry for each pixel, or else for each tap."""
    product, width = describe(node), node.attrs["schedule"].width
    assert product.depthwise is not None
    summed = product.depthwise.summed
    block, channel = Expression(function, width), lanes(variable("column", product.columns // width), width)
    for tap in range(product.rows if summed else product.depth):
        for nth in range(pixels):
            pixel, bounds = first_pixel + nth, list[Bound]()
            row, k = (ZERO + tap, pixel) if summed else (pixel, ZERO + tap)
            at = product.a(channel, row, k, bounds)
            if any(bound.value.high < 0 or bound.value.low >= bound.length for bound in bounds):
                continue  # With a stride, some taps never reach this pixel.
            a = block.vector(node.inputs[0], at, tuple(bounds))
            b = block.vector(node.inputs[1], product.b(channel, channel, k, []))
            total = f"totals[{tap if summed else nth}]"
            block.append(f"{total} = {a} * {b} + {total};")
    return block


def depthwise_values(function: Function, node: Tensor) -> dict[str, object]:
    """What the template needs beside the values that all contractions have."""
    product, tile = describe(node), node.attrs["schedule"]
    assert product.depthwise is not None and isinstance(tile, DepthwiseTiles)
    pixels = product.depth if product.depthwise.summed else product.rows
    return {
        "epilogue": Epilogue(function, tile.width),
        "runs": pixels // tile.run,
        "multiply_run": _multiply(function, node, variable("run", pixels // tile.run) * tile.run, tile.run),
        "multiply_first": _multiply(function, node, variable("first_row", pixels), 1),
    }
