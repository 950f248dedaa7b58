"""How a contraction's operands are read into tiles."""

from dataclasses import dataclass

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import ZERO, Bound, Index, Mask, lanes, ravel, variable, within
from cltrain.engine.kernels.syntax import widen
from cltrain.engine.kernels.target import ceil_div, halvings
from cltrain.engine.kernels.views import behind_views, index_behind_views


@dataclass(frozen=True)
class Layout:
    """Which way an operand's elements are consecutive in memory, and in aligned runs of how many.

    An operand's side is its rows for a, and its columns for b.
    """

    along_depth: bool
    width: int


def _element(node: Tensor, which: int, layout: Layout, tile: tuple[int, int]) -> tuple[Index, Mask]:
    """In the C variables `batch`, `side` and `k`; of the last two, the layout's counts vectors."""
    product, bounds = describe(node), list[Bound]()
    lengths = (product.columns if which else product.rows, product.depth)
    coordinates = []
    for name, length, tile_length in zip(("side", "k"), lengths, tile, strict=True):
        width = layout.width if (name == "k") == layout.along_depth else 1
        covered = ceil_div(ceil_div(length, tile_length) * tile_length, width)
        coordinates.append(within(lanes(variable(name, covered), width), length, bounds))
    side, k = coordinates
    index = (product.b if which else product.a)(variable("batch", product.batch), side, k, bounds)
    return index_behind_views(node.inputs[which], index), tuple(bounds)


def layout_of(node: Tensor, which: int, limit: int) -> Layout:
    """The layout of operand 0 or 1 with the widest runs, up to `limit`."""
    if describe(node).depthwise:  # It stages nothing, and always reads along the channels.
        return Layout(False, 1)
    for width in halvings(limit)[:-1]:
        for along_depth in (True, False):
            index, mask = _element(node, which, Layout(along_depth, width), (1, 1))
            start = index.first_lane()
            if start is not None and start.is_multiple_of(width) and not any(b.value.per_lane for b in mask):
                return Layout(along_depth, width)
    if node.op == "matmul":
        index, _ = _element(node, which, Layout(True, 1), (1, 1))
        return Layout(any(atom.operand == "k" and factor == 1 for atom, factor in index.terms.items()), 1)
    return Layout(node.op == "conv_input_gradient" or (node.op == "conv" and which == 0), 1)


def patch_address(function: Function, node: Tensor) -> str:
    """Statements that declare `inside` and `source` for 8 channels of a, in the terms of patch_tiles.

    They are what the tap (`tap_y`, `tap_x`) reads for the pixel (`y`, `x`) of an 8x8 block.
    """
    product, bounds = describe(node), list[Bound]()
    image = product.image
    assert image is not None
    samples = image.samples
    position = [
        within(variable("sample", samples + 4), samples, bounds),  # The last tile may be partly empty.
        variable("block_y", image.height // 8) * 8 + variable("y", 8),
        variable("block_x", image.width // 8) * 8 + variable("x", 8),
    ]
    pixel = ravel(position, (samples, image.height, image.width))
    channel = lanes(variable("vector", image.channels // 8), 8)
    term = ravel([variable("tap_y", 3), variable("tap_x", 3), channel], (3, 3, image.channels))
    index = product.a(ZERO, *((term, pixel) if image.summed else (pixel, term)), bounds)
    start, block = index_behind_views(node.inputs[0], index).first_lane(), Expression(function, 8)
    assert start is not None
    block.address(behind_views(node.inputs[0]), start, tuple(bounds))
    return str(block)


class Operand:
    """C that reads one vector of an operand's tile; elements outside the operand are 0."""

    def __init__(self, function: Function, node: Tensor, which: int, layout: Layout, tile: tuple[int, int]):
        self.name = "ab"[which]
        self.along_depth, self.width = layout.along_depth, layout.width
        self.side, self.depth = tile
        self.lines, self.line_length = tile if layout.along_depth else tile[::-1]
        self.vectors_per_line = self.line_length // layout.width
        self.vectors = self.lines * self.vectors_per_line
        self._function = function
        self._source = behind_views(node.inputs[which])
        self.dtype = self._source.dtype
        self._index, self._mask = _element(node, which, layout, tile)

    @property
    def pointer(self) -> str:
        return self._function.pointer(self._function.parts(self._source)[0])

    @property
    def stored_type(self) -> str:
        return self._function.stored_type(self.dtype, self.width)

    def _block(self) -> Expression:
        return Expression(self._function, self.width)

    def as_floats(self) -> str:
        """Statements that set `value`."""
        block = self._block()
        value = widen(block.load(self._source, self._index, self._mask), self.width)
        return f"{block}\nvalue = {value.text};"

    def as_bits(self) -> str:
        """Statements that set `bits`, of `stored_type`, to the values as they lie in memory."""
        block = self._block()
        raw, _ = block.load_raw(self._source, self._index, self._mask)
        return f"{block}\nbits = {raw};"

    def as_address(self) -> str:
        """Statements that declare `inside` and `source`, for a copy that bypasses the registers."""
        block = self._block()
        block.address(self._source, self._index.first_lane() or self._index, self._mask)
        return str(block)
