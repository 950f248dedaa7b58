"""Where samples came from, so that a report can name their files and quote their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.tables.cells import Cells
from cltrain.engine.graph.dtypes import Array


@dataclass(frozen=True)
class Origins:
    source: Cells | str
    """A table, or the names of files as one string, which takes far less memory than a list."""
    rows: Array
    """Each sample's place in it."""

    @classmethod
    def of_files(cls, names: Sequence[str]) -> Origins:
        return cls("\0".join(names), np.arange(len(names)))

    def take(self, rows: Array) -> Origins:
        return replace(self, rows=self.rows[rows])

    def names(self) -> list[str]:
        if isinstance(self.source, Cells):
            return [f"{self.source.path.name}:{line}" for line in self.source.lines[self.rows].tolist()]
        files = self.source.split("\0")
        return [files[row] for row in self.rows]

    def cells(self, column: str) -> list[str]:
        assert isinstance(self.source, Cells)
        whole = self.source.column(column)
        return [whole[row] for row in self.rows]
