"""What the sources of tables and text share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.description import DataDescription, Task
from cltrain.data.inputs import Chunk
from cltrain.data.origins import Origins
from cltrain.data.sources.base import Source
from cltrain.data.splits import Split
from cltrain.data.tables.audit import Finding
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.columns import Column
from cltrain.data.tables.encoding import FileHabits, TableEncoding
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.new_rows import NewRows, cells_of
from cltrain.data.tables.targets import known_targets
from cltrain.data.tables.values import ValueReader
from cltrain.engine.graph.dtypes import Array


@dataclass(frozen=True)
class Samples:
    """A table's rows that have a target. Nothing is fitted yet, since that must wait for the split."""

    cells: Cells
    reader: ValueReader
    rows: Array
    description: DataDescription
    """Right about the targets only."""
    target_names: tuple[str, ...]
    targets: Array
    types: Mapping[str, str]
    values: Mapping[str, Array]
    """Both for each input column."""


class TabularSource(Source, abstract=True):
    """A source whose preprocessing is fitted to the training rows, and saved in the description."""

    @abstractmethod
    def read(self, task: Task | None) -> Samples:
        """Raises UnfitTargets if the targets cannot serve the task."""

    @abstractmethod
    def fit_column(self, name: str, kind: str, values: Array) -> Column: ...

    def findings(self, samples: Samples) -> list[Finding]:
        return []

    def new_rows(self, encoding: TableEncoding) -> NewRows:
        return NewRows(encoding, self if isinstance(self, TableLayout) else TableLayout())

    def fit(self, samples: Samples, training: Array) -> TableEncoding:
        cells, reader = samples.cells, samples.reader
        marks, orders = set(reader.marks.values()), set(reader.orders.values())
        habits = FileHabits(
            names=cells.names,
            has_header=cells.has_header,
            delimiter=cells.delimiter,
            decimal=marks.pop() if len(marks) == 1 else reader.decimal,
            date_order=orders.pop() if len(orders) == 1 else reader.date_order,
        )
        types = samples.types
        columns = [
            self.fit_column(name, types[name], each[training]) for name, each in samples.values.items()
        ]
        return TableEncoding(columns=tuple(columns), targets=samples.target_names, habits=habits)

    def encoded(self, samples: Samples, encoding: TableEncoding) -> tuple[DataDescription, Split]:
        facts = {"input_shape": (encoding.width,), "table": encoding}
        return samples.description.model_copy(update=facts), Split(
            encoding.encode(samples.values), samples.targets, origins=Origins(samples.cells, samples.rows)
        )

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """With every row as a training row."""
        samples = self.read(None)
        description, whole = self.encoded(samples, self.fit(samples, np.arange(len(samples.rows))))
        return description, {"train": whole}

    def read_inputs(self, paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk]:
        assert description.table is not None
        for path in paths:
            rows = self.new_rows(description.table)
            for cells in rows.chunks(path):
                for part, inputs in rows.encode(cells):
                    yield Chunk([f"{path}:{line}" for line in cells.lines[part].tolist()], inputs)

    def read_values(self, values: Any, description: DataDescription) -> Array:
        """The inputs for what `predict` is given in Python."""
        assert description.table is not None
        if isinstance(values, Path):
            return np.concatenate([chunk.inputs for chunk in self.read_inputs([values], description)])
        rows, cells = self.new_rows(description.table), cells_of(values, description.table)
        rows.require(cells, [column.name for column in description.table.columns])
        return np.concatenate([inputs for _, inputs in rows.encode(cells)])

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        assert description.table is not None
        rows = self.new_rows(description.table)
        cells = Cells.joined(list(rows.chunks(path, labelled=True)))
        kept, targets = known_targets(cells, description.table.targets, rows.reader, description)
        encoded = np.concatenate([inputs for _, inputs in rows.encode(cells)])
        return Split(encoded[kept], targets, origins=Origins(cells, kept))
