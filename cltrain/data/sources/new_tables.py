"""Tables that a trained model is given, matched to its columns by name."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.features import Feature, Number, Text
from cltrain.data.images.label_table import image_paths
from cltrain.data.rows import spilled
from cltrain.data.samples import Arrays
from cltrain.data.schema import Schema
from cltrain.data.tables.cells import Cells, fold_name
from cltrain.data.tables.delimited import file_encoding
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.long import LongColumn
from cltrain.data.tables.numbers import number_text
from cltrain.data.tables.reader import table_chunks, table_format
from cltrain.data.tables.values import ValueReader
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
_MOST_VALUES = 1 << 22
_FEWEST_TO_REFUSE = 20


def read_columns(cells: Cells, features: Mapping[str, Feature], reader: ValueReader) -> dict[str, Array]:
    """Each column's raw values, as its feature takes them."""
    values = {}
    for name, feature in features.items():
        if feature.cell_type == "path":
            values[name] = np.array(image_paths(cells, list(cells.column(name))), object)
        elif isinstance(column := cells.column(name), LongColumn) and feature.cell_type == "text":
            values[name] = column.as_rows()
        else:
            values[name] = reader.read(cells, cells.name_of(name), str(feature.cell_type))
            values[name] = spilled([values[name]]) if isinstance(column, LongColumn) else values[name]
    return values


