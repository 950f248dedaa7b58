"""A whole table as a model's input: its fitted columns, and how its file was written."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cltrain.data.tables.columns import CategoryColumn, Column, Fitted, TextColumn
from cltrain.data.tables.dates import Order
from cltrain.data.tables.numbers import Mark
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.input_ids import InputIds


class FileHabits(Fitted):
    """How the training file was written, for new files that leave doubt."""

    names: tuple[str, ...]
    has_header: bool
    delimiter: str
    decimal: Mark | None
    date_order: Order | None


class TableEncoding(Fitted):
    columns: tuple[Column, ...]
    """The inputs, in the file's order."""
    targets: tuple[str, ...]
    habits: FileHabits

    @property
    def in_input_order(self) -> list[Column]:
        """The ids of embedded categories come last."""
        return sorted(self.columns, key=lambda column: isinstance(column, CategoryColumn) and column.embedded)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def input_ids(self) -> InputIds:
        first = self.columns[0]
        embedded = [each for each in self.columns if isinstance(each, CategoryColumn) and each.embedded]
        return InputIds(
            first.vocabulary if isinstance(first, TextColumn) else None,
            tuple(len(column.values) + 1 for column in embedded),
        )

    def has_columns_of(self, other: TableEncoding) -> bool:
        """In any order. A lone column of text may have any name."""
        ours, theirs = ({column.name: column.kind for column in each.columns} for each in (self, other))
        return ours == theirs or [*ours.values()] == [*theirs.values()] == ["text"]

    def encoded_as(self, other: TableEncoding, length: int | None) -> TableEncoding:
        """With the other's scaling, categories and words, if it has these columns. `length` is a text's."""
        if not self.has_columns_of(other):
            return self
        columns = other.columns
        if isinstance(text := columns[0], TextColumn):
            columns = (
                text.model_copy(update={"name": self.columns[0].name, "length": length or text.length}),
            )
        return self.model_copy(update={"columns": columns})

    def encode(self, values: Mapping[str, Array]) -> Array:
        encoded, start = np.empty((len(values[self.columns[0].name]), self.width), np.float32), 0
        for column in self.in_input_order:
            encoded[:, start : start + column.width] = column.encode(values[column.name])
            start += column.width
        return encoded

    def summary(self) -> list[str]:
        """A line for each column."""
        width = min(max(len(column.name) for column in self.columns), 30)
        return [f"  {column.name:{width}}  {column.summary()}" for column in self.columns]
