"""Contraction schedules for a CPU's vector registers and matrix tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cltrain.engine.kernels.contraction import Contraction, Image
from cltrain.engine.kernels.cpu.lines import FEW_CHANNELS
from cltrain.engine.kernels.cpu.winograd import planes_of, quad_grid
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div


def round_up(n: int, unit: int) -> int:
    return ceil_div(n, unit) * unit


def _even_cuts(length: int, limits: Iterable[int], unit: int) -> list[int]:
    """For each limit, a multiple of `unit` that cuts the length into the fewest, nearly equal parts."""
    counts = (ceil_div(length, max(limit // unit, 1) * unit) for limit in limits)
    return sorted({round_up(ceil_div(length, count), unit) for count in counts})


def _tap_cuts(length: int, limits: Iterable[int], image: Image) -> list[int]:
    """Cuts of the axis that counts taps and channels: whole taps, or equal parts of one."""
    tap = image.channels * (image.adjacent_taps if image.channels < FEW_CHANNELS else 1)
    cuts = set[int]()
    for limit in limits:
        part = next(n for n in range(min(limit, tap), 0, -1) if tap % n == 0)
        cuts.update(_even_cuts(length, [limit], part if 3 * part > limit or tap > 4 * limit else tap))
    return sorted(cuts)


@dataclass(frozen=True)
class RegisterTiles(Schedule):
    block_rows: int
    block_vectors: int

    template = "register_tiles"
    word_terms: ClassVar[int] = 1
    """Terms of the sum in 32 bits of a packed operand."""
    turn_terms: ClassVar[int] = 1
    """Terms that one instruction takes."""
    row_limits: ClassVar[tuple[int, ...]] = (48, 96, 144, 192)
    depth_limits: ClassVar[tuple[int, ...]] = (96, 144, 200, 300)

    @staticmethod
    def blocks(product: Contraction, target: Target) -> list[tuple[int, int]]:
        """Sums, one row of b and one broadcast value must fit 32 registers with AVX-512, else 16."""
        rows = {1: 16, 2: 12, 3: 8, 4: 6} if target.vector_width == 16 else {1: 12, 2: 6, 3: 4}
        if (
            vectors := product.panel // target.vector_width
        ):  # A small batch needs a block that divides its rows.
            return [(rows[vectors] - fewer, vectors) for fewer in range(3)]
        most = ceil_div(product.columns, target.vector_width)
        return [(rows[vectors], vectors) for vectors in rows if min(most, 2) <= vectors <= most]

    @staticmethod
    def even_block(rows: int, most: int) -> int:
        """The height of the fewest blocks that hold these rows."""
        return ceil_div(rows, ceil_div(rows, most))

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        width, image = target.vector_width, product.image
        for block_rows, vectors in cls.blocks(product, target):
            # The stretch of b that a block sweeps must stay in the first cache.
            limits = [n * cls.word_terms for n in cls.depth_limits if n * vectors <= 600]
            heights = _even_cuts(product.rows, cls.row_limits, block_rows)
            depths = _even_cuts(product.depth, limits, max(width * cls.word_terms, cls.turn_terms))
            if image and image.summed and math.prod(image.size) > 1:
                heights = _tap_cuts(product.rows, cls.row_limits, image)
            elif image and math.prod(image.size) > 1:
                depths = _tap_cuts(product.depth, limits, image)
            widths = _even_cuts(product.columns, (64, 128, 256, 384), vectors * width)
            for rows, columns, depth in itertools.product(heights, widths, depths):
                rows, columns = min(rows, product.rows), min(columns, round_up(product.columns, width))
                yield cls(
                    rows, columns, min(depth, product.depth), 1, cls.even_block(rows, block_rows), vectors
                )

    def private_bytes(self, product: Contraction, target: Target) -> int:
        rows, columns = round_up(self.rows, 16) + 32, round_up(self.columns, self.block_vectors * 16)
        words = round_up(self.depth, 16 * self.word_terms) // self.word_terms + 16
        return 4 * (words * (rows + columns) + rows * columns)

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.block_rows, self.block_vectors


@dataclass(frozen=True)
class PairTiles(RegisterTiles):
    """With AVX-512 BF16, whose instruction adds two products of bfloat16 to each float32 sum."""

    template = "pair_tiles"
    helpers = ("dot_pairs",)
    word_terms = turn_terms = 2


@dataclass(frozen=True)
class AmxTiles(RegisterTiles):
    """With AMX, whose instruction multiplies 16x32 by 32x16 bfloat16. A block is 2x2 of its results."""

    template = "amx_tiles"
    helpers = ("amx",)
    word_terms, turn_terms = 2, 32
    row_limits = (64, 128, 192, 256, 384)

    @staticmethod
    def blocks(product: Contraction, target: Target) -> list[tuple[int, int]]:
        return [(32, 2)]

    @staticmethod
    def even_block(rows: int, most: int) -> int:
        return most


@dataclass(frozen=True)
class WinogradTiles(RegisterTiles):
    """Rows and depth count pixels and taps as the direct sum does: 4 for a quad, all taps for a channel."""

    template = "winograd_tiles"

    @staticmethod
    def suit(product: Contraction) -> bool:
        image = product.image
        if image is None or not image.plain or image.channels < FEW_CHANNELS:
            return False
        return max(image.size) <= 5 and min(image.size) > 1

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        image, width = product.image, target.vector_width
        assert image is not None
        taps, all_quads = math.prod(image.size), math.prod(quad_grid(image))
        parts = [n for n in range(min(image.channels, 16), 129) if image.channels % n == 0][-4:]
        most_quads: tuple[int, ...] = (48, 96, 192)
        if product.in_planes:  # No transform of the taps has to pay off, so only distant weights need many.
            weights = planes_of(image) * image.channels * product.columns
            most_quads = (12,) if weights <= 2**16 else (25,) if weights <= 2**20 else (25, 100)
        for (most_rows, vectors), channels in itertools.product(cls.blocks(product, target), parts):
            widths = _even_cuts(product.columns, (32, 64, 128), vectors * width)
            for columns in (min(n, round_up(product.columns, width)) for n in widths):
                if image.summed:
                    block = cls.even_block(channels, most_rows), vectors
                    counts = _even_cuts(all_quads, (24, 32, 48, 64), 1)
                    yield from (cls(taps * channels, columns, 4 * n, 1, *block) for n in counts)
                else:
                    counts = _even_cuts(all_quads, most_quads, most_rows)
                    yield from (cls(4 * n, columns, taps * channels, 1, most_rows, vectors) for n in counts)

    def quads_and_channels(self, image: Image) -> tuple[int, int]:
        pixels, terms = (self.depth, self.rows) if image.summed else (self.rows, self.depth)
        return pixels // 4, terms // math.prod(image.size)

    def quads_at_once(self, image: Image) -> int:
        """How many have their planes in the cache together."""
        quads, _ = self.quads_and_channels(image)
        return quads if image.summed else round_up(min(quads, 24), self.block_rows)

    def covered(self, product: Contraction) -> Contraction:
        assert product.image is not None
        pixels = 4 * math.prod(quad_grid(product.image))
        return replace(product, depths=(pixels,)) if product.image.summed else replace(product, rows=pixels)

    def row_counts(self, product: Contraction) -> list[int]:
        image = product.image
        if image is None or image.summed:
            return super().row_counts(product)
        heights, widths = (np.minimum(np.arange(n, 0, -2), 2) for n in (image.height, image.width))
        pixels = np.tile(np.outer(heights, widths).ravel(), image.samples)
        return np.add.reduceat(pixels, range(0, len(pixels), self.rows // 4)).tolist()

    def private_bytes(self, product: Contraction, target: Target) -> int:
        image = product.image
        assert image is not None
        quads, channels = self.quads_at_once(image), round_up(self.quads_and_channels(image)[1], 16)
        rows, depth = (round_up(channels, self.block_rows), quads) if image.summed else (quads, channels)
        b = (not product.in_planes) * depth * round_up(self.columns, self.block_vectors * target.vector_width)
        planes = planes_of(image) * (quads * channels + b + rows * self.columns + 64)
        return 4 * (planes + 16 * channels + (4 if image.summed else self.rows) * self.columns)
