"""Tables, whose columns may hold numbers, categories, dates, text and the paths of photos."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from cltrain.data import features
from cltrain.data.arrays import Chunk
from cltrain.data.description import Target
from cltrain.data.features import Feature
from cltrain.data.features.text import Length, VocabularySize
from cltrain.data.images.own_splits import rows_by_folder, rows_by_name, split_column
from cltrain.data.rows import choose_rows
from cltrain.data.samples import Arrays, Origins, Samples
from cltrain.data.schema import Dialect, Schema
from cltrain.data.sources.base import BaseSource, RawData, Request
from cltrain.data.sources.new_tables import NewTable, read_columns, warn_of_odd_rows
from cltrain.data.splits import Holdout, TableRows
from cltrain.data.tables.audit import Finding, audit_columns
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import Names, TableLayout
from cltrain.data.tables.numbers import find_sentinels
from cltrain.data.tables.reader import read_table
from cltrain.data.tables.structure import Likeness, find_split, names_rows
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.data.targets.arrays import UnfitTargets
from cltrain.data.targets.tables import TableTargets, join_targets, known_targets, table_targets
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import COLUMNS, OUTPUT
from cltrain.spec.problems import suggest

_log = logging.getLogger(__name__)
_PENGUINS = Path(__file__).parent / "bundled" / "penguins.csv"


class TableSource(BaseSource, abstract=True):
    """Its models take new rows from tables, matched to their columns by name."""

    def new_table(self, schema: Schema) -> NewTable:
        return NewTable(schema, TableLayout())

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        for path in paths:
            table = self.new_table(schema)
            for cells in table.chunks(path):
                yield from table.encode(cells)

    def value_chunks(self, values: Any, schema: Schema, name: str) -> Iterator[Chunk[Arrays]]:
        table = self.new_table(schema)
        return table.encode(table.cells_of(values, name))

    def read_values(self, values: Any, schema: Schema) -> Arrays:
        table = self.new_table(schema)
        chunks = table.chunks(values) if isinstance(values, Path) else [table.cells_of(values)]
        parts = [part for cells in chunks for part in table.encode(cells)]
        warn_of_odd_rows(
            [x for part in parts for x in part.names], [x for part in parts for x in part.notes or ()]
        )
        return {name: np.concatenate([part.inputs[name] for part in parts]) for name in schema.inputs}

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        table = self.new_table(schema)
        cells = Cells.joined(list(table.chunks(path, labelled=True)))
        found = {
            name: known_targets(cells, target.table_columns, table.reader, target, len(schema.targets) == 1)
            for name, target in schema.targets.items()
        }
        rows, targets, present = join_targets(found)
        values, notes = table.values(cells)
        warn_of_odd_rows([*map(cells.place, range(len(cells)))], notes)
        return Samples(
            {name: column[rows] for name, column in values.items()}, targets, present, Origins(cells, rows)
        )

    def review(self, data: RawData) -> Iterator[str]:
        assert data.table is not None
        for name, values in data.splits["train"].inputs.items():
            for code in find_sentinels(values[:]) if data.schema.features[name].type_name == "number" else ():
                rows = f"{(values[:] == code).sum():,} rows"
                yield f"{data.table.cells.path}: {code:g} in '{name}' counts as a missing value, in {rows}."
        for finding in audit_table(data):
            advice = " Leave it out with the source's 'ignore'." if finding.remedy == "ignore" else ""
            advice += " Give it the type category in the source's 'columns'." * (finding.remedy == "category")
            yield f"{data.table.cells.path}: the column '{finding.column}' {finding.reason}.{advice}"

    def holdout_for(self, data: RawData) -> Holdout | None:
        if "validation" in data.splits:
            return None
        (output, target), samples = next(iter(data.schema.targets.items())), data.splits["train"]
        values = _PlainColumns(data, output)
        found = find_split(values, values.kinds, Likeness(target, samples.known_targets(output)))
        return Holdout.parse(found) if found else None


class _PlainColumns(Mapping[str, Array]):
    """The numbers, categories and dates of the rows that have this target. One is read at a time."""

    def __init__(self, data: RawData, output: str):
        kinds = {name: x.type_name for name, x in data.schema.features.items()}
        self.kinds = {name: kind for name, kind in kinds.items() if kind in ("number", "category", "date")}
        samples = data.splits["train"]
        self._read = lru_cache(1)(lambda name: samples.inputs[name][samples.labelled(output)])

    def __getitem__(self, name: str) -> Array:
        return self._read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.kinds)

    def __len__(self) -> int:
        return len(self.kinds)


def audit_table(data: RawData) -> list[Finding]:
    """Of its numbers, categories and dates: at most one for each."""
    samples, findings = data.splits["train"], dict[str, Finding]()
    for output, target in data.schema.targets.items():
        values = _PlainColumns(data, output)
        for finding in audit_columns(values, values.kinds, target, samples.known_targets(output)):
            if finding.remedy == "ignore" or finding.column not in findings:
                findings[finding.column] = finding
    return list(findings.values())


class TableFile(TableLayout, TableSource, abstract=True):
    path: Path
    """A table with a sample in each row: CSV, TSV, a workbook, Parquet or JSON lines."""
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

    @abstractmethod
    def named_columns(self) -> list[str]:
        """Those that the options name beside the targets. They help to find the header."""

    @abstractmethod
    def features(self, cells: Cells, request: Request, names: Sequence[str]) -> dict[str, Feature]:
        """By input column, unfitted. They are among `names`."""

    def declared(self, cells: Cells) -> dict[str, Feature]:
        """The columns whose type the user gave."""
        return {}

    def read(self, request: Request) -> RawData:
        return self.from_cells(read_table(self.path, self, [*self.target, *self.named_columns()]), request)

    def from_cells(self, cells: Cells, request: Request) -> RawData:
        if request.target_is_input:
            raise UnfitTargets(f"the source {self.type_name} has its own target. Remove 'target: input'.")
        split, declared = self.split_column(cells, request), self.declared(cells)
        inputs = self.features(cells, request, [name for name in cells.names if name != split])
        reader = ValueReader(self.decimal, self.date_order, declared=frozenset(declared))
        values, columns = read_columns(cells, inputs, reader), self._columns_by_output(cells, request)
        types, found = {name: each.type_name for name, each in declared.items()}, dict[str, TableTargets]()
        for output, task in request.outputs.items():
            names, stored = columns[output], request.stored.targets.get(output) if request.stored else None
            try:
                if stored and stored.table_columns == tuple(names) and task == stored.task:
                    own, given = known_targets(cells, names, reader, stored, len(columns) == 1)
                    facts = stored.model_dump(include={"task", "classes", "columns", "target_shape"})
                    found[output] = TableTargets(own, facts, given)
                else:
                    found[output] = table_targets(
                        cells, names, reader, task, types, len(columns) == 1, output in request.classified
                    )
            except UnfitTargets as failure:
                failure.output = output
                raise
        rows, answers, present = join_targets({name: (x.rows, x.values) for name, x in found.items()})
        marks, orders = set(reader.marks.values()), set(reader.orders.values())
        dialect = Dialect(
            names=cells.names,
            split=split,
            has_header=cells.has_header,
            delimiter=cells.delimiter,
            decimal=marks.pop() if len(marks) == 1 else reader.decimal,
            date_order=orders.pop() if len(orders) == 1 else reader.date_order,
            percentages=tuple(
                x
                for x in inputs
                if inputs[x].cell_type == "number" and any("%" in part for part in cells.packed_parts(x))
            ),
            ids=tuple(
                x for x in map(cells.name_of, getattr(self, "ignore", ())) if names_rows(x, cells.sample(x))
            ),
        )
        targets = {name: Target(**x.facts, table_columns=tuple(columns[name])) for name, x in found.items()}
        samples = Samples(
            {name: choose_rows(x, rows) for name, x in values.items()}, answers, present, Origins(cells, rows)
        )
        schema, parts = Schema(inputs, targets, {}, dialect), dict[str, Array]()
        if split:
            _log.info("The column '%s' gives each row's split, so it is no input.", split)
            parts = rows_by_name(cells.column(split), rows)
        elif photos := [name for name, each in inputs.items() if each.cell_type == "path"]:
            parts = rows_by_folder(samples.inputs[photos[0]].tolist())
        if len(parts.get("train", rows)) == len(rows):
            return RawData(schema, {"train": samples}, TableRows(cells, rows, reader))
        splits = {name: samples.take(part) for name, part in parts.items()}
        return RawData(schema, splits, TableRows(cells, rows[parts["train"]], reader))

    def split_column(self, cells: Cells, request: Request) -> str | None:
        """A column that the options name is none, and a stored run keeps its split."""
        if request.stored and request.stored.dialect and not request.stored.dialect.split:
            return None
        named = {*map(cells.find, [*self.target, *self.named_columns()])}
        return split_column(cells, [name for name in cells.names if name not in named])

    def _columns_by_output(self, cells: Cells, request: Request) -> dict[str, list[str]]:
        """A model whose layers name no target has one head for them all."""
        targets = self.resolve(cells, self.target, "target")
        if list(request.outputs) == [OUTPUT]:
            return {OUTPUT: targets}
        heads = {output: cells.find(output) for output in request.outputs}
        for output, column in heads.items():
            if column not in targets:
                advice = suggest(output, targets, "targets")
                raise self.error(
                    f"a layer has 'target: {output}', which is not listed here. {advice}", "target"
                )
        if lacking := [name for name in targets if name not in heads.values()]:
            raise self.error(
                f"no head predicts '{lacking[0]}'. Add '- dense: {{units: $outputs, input: NAME, target: "
                f"{lacking[0]}}}' to the model, where NAME is a layer that the heads share.",
                "target",
            )
        return {output: [cells.name_of(output)] for output in heads}

    def new_table(self, schema: Schema) -> NewTable:
        return NewTable(schema, self)


class Table(TableFile):
    """The rows of a table. Every column but the target is an input."""

    known_as = ("csv", "tsv", "excel", "xlsx", "tabular", "spreadsheet")

    ignore: Names = ()
    """Columns to leave out."""
    columns: dict[str, Feature] = Field(default_factory=dict)
    """By name: `number`, `category`, `date`, `text` or `image`. The first three are inferred for the rest."""

    @field_validator("columns")
    @classmethod
    def _fit_for_columns(cls, columns: dict[str, Feature]) -> dict[str, Feature]:
        for name, feature in columns.items():
            if feature.cell_type is None:
                raise ValueError(f"a table's cells cannot hold the type {feature.type_name}, as in '{name}'.")
            if name == COLUMNS and not feature.joins_columns:
                raise ValueError(
                    f"'{COLUMNS}' is the name of the input that holds the numbers. Write 'Columns'."
                )
        return columns

    def named_columns(self) -> list[str]:
        return [*self.ignore, *self.columns]

    def input_names(self) -> list[str]:
        return [COLUMNS, *(name for name, feature in self.columns.items() if not feature.joins_columns)]

    def declared(self, cells: Cells) -> dict[str, Feature]:
        return dict(
            zip(self.resolve(cells, list(self.columns), "columns"), self.columns.values(), strict=True)
        )

    def features(self, cells: Cells, request: Request, names: Sequence[str]) -> dict[str, Feature]:
        targets, ignored = (
            self.resolve(cells, self.target, "target"),
            self.resolve(cells, self.ignore, "ignore"),
        )
        declared, tasks = self.declared(cells), {cells.find(name): x for name, x in request.outputs.items()}
        for name in ignored:
            if name in targets or name in declared:
                other = "target" if name in targets else "columns"
                raise self.error(f"'{name}' is also under '{other}'. Keep it in one place.", "ignore")
        for name in set(targets) & set(declared):
            task, kind = tasks.get(name, request.outputs.get(OUTPUT)), declared[name].type_name
            is_number = task == "regression" or (len(targets) > len(request.outputs) and not task)
            if kind not in ("number", "category", "date") or (kind == "category" and is_number):
                message = (
                    f"the target '{name}' cannot have the type {kind} here. Remove it, or set data.task."
                )
                raise self.error(message, "columns")
        # An input of its own is named as the config spells it, since the model's layers read it by that name.
        spelled = {cells.name_of(name): name for name, each in self.columns.items() if not each.joins_columns}
        stored = (
            {k: x.type_name for k, x in request.stored.features.items() if x.joins_columns}
            if request.stored
            else {}
        )
        inputs = {
            spelled.get(name, name): declared.get(name)
            or Feature.parse(stored.get(name) or infer_type(cells, name))
            for name in names
            if name not in targets and name not in ignored
        }
        if not inputs:
            raise self.error(
                f"{self.path.name} has no column left to learn from.", "ignore" if ignored else "path"
            )
        return inputs

    def new_table(self, schema: Schema) -> NewTable:
        return NewTable(schema, self, frozenset(self.columns))


class Text(TableFile):
    """A table's one column of text, as the ids of its tokens. The model starts with `embedding`."""

    column: str | None = None
    """The column that holds the text. It may be left out if there is only one beside the target."""
    length: Length | None = None
    """The most tokens in a sample: longer texts are cut. By default 98% of them fit, up to 256."""
    vocabulary: VocabularySize = 20_000
    """The most ids, counting one for padding and one for unknown words."""

    def named_columns(self) -> list[str]:
        return [self.column] if self.column else []

    def features(self, cells: Cells, request: Request, names: Sequence[str]) -> dict[str, Feature]:
        targets = self.resolve(cells, self.target, "target")
        others = [name for name in names if name not in targets]
        if self.column is None and len(others) != 1:
            raise self.error(f"'column' is required, to say which holds the text: {', '.join(others[:20])}.")
        [name] = others if self.column is None else self.resolve(cells, [self.column], "column")
        if name in targets:
            raise self.error(f"'{name}' is also the target. Name the column that holds the text.", "column")
        return {name: features.Text(length=self.length, vocabulary=self.vocabulary)}


class Penguins(TableSource):
    """The species of 344 penguins, from their island, measurements, sex and year. Comes with cltrain.

    The Palmer penguins: Gorman, Horst and Hill; Palmer Station LTER, CC0.
    """

    def read(self, request: Request) -> RawData:
        return Table.parse({"path": _PENGUINS, "target": "species"}).read(request)
