"""Tables that a trained model is given, matched to its columns by name."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.tables.cells import Cells, fold_name
from cltrain.data.tables.columns import CategoryColumn, TextColumn
from cltrain.data.tables.delimited import file_encoding
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.numbers import number_text
from cltrain.data.tables.reader import table_chunks
from cltrain.data.tables.values import ValueReader
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
_MOST_VALUES = 1 << 22


class NewRows:
    """One file, or one call of `predict`."""

    def __init__(self, encoding: TableEncoding, layout: TableLayout, declared: frozenset[str] = frozenset()):
        self._encoding, self._layout = encoding, layout
        self.reader = ValueReader(layout.decimal, layout.date_order, binding=False, declared=declared)
        self._warned: set[str] = set()

    def chunks(self, path: Path, labelled: bool = False) -> Iterator[Cells]:
        encoding, habits = self._encoding, self._encoding.habits
        needed = [column.name for column in encoding.columns] + list(encoding.targets if labelled else ())
        if path.is_dir():
            raise InputError(f"{path}: expected a table, found a folder. Name the files in it.")
        if not labelled and (lines := self._as_lines(path)):
            chunks = (replace(each, names=(needed[0],)) for each in table_chunks(path, lines))
        else:
            has_header = None if habits.has_header or self._starts_with_names(path) else False
            layout = self._layout.model_copy(update={"header": has_header})
            chunks = (self._named(each, needed) for each in table_chunks(path, layout, needed, lenient=True))
        for cells in chunks:
            self.require(cells, needed)
            if cells.delimiter == habits.delimiter:
                self.reader.decimal = habits.decimal
            self.reader.date_order = habits.date_order
            yield cells

    def require(self, cells: Cells, needed: Sequence[str]) -> None:
        if missing := [name for name in needed if cells.find(name) is None]:
            raise InputError(
                f"{cells.path}: the model needs the column{'s' * (len(missing) > 1)} "
                f"{', '.join(repr(name) for name in missing)}. Found: {', '.join(cells.names[:50])[:500]}."
            )

    def encode(self, cells: Cells) -> Iterator[tuple[slice, Array]]:
        """The rows' inputs, in parts of bounded size."""
        columns = self._encoding.columns
        values = {column.name: self.reader.read(cells, column.name, column.kind) for column in columns}
        for column in columns:
            if isinstance(column, CategoryColumn) and not column.embedded:
                self._warn_of_unseen(cells, column, values[column.name])
        step = max(1, _MOST_VALUES // self._encoding.width)
        for rows in (slice(start, start + step) for start in range(0, len(cells), step)):
            yield rows, self._encoding.encode({name: each[rows] for name, each in values.items()})

    def _warn_of_unseen(self, cells: Cells, column: CategoryColumn, values: Array) -> None:
        unseen = (row for row, value in enumerate(values) if value and value not in column.ids)
        if column.name not in self._warned and (row := next(unseen, None)) is not None:
            self._warned.add(column.name)
            _log.warning(
                "%s: no training row has '%s' in the column '%s'. Such values match no known one.",
                *(cells.place(row), values[row][:40], column.name),
            )

    def _named(self, cells: Cells, needed: Sequence[str]) -> Cells:
        """Without a header, the columns are the training file's, with or without the unneeded ones."""
        habits, targets = self._encoding.habits, self._encoding.targets
        if cells.has_header or habits.has_header:
            return cells
        untargeted = [name for name in habits.names if name not in targets]
        for names in (habits.names, untargeted, [name for name in habits.names if name in needed]):
            if len(names) == len(cells.names) and set(names) >= set(needed):
                return replace(cells, names=tuple(names))
        raise InputError(
            f"{cells.place(0)}: expected {len(habits.names)} columns as in the training file, which "
            f"had no header, found {len(cells.names)}."
        )

    def _starts_with_names(self, path: Path) -> bool:
        layout = self._layout.model_copy(update={"header": False})
        with closing(table_chunks(path, layout, lenient=True)) as chunks:
            cells = next(chunks)
        return any(cells.column(name)[0] in self._encoding.habits.names for name in cells.names)

    def _as_lines(self, path: Path) -> TableLayout | None:
        """The layout of a file that holds one text on each line, commas and all."""
        column, habits = self._encoding.columns[0], self._encoding.habits
        if not isinstance(column, TextColumn) or not path.is_file():
            return None
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                return None
        encoding = self._layout.encoding and file_encoding(path, self._layout.encoding)
        layout = TableLayout(delimiter="none", header=False, quotes=False, encoding=encoding)
        with closing(table_chunks(path, layout)) as chunks:
            first = next(chunks).column("1")[0]
        names = {fold_name(cell.strip('" ')) for each in "\t;,|" for cell in first.split(each)}
        if fold_name(first.strip('"')) == fold_name(column.name):
            return TableLayout(delimiter="none", header=True, encoding=encoding)
        is_table = fold_name(column.name) in names or "\t" in first
        is_plain = path.suffix.lower() == ".txt" or (path.suffix.lower() == ".tsv" and not habits.has_header)
        return layout if is_plain and not is_table else None


def cells_of(values: Any, encoding: TableEncoding) -> Cells:
    """From Python: columns by name, as a dict or a data frame; for a text model also a list of texts."""
    if isinstance(encoding.columns[0], TextColumn) and isinstance(values, list | tuple):
        values = {encoding.columns[0].name: values}
    if not hasattr(values, "keys"):
        names = ", ".join(column.name for column in encoding.columns)
        raise InputError(f"predict: expected a table's Path, or a dict of the columns {names}.")
    listed = {str(name): values[name] for name in list(values.keys())}
    columns = [[each] if np.ndim(each) == 0 else list(each) for each in listed.values()]
    if len(lengths := set(map(len, columns))) != 1 or 0 in lengths:
        raise InputError(f"predict: expected columns of one length above 0, found {sorted(lengths)}.")
    return Cells.of(
        Path("predict"), dict(zip(listed, ([*map(_as_cell, each)] for each in columns), strict=True))
    )


def _as_cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else number_text(float(value))
    return "" if value is None else str(value).replace("\0", " ").strip()
