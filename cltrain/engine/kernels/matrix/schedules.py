"""The contraction schedule for any matrix unit that a `Builtin` describes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.matrix_unit import Builtin, Fragment, MatrixUnit
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, halvings


@dataclass(frozen=True)
class Planes:
    """How an operand's tile lies in local memory, so that a lane reads its fragment 16 bytes at a time.

    A plane holds `run` terms of the sum for every row or column, in blocks of eight of those.
    The gaps after blocks and planes put neighbouring items on different banks.
    """

    fragment: Fragment
    side: int
    depth: int

    @property
    def run(self) -> int:
        return min(self.fragment.terms, 8)

    @property
    def block(self) -> int:
        return 72 if self.run == 8 else 8 * self.run

    @property
    def pitch(self) -> int:
        return self.side // 8 * self.block + (16 if self.run == 8 else 8)

    @property
    def size(self) -> int:
        """Like the other lengths, in 16-bit values."""
        return self.depth // self.run * self.pitch


def _unit(target: Target) -> tuple[MatrixUnit, Builtin]:
    assert target.matrix_unit and target.matrix_unit.builtin
    return target.matrix_unit, target.matrix_unit.builtin


@dataclass(frozen=True)
class MatrixTiles(Schedule):
    """Each sub-group keeps the sums of `row_blocks` x `column_blocks` of the unit's products."""

    row_blocks: int
    column_blocks: int

    template = "matrix_tiles"
    helpers = ("matrix_builtin",)

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        (unit, _), size = _unit(target), target.group_size
        sub_groups = size // unit.lanes
        for (row_blocks, column_blocks), across, depth in itertools.product(
            ((4, 2), (2, 2), (2, 1), (1, 1)), halvings(sub_groups), (16, 32, 64)
        ):
            rows, columns = (
                sub_groups // across * row_blocks * unit.rows,
                across * column_blocks * unit.columns,
            )
            # No line of a tile is longer than the group, and an item fetches few values ahead.
            if max(rows, 2 * columns) <= size and (rows + columns) * depth <= 40 * size:
                yield cls(rows, columns, depth, 1, row_blocks, column_blocks)

    def planes(self, target: Target) -> tuple[Planes, Planes]:
        _, builtin = _unit(target)
        return Planes(builtin.a, self.rows, self.depth), Planes(builtin.b, self.columns, self.depth)

    def attribute(self, target: Target) -> str:
        return _unit(target)[1].attribute

    def fits_group(self, target: Target) -> bool:
        (rows, columns), lanes = self.register_block(target), _unit(target)[0].lanes
        whole = self.rows % rows == 0 and self.columns % columns == 0
        return whole and self.rows * self.columns * lanes == rows * columns * target.group_size

    def local_bytes(self, target: Target) -> int:
        slab = 4 * self.rows // self.row_blocks * self.columns
        return max(2 * sum(planes.size for planes in self.planes(target)), slab)

    def register_block(self, target: Target) -> tuple[int, int]:
        unit, _ = _unit(target)
        return self.row_blocks * unit.rows, self.column_blocks * unit.columns

    def resident(self, target: Target) -> int:
        return 2 if self.row_blocks * self.column_blocks > 2 else 4
