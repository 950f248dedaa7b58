"""Users' texts for a model from the Hub, which has never seen their columns."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays, Samples
from cltrain.data.schema import Schema
from cltrain.data.sources.base import RawData, Request
from cltrain.data.sources.table import TableSource
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.reader import read_table, table_chunks
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.inference.imported.hub_model import LABEL, TEXT
from cltrain.inference.imported.models import UNLABELLED
from cltrain.nn.building.tree import OUTPUT
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)


class TextReader(TableSource, abstract=True):
    """A .txt file has a text on each line. A table has them in the column `text`, or else its wordiest."""

    def read(self, request: Request) -> RawData:
        raise NotImplementedError

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        for path in paths:
            column = TEXT
            if path.is_file() and path.suffix.lower() != ".txt":
                with closing(table_chunks(path)) as chunks:
                    column = _text_column(cells := next(chunks))
            own = schema if column == TEXT else _for_table(schema, cells, column)
            for chunk in super().read_chunks([path], own):
                yield replace(chunk, inputs={TEXT: chunk.inputs[column]})

    def read_values(self, values: Any, schema: Schema) -> Arrays:
        return super().read_values([values] if isinstance(values, str) else values, schema)

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        cells, target = read_table(path), schema.targets[OUTPUT]
        column = _text_column(cells)
        others = [name for name in cells.names if name != column]
        known = {name.casefold() for name in target.classes}
        fitting = [
            name for name in others if {cell.casefold() for cell in cells.column(name)} <= {"", *known}
        ]
        if not (label := cells.find(LABEL) or next((x[0] for x in (others, fitting) if len(x) == 1), None)):
            raise InputError(
                f"{path}: expected the texts' labels in a column '{LABEL}', found {listed(cells.names)}."
            )
        found = sorted(set(cells.column(label)) - {""})
        target = target.model_copy(update={"table_columns": (label,)})
        # An embedder has no classes of its own, and transformers' data sets number those of a classifier.
        numbers = [*map(str, range(len(target.classes)))]
        if target.classes == UNLABELLED or (set(found) <= set(numbers) and known.isdisjoint(found)):
            target = target.model_copy(
                update={"classes": tuple(found if target.classes == UNLABELLED else numbers)}
            )
        samples = super().read_samples(
            path, replace(_for_table(schema, cells, column), targets={OUTPUT: target})
        )
        return replace(samples, inputs={TEXT: samples.inputs[column]})


def _text_column(cells: Cells) -> str:
    if found := cells.find(TEXT):
        return found
    texts = {name: "".join(cells.column(name)) for name in cells.names}
    words = {name: (text.count(" "), len(text)) for name, text in texts.items()}
    column = max(words, key=words.__getitem__)
    if len(words) > 1 and not words[column][0] and texts[column].isascii():
        raise InputError(
            f"{cells.path}: none of {listed(cells.names)} holds sentences. Name the texts' column '{TEXT}'."
        )
    if len(words) == 1 and cells.has_header and " " in column:
        raise InputError(
            f"{cells.path}: its first line may be a header or a text. Start it with the line '{TEXT}', "
            "or give a .txt file with a text on each line."
        )
    if len(words) > 1:
        _log.info("%s has no column '%s', so the texts are taken from '%s'.", cells.path, TEXT, column)
    return column


def _for_table(schema: Schema, cells: Cells, column: str) -> Schema:
    dialect = schema.dialect and schema.dialect.model_copy(
        update={"names": cells.names, "has_header": cells.has_header}
    )
    return replace(schema, features={column: schema.features[TEXT]}, dialect=dialect)
