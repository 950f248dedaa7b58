"""Contraction schedules that need nothing beyond standard OpenCL."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.index import ZERO, variable
from cltrain.engine.kernels.portable.blocks import WIDEST_RUN, RegisterBlock, local_limit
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
        # Six rows help to fill a whole number of rounds.
        blocks = [(8, 8), (6, 8), (8, 4), (4, 4), (4, 2), (2, 2)]
        for (item_rows, item_columns), across, depth in itertools.product(
            blocks, halvings(min(size, 32))[:3], (8, 16, 32) if size > 32 else (4,)
        ):
            tile = cls(size // across * item_rows, across * item_columns, depth, 1, item_rows, item_columns)
            # Operands and addresses take as many registers as the sums, and two groups should fit.
            few_sums = 4 * item_rows * item_columns <= target.registers
            few_loads = (tile.rows + tile.columns) * depth <= 24 * size
            if few_sums and few_loads and tile.local_bytes(target) <= local_limit(target):
                yield tile

    @property
    def block(self) -> RegisterBlock:
        rows, columns = self.item_rows, self.item_columns
        return RegisterBlock(self.rows // rows, self.columns // columns, rows, columns)

    def fits_group(self, target: Target) -> bool:
        return self.block.down * self.block.across == target.group_size

    def load_width(self, target: Target) -> int:
        return WIDEST_RUN

    def local_bytes(self, target: Target) -> int:
        """Two stages, whose place the epilogue's column sums take."""
        stage = sum(RegisterBlock.stage_floats(side, self.depth) for side in (self.rows, self.columns))
        return 4 * max(2 * stage, 2 * WIDEST_RUN * target.group_size)

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.item_rows, self.item_columns

    def resident(self, target: Target) -> int:
        return 2 if self.item_rows > 4 else 4


def _vectors_held(product: Contraction, run: int) -> int:
    """About how many a depthwise item has in registers: the taps, the pixels they read, and the results."""
    assert product.depthwise is not None
    summed = product.depthwise.summed
    taps, pixels = (product.rows, product.depth) if summed else (product.depth, product.rows)
    first = variable("run", pixels // run) * run
    terms = ((first + nth, ZERO + tap) for nth in range(run) for tap in range(taps))
    read = {product.a(ZERO, *(term[::-1] if summed else term), []) for term in terms}
    return taps + len(read) + run * (1 if summed else 3)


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
        runs = [n for n in range(8, 0, -1) if product.depthwise.width % n == 0 and n * taps <= 200]
        limits = [target.vector_width] if on_cpu else [8, 4] if taps <= 9 else [2]
        widths = [math.gcd(limit, product.columns) for limit in limits]
        blocks = list(itertools.product(widths, runs[:3]))
        if not on_cpu and not target.nvidia_arch:
            # Of the GPUs' compilers only NVIDIA's puts loads off where the registers run out.
            held = {run: _vectors_held(product, run) for run in runs}
            fitting = itertools.product(halvings(min(widths[0], 4)), runs)
            blocks = [(w, run) for w, run in fitting if 4 * w * held[run] <= 3 * target.registers] or [(1, 1)]
        for (width, run), most in itertools.product(blocks, (8, 16, 32)):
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
        return max(local_limit(target) // (4 * self.width * target.group_size), 1)

    def local_bytes(self, target: Target) -> int:
        return (target.kind == "gpu") * 4 * self.width * target.group_size * self.merged_at_once(target)

    def private_bytes(self, product: Contraction, target: Target) -> int:
        return (target.kind == "cpu") * 4 * self.rows * self.columns

    def resident(self, target: Target) -> int:
        return 1 if target.kind == "cpu" or self.width * self.run > 32 else 2