class NewTable:
    """One file, or one call of `predict`."""

    def __init__(self, schema: Schema, layout: TableLayout, declared: frozenset[str] = frozenset()):
        assert schema.dialect is not None
        self._schema, self._dialect, self._layout = schema, schema.dialect, layout
        self.needed = list(schema.features)
        self._targets = [name for target in schema.targets.values() for name in target.table_columns]
        name, feature = next(iter(schema.features.items()))
        self._only_text = name if isinstance(feature, Text) and len(schema.features) == 1 else None
        self.reader = ValueReader(layout.decimal, layout.date_order, binding=False, declared=declared)
        self._may_refuse = schema.dialect.refuses_misfits

    def chunks(self, path: Path, labelled: bool = False) -> Iterator[Cells]:
        dialect, needed = self._dialect, [*self._schema.features, *(self._targets if labelled else ())]
        if path.is_dir():
            raise InputError(f"{path}: expected a table, found a folder. Name the files in it.")
        if not labelled and (lines := self._as_lines(path)):
            chunks = (
                replace(each, names=(needed[0],)) for each in table_chunks(path, lines, keep_empty=True)
            )
        else:
            has_header = None if dialect.has_header or self._starts_with_names(path) else False
            layout = self._layout.model_copy(update={"header": has_header})
            chunks = (
                self._named(each, needed) for each in table_chunks(path, layout, needed, True, not labelled)
            )
        for cells in chunks:
            self.require(cells, needed)
            if cells.delimiter == dialect.delimiter:
                self.reader.decimal = dialect.decimal
            self.reader.date_order = dialect.date_order
            yield cells

    def require(self, cells: Cells, needed: Sequence[str]) -> None:
        if missing := [name for name in needed if cells.find(name) is None]:
            raise InputError(
                f"{cells.path}: the model needs the column{'s' * (len(missing) > 1)} "
                f"{', '.join(repr(name) for name in missing)}. Found: {', '.join(cells.names[:50])[:500]}."
            )

    def values(self, cells: Cells) -> tuple[dict[str, Array], list[str]]:
        """Each column's raw values, and for each row what is odd in it."""
        values, odd = (
            read_columns(cells, self._schema.features, self.reader),
            defaultdict[int, list[str]](list),
        )
        for name, feature in self._schema.features.items():
            values[name] = feature.match(values[name])
            if isinstance(feature, Number) and feature.cell_type == "number":
                values[name] = self._in_its_unit(name, feature, cells.column(name), values[name])
            if self._may_refuse and len(cells) >= _FEWEST_TO_REFUSE and (why := feature.misfit(values[name])):
                raise InputError(
                    f"{cells.path}: the column '{name}' does not fit the model: {why}. Convert or empty it. "
                    "If the values are right as they are, add --as-is."
                )
            remarks, junk = feature.remarks(values[name]), self.reader.junk.get(cells.name_of(name), ())
            column = cells.column(name) if junk else []
            for row, remark in (
                remarks | {row: f"'{column[row][:40]}' is no {feature.cell_type}" for row in junk}
            ).items():
                odd[row].append(f"{name} {remark}")
        self._may_refuse = False
        return values, ["; ".join(odd.get(row, ())) for row in range(len(cells))]

    def _in_its_unit(self, name: str, feature: Number, column: Sequence[str], values: Array) -> Array:
        """45 for 45%, and 45% for 45, where only one reading lies near the training range."""
        had_signs = name in self._dialect.percentages
        if not feature.extremes or not (had_signs or "%" in "".join(column)):
            return values
        (low, high), others = feature.extremes, np.array([("%" in cell) != had_signs for cell in column])
        limit = 1.5 * max(abs(low), abs(high))
        if (
            had_signs
            and (abs(values[others]) > limit).any()
            and not (abs(values[others]) > 100 * limit).all()
        ):
            return np.where(others, values / 100, values)
        return np.where(others, values * 100, values) if not had_signs and limit > 3 else values

    def encode(self, cells: Cells) -> Iterator[Chunk[Arrays]]:
        """The rows' inputs, in parts of bounded size."""
        values, notes = self.values(cells)
        step = max(1, _MOST_VALUES // sum(math.prod(each.shape) for each in self._schema.inputs.values()))
        for rows in (slice(start, start + step) for start in range(0, len(cells), step)):
            part = cells if step >= len(cells) else cells.take(rows)
            inputs = self._schema.encode({name: each[rows] for name, each in values.items()})
            names = [f"{cells.path}:{line}" for line in part.lines.tolist()]
            yield Chunk(names, inputs, cells=part, notes=None if self._only_text else notes[rows])

    def cells_of(self, values: Any, source: str = "predict") -> Cells:
        """From Python: columns by name, as a dict or a data frame; for a text model also a list of texts."""
        if self._only_text and isinstance(values, list | tuple):
            values = {self._only_text: values}
        if not hasattr(values, "keys"):
            names = ", ".join(self._schema.features)
            raise InputError(f"predict: expected a table's Path, or a dict of the columns {names}.")
        listed = {str(name): values[name] for name in list(values.keys())}
        columns = {
            name: [*map(_as_cell, x if isinstance(x, list) or np.ndim(x) else [x])]
            for name, x in listed.items()
        }
        if len(lengths := set(map(len, columns.values()))) != 1 or 0 in lengths:
            raise InputError(f"predict: expected columns of one length above 0, found {sorted(lengths)}.")
        cells = Cells.of(Path(source), columns)
        self.reader.date_order = self._dialect.date_order
        self.require(cells, list(self._schema.features))
        return cells

    def _named(self, cells: Cells, needed: Sequence[str]) -> Cells:
        """Without a header, the columns are the training file's, with or without the unneeded ones."""
        dialect, targets = self._dialect, self._targets
        if cells.has_header or dialect.has_header:
            return cells
        untargeted = [name for name in dialect.names if name not in targets]
        for names in (dialect.names, untargeted, [name for name in dialect.names if name in needed]):
            if len(names) == len(cells.names) and set(names) >= set(needed):
                return replace(cells, names=tuple(names))
        raise InputError(
            f"{cells.place(0)}: expected {len(dialect.names)} columns as in the training file, which "
            f"had no header, found {len(cells.names)}."
        )

    def _starts_with_names(self, path: Path) -> bool:
        layout = self._layout.model_copy(update={"header": False})
        with closing(table_chunks(path, layout, lenient=True)) as chunks:
            cells = next(chunks)
        return any(cells.column(name)[0] in self._dialect.names for name in cells.names)

    def _as_lines(self, path: Path) -> TableLayout | None:
        """The layout of a file that holds one text on each line, commas and all."""
        column, dialect = self._only_text, self._dialect
        if column is None or not path.is_file() or table_format(path) != "text":
            return None
        encoding = self._layout.encoding and file_encoding(path, self._layout.encoding)
        layout = TableLayout(delimiter="none", header=False, quotes=False, encoding=encoding)
        with closing(table_chunks(path, layout)) as chunks:
            first = next(chunks).column("1")[0]
        names = {fold_name(cell.strip('" ')) for each in "\t;,|" for cell in first.split(each)}
        if fold_name(first.strip('"')) == fold_name(column):
            return TableLayout(delimiter="none", header=True, encoding=encoding)
        is_table = fold_name(column) in names or "\t" in first
        is_plain = path.suffix.lower() == ".txt" or (path.suffix.lower() == ".tsv" and not dialect.has_header)
        return layout if is_plain and not is_table else None


def warn_of_odd_rows(names: Sequence[str], notes: Sequence[str]) -> None:
    """For where there is no column to note them in."""
    if odd := [f"{name}: {note}" for name, note in zip(names, notes, strict=False) if note]:
        _log.warning(
            "%s of the rows %s unlike the training rows. %s.",
            f"{len(odd):,}",
            "are" if odd[1:] else "is",
            odd[0],
        )


def _as_cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else number_text(float(value))
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value)
