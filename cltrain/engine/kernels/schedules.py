"""The ways to tile a contraction. Each names its template, and says what it needs of the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two, halvings


@dataclass(frozen=True)
class Schedule:
    rows: int
    columns: int
    depth: int
    """How much of the sum is loaded at a time."""
    splits: int
    """Into how many groups a long sum is cut. Their results are added by a later kernel."""

    template: ClassVar[str]
    helpers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        """The tile shapes worth considering, unsplit."""
        raise NotImplementedError

    @property
    def staged_rows(self) -> int:
        """How many rows of a are loaded at a time."""
        return self.rows

    def can_split(self, product: Contraction) -> bool:
        return True

    def tiles(self, product: Contraction) -> int:
        across = ceil_div(product.columns, self.columns)
        return product.batch * self.splits * ceil_div(product.rows, self.rows) * across

    def group_size(self, target: Target) -> int:
        return target.group_size

    def load_width(self, target: Target) -> int:
        """The most elements in one load of an operand."""
        return 8

    def local_bytes(self, target: Target) -> int:
        return 0

    def private_bytes(self, target: Target) -> int:
        return 0

    def fits_group(self, target: Target) -> bool:
        """Whether it was made for groups of the target's size."""
        return self.group_size(target) <= target.max_group_size

    def register_block(self, target: Target) -> tuple[int, int]:
        """How many products share each read of b, and of a, from the staged operands."""
        raise NotImplementedError

    def resident(self, target: Target) -> int:
        """About how many groups run at once on a compute unit."""
        return 1


@dataclass(frozen=True)
class RegisterTiles(Schedule):
    block_rows: int
    block_vectors: int

    template = "register_tiles"

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        width = target.vector_width
        # Sums, one row of b and one broadcast value must fit 32 registers with AVX-512, else 16.
        blocks = [(6, 4), (4, 4), (8, 3), (12, 2), (16, 1)] if width == 16 else [(6, 2), (4, 3), (12, 1)]
        depths = [product.depth] if product.depth <= 160 else [64, 96, 112, 128, 144]
        for (block_rows, vectors), rows, across, depth in itertools.product(
            blocks, (48, 64, 96, 128, 144, 192), (1, 2, 4, 6, 8, 16, 24), depths
        ):
            block_rows, columns = min(block_rows, product.rows), vectors * width * across
            if product.rows < 32:
                rows = ceil_div(product.rows, block_rows) * block_rows
            if columns <= 384 and rows % block_rows == 0:
                yield cls(rows, columns, depth, 1, block_rows, vectors)

    def load_width(self, target: Target) -> int:
        return target.vector_width

    def private_bytes(self, target: Target) -> int:
        return 4 * (self.depth * (self.rows + self.columns) + self.rows * self.columns)

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.block_rows, self.block_vectors


