"""The schedule for a CPU's products with weights that lie in panels, and so need no packing.

A panel holds all rows of a few columns: (panels, depth, columns of a panel). A contraction whose b is a
view of such an array has the panel's width as its attribute `panel`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div

_FEWEST_TO_PAD = 8
"""Panels. The last may then be partly empty."""
_MOST_COLUMNS = 512


def _block_rows(vector_width: int) -> dict[int, int]:
    """The most, by a panel's vectors. The sums take 24 registers with AVX-512, and else 12."""
    return {4: 6, 3: 8, 2: 12} if vector_width == 16 else {2: 6, 3: 4}


def panel_width(columns: int, vector_width: int) -> int | None:
    widths = [vectors * vector_width for vectors in _block_rows(vector_width)]
    whole = [width for width in widths if columns % width == 0]
    return whole[0] if whole else widths[0] if columns > _FEWEST_TO_PAD * widths[0] else None


@dataclass(frozen=True)
class PanelTiles(Schedule):
    """Its tiles divide the columns and the depth, so that reading b needs no masks."""

    block_rows: int
    block_vectors: int

    template = "panel_tiles"

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        panel = panel_width(product.columns, target.vector_width)
        assert panel is not None
        vectors = panel // target.vector_width
        most = _block_rows(target.vector_width)[vectors]
        depths = [n for n in range(64, 193, 16) if product.depth % n == 0] or [product.depth]
        widths = [n for n in range(panel, _MOST_COLUMNS + 1, panel) if product.columns % n == 0]
        for block_rows, about, columns, depth in itertools.product(
            {min(n, product.rows) for n in (most, most - 1, most - 2)}, (32, 64, 128), widths, depths
        ):
            rows = ceil_div(product.rows, ceil_div(product.rows, about) * block_rows) * block_rows
            if 4 * rows * (depth + 16 + columns) <= target.private_bytes:
                yield cls(rows, columns, depth, 1, block_rows, vectors)

    def load_width(self, target: Target) -> int:
        return target.vector_width

    def register_block(self, target: Target) -> tuple[int, int]:
        return self.block_rows, self.block_vectors
