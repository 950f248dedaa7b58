"""Contraction schedules for NVIDIA's tensor cores."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div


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
        if image is None or not image.plain or image.size != (3, 3):
            return False
        return not (image.height % 8 or image.width % 8 or image.channels % 16)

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
