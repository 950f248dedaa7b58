"""Contraction schedules that need nothing beyond standard OpenCL."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div, halvings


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

    def private_bytes(self, product: Contraction, target: Target) -> int:
        return (target.kind == "cpu") * 4 * self.rows * self.columns

    def resident(self, target: Target) -> int:
        return 1 if target.kind == "cpu" or self.width * self.run > 32 else 2
