"""Spreadsheets, and their columns of numbers, categories and dates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from cltrain.data.description import DataDescription, Task
from cltrain.data.sources.tabular import Samples, TabularSource
from cltrain.data.tables.audit import Finding, audit_columns
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.tables.layout import Names, TableLayout
from cltrain.data.tables.new_rows import NewRows
from cltrain.data.tables.reader import read_table
from cltrain.data.tables.targets import table_targets
from cltrain.data.tables.values import ColumnType, ValueReader, infer_type
from cltrain.engine.graph.dtypes import Array

_PENGUINS = Path(__file__).parent / "bundled" / "penguins.csv"


class TableFile(TableLayout, TabularSource, abstract=True):
    path: Path
    """A CSV, TSV or .xlsx file, a sample a row."""
    target: Annotated[Names, Field(min_length=1)]
    """The column to predict, or a list of them."""

    aliases: ClassVar = {"targets": "target"}
    hints: ClassVar = {"label": "target", "labels": "target", "file": "path", "sep": "delimiter"}

    def resolve(self, cells: Cells, names: Sequence[str], option: str) -> list[str]:
        """The columns' names as the file has them."""
        for name in names:
            if cells.find(name) is None:
                raise self.error(f"in {self.path.name} {cells.lacks(name)}", option)
        found = [cells.name_of(name) for name in names]
        if repeated := [name for name in found if found.count(name) > 1]:
            raise self.error(f"'{repeated[0]}' is listed twice. Keep one.", option)
        return found

    def gather(
        self, cells: Cells, types: Mapping[str, str], task: Task | None, declared: Mapping[str, ColumnType]
    ) -> Samples:
        reader = ValueReader(self.decimal, self.date_order, declared=frozenset(declared))
        names = self.resolve(cells, self.target, "target")
        values = {name: reader.read(cells, name, kind) for name, kind in types.items()}
        rows, facts, targets = table_targets(cells, names, reader, task, declared)
        description = DataDescription(input_shape=(1,), **facts)
        values = {name: column[rows] for name, column in values.items()}
        return Samples(cells, reader, rows, description, tuple(names), targets, types, values)


class Table(TableFile):
    """The rows of a CSV, TSV or .xlsx file. Every column but the target is an input."""

    known_as = ("csv", "tsv", "excel", "xlsx", "tabular", "spreadsheet")

    ignore: Names = ()
    """Columns to leave out."""
    columns: dict[str, ColumnType] = Field(default_factory=dict)
    """`number`, `category` or `date`, by name. The types of the other columns are inferred."""

    def read(self, task: Task | None) -> Samples:
        return self.samples(read_table(self.path, self, [*self.target, *self.ignore, *self.columns]), task)

    def samples(self, cells: Cells, task: Task | None) -> Samples:
        targets, ignored = (
            self.resolve(cells, self.target, "target"),
            self.resolve(cells, self.ignore, "ignore"),
        )
        declared = dict(
            zip(self.resolve(cells, list(self.columns), "columns"), self.columns.values(), strict=True)
        )
        for name in ignored:
            if name in targets or name in declared:
                other = "target" if name in targets else "columns"
                raise self.error(f"'{name}' is also under '{other}'. Keep it in one place.", "ignore")
        for name in set(targets) & set(declared):
            if declared[name] == "category" and (task == "regression" or (len(targets) > 1 and not task)):
                raise self.error(
                    f"'{name}' cannot be a category here. Remove it, or set data.task.", "columns"
                )
        inputs = [name for name in cells.names if name not in targets and name not in ignored]
        if not inputs:
            raise self.error(
                f"{self.path.name} has no column left to learn from.", "ignore" if ignored else "path"
            )
        return self.gather(
            cells, {name: declared.get(name) or infer_type(cells, name) for name in inputs}, task, declared
        )

    def fit_column(self, name: str, kind: str, values: Array) -> Column:
        if kind == "category":
            return CategoryColumn.fit(name, values)
        return DateColumn.fit(name, values) if kind == "date" else NumberColumn.fit(name, values)

    def findings(self, samples: Samples) -> list[Finding]:
        return list(audit_columns(samples.values, samples.types, samples.description, samples.targets))

    def new_rows(self, encoding: TableEncoding) -> NewRows:
        return NewRows(encoding, self, frozenset(self.columns))


class Text(TableFile):
    """A table's column of text, as the ids of its tokens. The model starts with `embedding`."""

    column: str | None = None
    """The column that holds the text. It may be left out if there is only one beside the target."""
    length: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """The tokens in a sample: texts are cut or padded to it. By default 98% of them fit, up to 256."""
    vocabulary: Annotated[int, Field(ge=3, le=2**24)] = 20_000
    """The most ids, counting one for padding and one for unknown words."""

    def read(self, task: Task | None) -> Samples:
        return self.samples(read_table(self.path, self, [*self.target, *filter(None, [self.column])]), task)

    def samples(self, cells: Cells, task: Task | None) -> Samples:
        targets = self.resolve(cells, self.target, "target")
        others = [name for name in cells.names if name not in targets]
        if self.column is None and len(others) != 1:
            raise self.error(f"'column' is required, to say which holds the text: {', '.join(others[:20])}.")
        [name] = others if self.column is None else self.resolve(cells, [self.column], "column")
        if name in targets:
            raise self.error(f"'{name}' is also the target. Name the column that holds the text.", "column")
        return self.gather(cells, {name: "text"}, task, {})

    def fit_column(self, name: str, kind: str, values: Array) -> Column:
        column = TextColumn.fit(name, values, self.length, self.vocabulary)
        if not column.words:
            raise self.error(f"the column '{name}' holds no text in the training rows.", "column")
        return column


class Penguins(TabularSource):
    """The species of 344 penguins, from their island, measurements, sex and year. Comes with cltrain.

    The Palmer penguins: Gorman, Horst and Hill; Palmer Station LTER, CC0.
    """

    @property
    def _table(self) -> Table:
        return Table.parse({"path": _PENGUINS, "target": "species"})

    def read(self, task: Task | None) -> Samples:
        return self._table.read(task)

    def fit_column(self, name: str, kind: str, values: Array) -> Column:
        return self._table.fit_column(name, kind, values)