@dataclass(frozen=True)
class WinogradTiles(RegisterTiles):
    """Rows and depth count pixels and taps as the direct sum does: 4 for a quad, 9 for a channel."""

    template = "winograd_tiles"

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        image, width = product.image, target.vector_width
        assert image is not None
        most_rows = {4: 6, 2: 12} if width == 16 else {2: 6}
        for (vectors, most), quads, channels, columns in itertools.product(
            most_rows.items(), (48, 64, 96, 128), (16, 32, 64), (32, 64, 128)
        ):
            if image.channels % channels or columns % (vectors * width):
                continue
            if image.summed:
                yield cls(9 * channels, columns, 4 * quads, 1, floor_power_of_two(most), vectors)
            else:
                block_rows = most if quads % most == 0 else floor_power_of_two(most)
                yield cls(4 * quads, columns, 9 * channels, 1, block_rows, vectors)

    def private_bytes(self, target: Target) -> int:
        """16 planes of each of a, b and the sums. One of rows and depth counts quads, the other channels."""
        summed = self.rows % 9 == 0
        rows, depth = (self.rows // 9, self.depth // 4) if summed else (self.rows // 4, self.depth // 9)
        return 64 * (rows * depth + (rows + depth) * self.columns)


@dataclass(frozen=True)
class LocalTiles(Schedule):
    item_rows: int
    item_columns: int

    template = "local_tiles"

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        size = target.group_size
        blocks = [(8, 8), (8, 4), (4, 4), (4, 2), (2, 2), (1, 1)]
        for (item_rows, item_columns), across, depth in itertools.product(
            blocks, halvings(min(size, 32))[:3], (8, 16, 32) if size > 32 else (4,)
        ):
            rows, columns = size // across * item_rows, across * item_columns
            if columns <= size and (rows + columns) * depth <= 24 * size:
                yield cls(rows, columns, depth, 1, item_rows, item_columns)

    def fits_group(self, target: Target) -> bool:
        return self.rows * self.columns == self.item_rows * self.item_columns * target.group_size

    def load_width(self, target: Target) -> int:
        return 4

    def local_bytes(self, target: Target) -> int:
        return 4 * max(self.depth * (self.rows + self.columns + 8) + 4, 8 * target.group_size)

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.item_rows, self.item_columns

    def resident(self, target: Target) -> int:
        return 2 if self.item_rows == 8 else 4


@dataclass(frozen=True)
class TensorCoreTiles(Schedule):
    """NVIDIA from sm_80. Warps that the tile has no room for take other parts of each step's sum."""

    warp_rows: int
    warp_columns: int
    stages: int

    template = "tensor_core_tiles"
    helpers = ("async_copy", "warp_matrix")

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        tiles = [
            *((256, 128, 64, 64), (256, 64, 64, 32), (128, 128, 64, 32), (128, 64, 32, 32)),
            *((64, 128, 32, 32), (256, 32, 32, 32), (128, 32, 16, 32), (64, 64, 32, 16)),
            *((64, 32, 16, 16), (32, 64, 16, 16), (32, 32, 16, 16), (16, 32, 16, 16), (32, 16, 16, 16)),
        ]
        for (rows, columns, *warp), depth in itertools.product(tiles, (16, 32, 64, 128)):
            stage_bytes = 2 * depth * (rows + columns)
            stages = min(3 if stage_bytes > 16384 else 4, ceil_div(product.depth, depth) + 1)
            shape = cls(rows, columns, depth, 1, warp[0], warp[1], stages)
            shallow = depth < min(32, product.depth)
            if depth >= 16 * shape.slices and not shallow and (depth < 128 or rows + columns <= 128):
                yield shape

    @property
    def slices(self) -> int:
        return 8 * self.warp_rows * self.warp_columns // (self.rows * self.columns)

    def local_bytes(self, target: Target) -> int:
        results = 4 * self.slices * self.rows * (self.columns + 8)
        return max(2 * self.stages * self.depth * (self.rows + self.columns), results, 8192)

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.warp_rows, self.warp_columns

    def resident(self, target: Target) -> int:
        by_registers = {4096: 1, 2048: 2, 1024: 3}.get(self.warp_rows * self.warp_columns, 4)
        return max(min(by_registers, target.local_bytes // self.local_bytes(target)), 1)


@dataclass(frozen=True)
class WarpgroupTiles(Schedule):
    """NVIDIA sm_90. Two warpgroups multiply, each half of the rows, while others copy.

    A group takes its rows in passes, so that the next pass's operands arrive during the epilogue.
    """

    pass_rows: int
    in_turns: bool = False
    """Each warpgroup takes every second pass whole, so that one multiplies during the other's epilogue."""

    template = "warpgroup_tiles"
    helpers = ("async_copy", "warpgroup_pipeline")
    most_blocks: ClassVar[int] = 2

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        depth = min(ceil_div(product.depth, 16) * 16, 64)
        for most in (64, 96, 128, 192, 256):
            across = ceil_div(product.columns, most)
            unit = 8 if across == 1 else 16  # Two tiles never write one 32-byte sector.
            columns = ceil_div(product.columns, unit * across) * unit
            for in_turns, blocks in itertools.product((False, True), (1, 2, 4)):
                pass_rows = blocks * (64 if in_turns else 128)
                if blocks * columns <= 256 and blocks <= cls.most_blocks:
                    shape = cls(pass_rows, columns, depth, 1, pass_rows, in_turns)
                    yield from (
                        replace(shape, rows=n * pass_rows) for n in shape._pass_counts(product, target)
                    )

    def _pass_counts(self, product: Contraction, target: Target) -> list[int]:
        """One, and those that fill the device a whole number of times. Turns need two at least."""
        across, down = ceil_div(product.columns, self.columns), ceil_div(product.rows, self.pass_rows)
        rooms = (target.compute_units * waves // (across * product.batch) for waves in (1, 2, 3, 4, 6))
        fewest, most = (2, 32) if self.in_turns else (1, 16)
        counts = {1, *(min(ceil_div(down, room), most) for room in rooms if room)}
        return sorted(n for n in counts if n >= fewest)

    @property
    def blocks(self) -> int:
        """Of 64 rows, that a warpgroup multiplies at once."""
        return ceil_div(self.pass_rows, 64 if self.in_turns else 128)

    @property
    def staged_rows(self) -> int:
        return self.pass_rows

    def can_split(self, product: Contraction) -> bool:
        return self.rows <= self.pass_rows  # With passes there are more than enough tiles.

    def group_size(self, target: Target) -> int:
        return 384

    def local_bytes(self, target: Target) -> int:
        return 226 * 1024  # All there is: the driver takes one more for alignment.

    def register_block(self, target: Target) -> tuple[int, int]:
        return 64, self.columns


@dataclass(frozen=True)
class PatchTiles(WarpgroupTiles):
    """For 3x3 convolutions: the 10x10 pixels round each 8x8 block are copied once for all nine taps.

    A patch has up to 64 channels. They are the depth, or where pixels are summed a ninth of the rows.
    """

    template = "patch_tiles"
    most_blocks = 4

    @staticmethod
    def suit(product: Contraction) -> bool:
        image = product.image
        return image is not None and not (image.height % 8 or image.width % 8 or image.channels % 16)

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        assert product.image is not None
        channels = next(n for n in (64, 48, 32, 16) if product.image.channels % n == 0)
        if product.image.summed:
            columns = ceil_div(product.columns, 16 * ceil_div(product.columns, 64)) * 16
            yield cls(9 * channels, min(product.columns, columns), 64, 1, 9 * 64)
            return
        for shape in super().shapes(product, target):
            # A set of patches must fill whole runs of 8 lines, which a single one does not.
            if shape.columns <= 128 and 128 <= shape.staged_rows <= 256:
                yield replace(shape, depth=channels)

    def can_split(self, product: Contraction) -> bool:
        return product.image is not None and product.image.summed


@dataclass(frozen=True)
class DepthwiseTiles(Schedule):
    """An item multiplies `run` neighbouring pixels, for `width` channels, by all taps."""

    run: int
    width: int

    template = "depthwise_tiles"

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        assert product.depthwise is not None
        summed, on_cpu = product.depthwise.summed, target.kind == "cpu"
        taps = product.rows if summed else product.depth
        limits = [target.vector_width] if on_cpu else [8, 4] if taps <= 9 else [2]
        runs = [n for n in range(8, 0, -1) if product.depthwise.width % n == 0 and n * taps <= 200][:3]
        for width, run, most in itertools.product(
            (math.gcd(limit, product.columns) for limit in limits), runs, (8, 16, 32)
        ):
            vectors = product.columns // width
            across = ceil_div(vectors, ceil_div(vectors, most if on_cpu else min(most, target.group_size)))
            pixels = run * (8 if on_cpu else target.group_size // across)
            if summed:
                yield cls(taps, across * width, pixels, 1, run, width)
            else:
                yield from (
                    cls(pixels * turns, across * width, taps, 1, run, width) for turns in (1, 2, 4, 8)
                )

    def fits_group(self, target: Target) -> bool:
        return target.kind == "cpu" or self.columns <= self.width * target.group_size

    def merged_at_once(self, target: Target) -> int:
        """How many sums of each item fit local memory."""
        return max(min(target.local_bytes, 2**15) // (4 * self.width * target.group_size), 1)

    def local_bytes(self, target: Target) -> int:
        return (target.kind == "gpu") * 4 * self.width * target.group_size * self.merged_at_once(target)

    def private_bytes(self, target: Target) -> int:
        return (target.kind == "cpu") * 4 * self.rows * self.columns

    def resident(self, target: Target) -> int:
        return 1 if target.kind == "cpu" or self.width * self.run > 32 else 2


SCHEDULES: dict[str, type[Schedule]] = {
    kind.template: kind
    for kind in (
        RegisterTiles,
        WinogradTiles,
        LocalTiles,
        TensorCoreTiles,
        WarpgroupTiles,
        PatchTiles,
        DepthwiseTiles,
    )
}
