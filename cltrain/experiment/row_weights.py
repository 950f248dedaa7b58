"""`data.weight`: a table's column says how much each row counts."""

import logging
from dataclasses import replace

import numpy as np

from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.sources.base import RawData
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.values import ValueReader
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.data_section import DataSection

_log = logging.getLogger(__name__)


def with_row_weights(section: DataSection, raw: RawData) -> RawData:
    """The column leaves the inputs, and scales the share with which each sample's targets are `present`."""
    if section.weight is None:
        return raw
    if raw.table is None or not all(map(_cells_of, raw.splits.values())):
        raise section.error("this source has no column of weights. Remove it.", "weight")
    cells = raw.table.cells
    if (column := cells.find(section.weight)) is None:
        raise section.error(f"in {cells.path.name} {cells.lacks(section.weight)}", "weight")
    features = {name: each for name, each in raw.schema.features.items() if name != column}
    if not features or any(column in each.table_columns for each in raw.schema.targets.values()):
        role = "a target" if features else "the only input"
        raise section.error(f"'{column}' is {role}. Name another column.", "weight")
    splits = {
        name: _weighted(
            replace(x, inputs={k: x.inputs[k] for k in features}), cells, column, raw.table.reader
        )
        for name, x in raw.splits.items()
    }
    return replace(raw, schema=replace(raw.schema, features=features), splits=splits)


def weighted_if_given(samples: Samples[Array], name: str, schema: Schema) -> Samples[Array]:
    """For new labelled rows, which need not have the column."""
    cells = _cells_of(samples)
    if cells is None or (column := cells.find(name)) is None:
        _log.info("The samples have no column '%s', so each counts the same.", name)
        return samples
    return _weighted(samples, cells, column, ValueReader(schema.dialect.decimal if schema.dialect else None))


def _cells_of(samples: Samples[Array]) -> Cells | None:
    return samples.origins.source if samples.origins and isinstance(samples.origins.source, Cells) else None


def _weighted(samples: Samples[Array], cells: Cells, column: str, reader: ValueReader) -> Samples[Array]:
    assert samples.origins
    rows = samples.origins.rows
    weights = reader.read(cells, column, "number")[rows]
    for row in rows[~(np.isfinite(weights) & (weights >= 0))][:1].tolist():
        found = f"'{cell[:40]}'" if (cell := cells.column(column)[row]) else "an empty cell"
        raise InputError(f"{cells.place(row)}: expected a weight of 0 or more in '{column}', found {found}.")
    if not weights.any():
        raise InputError(f"{cells.path}: every weight in '{column}' is 0, so no row counts.")
    weights = (weights / weights.mean()).astype(np.float32)
    return replace(samples, present={k: weights * samples.present.get(k, 1) for k in samples.targets})
