"""How a work-group's items share a matrix product in local_products.cl."""

import math
from dataclasses import dataclass

from cltrain.engine.kernels.target import Target, ceil_div

WIDEST_RUN = 4
"""Floats in one access to local memory."""


def local_limit(target: Target) -> int:
    """In bytes. Where a device has more, that lets several groups run at once."""
    return min(target.local_bytes, 2**15)


@dataclass(frozen=True)
class RegisterBlock:
    """Each of `down` x `across` items keeps `rows` x `columns` sums."""

    down: int
    across: int
    rows: int
    columns: int

    @property
    def row_run(self) -> int:
        return math.gcd(self.rows, WIDEST_RUN)

    @property
    def column_run(self) -> int:
        return math.gcd(self.columns, WIDEST_RUN)

    @property
    def tile(self) -> tuple[int, int]:
        return self.down * self.rows, self.across * self.columns

    @staticmethod
    def stage_floats(side: int, depth: int) -> int:
        """For one operand, with room for its skew."""
        return WIDEST_RUN * (ceil_div(side * depth, WIDEST_RUN) + max(depth, 8))
