"""A way to tile a contraction. Each names its template, and says what it needs of the device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.target import Target, ceil_div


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

    def covered(self, product: Contraction) -> Contraction:
        """The product with the rows and terms that the tiles divide, if some of those are not real."""
        return product

    def row_counts(self, product: Contraction) -> list[int]:
        """The real rows of each tile, from the top down."""
        return [min(self.rows, product.rows - first) for first in range(0, product.rows, self.rows)]

    def tiles(self, product: Contraction) -> int:
        across = ceil_div(product.columns, self.columns)
        return product.batch * self.splits * ceil_div(self.covered(product).rows, self.rows) * across

    def group_size(self, target: Target) -> int:
        return target.group_size

    def attribute(self, target: Target) -> str:
        """One that the kernel of its launch must have."""
        return ""

    def load_width(self, target: Target) -> int:
        """The most elements in one load of an operand."""
        return 8

    def local_bytes(self, target: Target) -> int:
        return 0

    def private_bytes(self, product: Contraction, target: Target) -> int:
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
