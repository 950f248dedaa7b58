"""Contraction schedules for a CPU's vector registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div, floor_power_of_two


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
