"""How a CPU reads a contraction's operands: in pieces that are consecutive in memory, of any length."""

import math
from dataclasses import dataclass

from cltrain.engine.graph.dtypes import ITEM_BYTES
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import Contraction, describe
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import ZERO, Bound, Index, Mask, lanes, variable, within
from cltrain.engine.kernels.operands import Layout
from cltrain.engine.kernels.syntax import MEMORY_TYPES, suffix
from cltrain.engine.kernels.target import ceil_div, floor_power_of_two
from cltrain.engine.kernels.views import behind_views, index_behind_views

# A tap of fewer channels is too short to copy on its own.
FEW_CHANNELS = 8


def _element(node: Tensor, product: Contraction, which: int, side: Index, k: Index) -> tuple[Index, Mask]:
    bounds = list[Bound]()
    side = within(side, product.columns if which else product.rows, bounds)
    k = within(k, product.depth, bounds)
    index = (product.b if which else product.a)(variable("batch", product.batch), side, k, bounds)
    return index_behind_views(node.inputs[which], index), tuple(bounds)


@dataclass(frozen=True)
class Runs:
    """Which way an operand's elements are consecutive, in runs that are all inside it or all padding."""

    along_depth: bool
    length: int
    whole: bool
    """Whether one run is the whole axis."""

    @classmethod
    def of(cls, node: Tensor, product: Contraction, which: int, layout: Layout) -> "Runs":
        lengths = {"side": product.columns if which else product.rows, "k": product.depth}
        along, source = "k" if layout.along_depth else "side", behind_views(node.inputs[which])
        channels = product.image.channels if product.image else 1
        for run in sorted({lengths[along], source.shape[-1], channels, layout.width}, reverse=True):
            if lengths[along] % run == 0:
                at = {name: variable(name, length) for name, length in lengths.items()}
                at[along] = lanes(variable(along, lengths[along] // run), run)
                index, mask = _element(node, product, which, **at)
                if index.first_lane() is not None and not any(bound.value.per_lane for bound in mask):
                    return cls(layout.along_depth, run, run == lengths[along])
        return cls(layout.along_depth, 1, lengths[along] == 1)

    def piece(self, line: int) -> int:
        """The longest that never crosses the end of a run, in lines of this length."""
        return line if self.whole else math.gcd(line, self.length)


class Lines:
    """C that copies a line of an operand's tile to private memory. Elements outside the operand are 0."""

    def __init__(
        self, function: Function, node: Tensor, which: int, runs: Runs, tile: tuple[int, int], as_floats: bool
    ):
        """`tile` is the side and the depth. Without `as_floats`, 16-bit values stay as they are stored."""
        product = describe(node)
        self.along_depth = runs.along_depth
        self.count, self.length = tile if runs.along_depth else tile[::-1]
        self.piece = runs.piece(self.length)
        side, depth = product.columns if which else product.rows, product.depth
        self._total, across = (depth, side) if runs.along_depth else (side, depth)
        self.short = self._total % self.piece
        """The length of the operand's last piece, if that is not a whole one."""
        self.short_piece = self._total // self.piece
        self._function, self._source = function, behind_views(node.inputs[which])
        self._converts = as_floats and self._source.dtype != "float32"
        self._bytes = 4 if as_floats else ITEM_BYTES[self._source.dtype]
        self.c_type = "float" if as_floats else MEMORY_TYPES[self._source.dtype]
        line = variable("line", ceil_div(across, self.count) * self.count)

        def element(name: str, length: int, offset: Index) -> tuple[Index, Mask]:
            """In the part of a line that has this length, and whose number has this name."""
            number, bounds = (
                variable(name, ceil_div(self._total, self.length) * self.length // length),
                list[Bound](),
            )
            along = within(number, ceil_div(self._total, length), bounds) * length + offset
            index, mask = _element(
                node, product, which, *((line, along) if runs.along_depth else (along, line))
            )
            return index, (*bounds, *mask)

        self._index, self._mask = element("piece", self.piece, ZERO)
        self.joined = 1
        """How many pieces are copied as one: a row of the window, where its taps have few channels."""
        image = None if which or self._converts else product.image
        if image and image.channels == self.piece < FEW_CHANNELS and not runs.whole:
            taps = image.adjacent_taps
            if taps > 1 and self.length % (taps * self.piece) == 0 and runs.along_depth != image.summed:
                tap = variable("tap", taps) * self.piece
                self._joined = element("row", taps * self.piece, tap)
                # In an image that is one pixel wide, all taps have one index.
                self.joined = taps if tap.terms.items() <= self._joined[0].unguarded().terms.items() else 1

    def address(self) -> str:
        """Statements that declare `inside` and `source`, for `piece` of the operand's `line`."""
        block = Expression(self._function, 1)
        block.address(self._source, self._index, self._mask)
        return str(block)

    def _vectors(self, count: int, most: int = 32) -> tuple[int, list[int]]:
        """A width, and the starts of the vectors that cover so many elements. The last may overlap."""
        width = min(floor_power_of_two(count), most, 4 * self._function.target.vector_width // self._bytes)
        return width, [min(start, count - width) for start in range(0, count, width)]

    def _moved_type(self, width: int) -> str:
        size = width * self._bytes
        return self._function.unaligned("ushort" if size == 2 else f"float{suffix(size // 4)}")

    def copy(self, to: str, count: int) -> str:
        """From `source`."""
        (width, starts), dtype = self._vectors(count), self._source.dtype
        moved = stored = self._moved_type(width)
        unpack = ""
        if self._converts:
            name = self._function.half_helpers(dtype, width)
            stored, unpack = self._function.unaligned(name), f"unpack_{name}"
        source = f"(global const {MEMORY_TYPES[dtype]} *)source"
        return "\n".join(
            f"*({moved} *)({to} + {n}) = {unpack}(*(global const {stored} *)({source} + {n}));"
            for n in starts
        )

    def copy_joined(self, to: str, wanted: str, spare: int) -> str:
        """An `if` that copies `row` of the window and masks its padding, unless it leaves the tensor.

        It may add `spare` zeros, which the next row overwrites.
        """
        block, (index, mask), count = Expression(self._function, 1), self._joined, self.joined * self.piece
        (tap,) = variable("tap", self.joined).terms
        sideways = [bound for bound in mask if tap in bound.value.terms]
        inside = block.condition(tuple(bound for bound in mask if bound not in sideways))
        whole_vector = 2 * floor_power_of_two(count - 1)
        reach = whole_vector if whole_vector <= min(count + spare, 16) else count
        first, (width, starts) = block.index(index), self._vectors(reach, 16)
        bits = f"{'uint' if self._bytes == 4 else 'ushort'}{width}"
        self._function.unaligned(bits)
        copies, vector = [], f"int{width}"
        for start in starts:
            taps = f"({vector})({', '.join(str((start + lane) // self.piece) for lane in range(width))})"
            tests = [f"(as_u{vector}({taps} + ({block.index(x.value)})) < {x.length}u)" for x in sideways]
            own = ", ".join(str(-(start + lane < count)) for lane in range(width))
            kept = " & ".join([f"({vector})({own}) & -(int)({inside} & {wanted})", *tests])
            loaded = (
                f"*(global const any_{bits} *)({self._function.pointer(self._source)} + ({first} + {start}))"
            )
            copies.append(f"*(any_{bits} *)({to} + {start}) = {loaded} & convert_{bits}({kept});")
        in_tensor = f"(uint)({first}) < {max(self._source.size - reach + 1, 0)}u"
        return "\n".join(["const int tap = 0;", str(block), f"if ({in_tensor}) {{", *copies, "}"])

    def zero(self, to: str, count: int) -> str:
        width, starts = self._vectors(count)
        return "\n".join(f"*({self._moved_type(width)} *)({to} + {n}) = 0;" for n in starts)
