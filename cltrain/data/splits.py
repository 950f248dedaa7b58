"""Sets of samples, and the seeded choices made among them."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.holdout import TableRows
from cltrain.data.measuring import chunks_of
from cltrain.data.origins import Origins
from cltrain.data.rows import choose_rows, left_on_disk
from cltrain.engine.graph.dtypes import Array

_VALIDATION_STREAM = 1  # Each use of the seed draws from a stream of its own.


@dataclass(frozen=True)
class Split:
    """Raw inputs and their targets, one sample a row. Either may be `Rows` on the disk: index them."""

    inputs: Array
    targets: Array | None
    """None where the source has none, and where the inputs are their own targets."""
    labels: TableRows | None = None
    """Where a table labels the samples, their rows in it: for a split by one of its columns."""
    origins: Origins | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def wanted(self) -> Array:
        """What a model should give."""
        return self.inputs if self.targets is None else self.targets

    def checksum(self) -> int:
        """Tells whether the samples have changed between two runs."""
        checksum = 0
        for array in (self.inputs, self.wanted):
            for chunk in chunks_of(array):
                checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
        return checksum

    def take(self, rows: Array) -> Split:
        origins = self.origins and self.origins.take(rows)
        return replace(self._with(lambda array: choose_rows(array, rows)), labels=None, origins=origins)

    def left_on_disk(self) -> Split:
        """The same samples, such that reading those in mapped files keeps none of them in memory."""
        return self._with(left_on_disk)

    def _with(self, change: Callable[[Array], Array]) -> Split:
        return replace(
            self, inputs=change(self.inputs), targets=None if self.targets is None else change(self.targets)
        )


def stratified_rows(labels: Array, share: float, seed: int) -> tuple[Array, Array]:
    """The rows to train on and the rows to hold out, each in their first order.

    Every class gives its share, as nearly as whole samples allow, and keeps at least one to train on.
    """
    generator = np.random.default_rng([seed, _VALIDATION_STREAM])
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    wanted = min(max(1, round(share * len(labels))), len(labels) - len(counts))
    quotas = np.minimum(np.floor(counts * share).astype(int), counts - 1)
    tie_break = generator.random(len(counts))
    while (missing := wanted - quotas.sum()) > 0:
        furthest_behind = np.lexsort((tie_break, quotas - counts * share))
        quotas[furthest_behind[(quotas < counts - 1)[furthest_behind]][:missing]] += 1
    by_class = np.lexsort((generator.random(len(labels)), classes))
    rank_in_class = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    held_out = rank_in_class < np.repeat(quotas, counts)
    return np.sort(by_class[~held_out]), np.sort(by_class[held_out])
