"""A source's splits, and the seeded choice of the samples that are held out for validation."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from cltrain.data.samples import Origins
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import Names
from cltrain.data.tables.structure import ranks
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.engine.graph.dtypes import Array
from cltrain.spec.options import Options

Fraction = Annotated[float, Field(ge=0, lt=1)]
FOLD = "validation/fold"
"""With folds or a refit, validation samples have this input too: the copy that did not train on each."""
_VALIDATION_STREAM, _GROUP_STREAM, _FOLD_STREAM = (
    1,
    11,
    12,
)  # Each use of the seed draws from a stream of its own.


class TableRows(NamedTuple):
    cells: Cells
    rows: Array
    """One for each sample."""
    reader: ValueReader


@dataclass(frozen=True)
class Split:
    """One array of raw inputs and one of targets, with a row for each sample."""

    inputs: Array
    targets: Array | None
    """None where the source has none."""
    labels: TableRows | None = None
    """Where a table labels the samples, their rows in it: for a split by one of its columns."""
    origins: Origins | None = None

    def __len__(self) -> int:
        return len(self.inputs)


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


class Holdout(Options):
    """Validation samples that are chosen by a column of the table, or cross-validation."""

    share: Fraction = 0.1
    """The share of the samples to hold out."""
    group: str | None = None
    """Rows with the same value in this column, such as a patient's, stay on one side."""
    time: Names | None = None
    """The rows that are latest in this column of dates or numbers are held out. It may be a list, such as
    [year, month, day]."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """Cross-validation: this many copies of the model train, each validated on the rows that it leaves out.
    Predictions are their average."""
    refit: bool = False
    """Whether a second copy of the model trains on all rows, and is the one that predicts."""

    @model_validator(mode="after")
    def _one_column(self) -> Self:
        if self.group is not None and self.time is not None:
            raise ValueError("expected 'group' or 'time', found both. Keep one.")
        if self.columns and self.share == 0:
            raise ValueError("with a share of 0 nothing is held out. Raise it, or write 'validation: 0'.")
        if self.folds and self.time:
            raise ValueError("folds would train on the future. Set 'folds' to null, and 'refit' to true.")
        if self.folds and (self.refit or "share" in self.model_fields_set):
            other = "refit" if self.refit else "share"
            raise ValueError(f"with folds every row validates. Remove '{other}', or set 'folds' to null.")
        if self.refit and self.share == 0:
            raise ValueError("with a share of 0 the model trains on all rows anyway. Remove 'refit'.")
        return self

    @property
    def copies(self) -> int:
        """How many of the model train."""
        return self.folds or 1 + self.refit

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.time or ()) if self.group is None else (self.group,)

    def to_config(self) -> Any:
        config = super().to_config() | ({"time": self.time[0]} if self.time and not self.time[1:] else {})
        unused = {"share": self.folds, "folds": not self.folds, "refit": not self.refit}
        return {name: value for name, value in config.items() if not unused.get(name)}

    def levels(self, table: TableRows) -> Array:
        """For each sample, the number of its group or the rank of its time."""
        cells, rows, reader = table
        option, keys = "time" if self.group is None else "group", []
        for column in self.columns:
            if (name := cells.find(column)) is None:
                raise self.error(f"in {cells.path.name} {cells.lacks(column)}", option)
            keys.append(
                np.array(cells.column(name), object)[rows]
                if self.group
                else self._times(cells, name, rows, reader)
            )
        levels = ranks(keys)
        if not levels.any():
            raise self.error(f"every row has the same '{name}', so none can be held out by it.", option)
        return levels

    def choose(self, levels: Array, share: float, seed: int) -> Array:
        """For each sample, whether it is held out. Without a column, `levels` are the strata."""
        _, codes, sizes = np.unique(levels, return_inverse=True, return_counts=True)
        if not self.columns:
            return np.isin(np.arange(len(levels)), stratified_rows(levels, share, seed)[1])
        if self.group is not None:
            return _some_groups(sizes, share * len(levels), seed)[codes]
        later = len(levels) - np.cumsum(sizes)
        return codes > abs(later[: max(1, len(later) - 1)] - share * len(levels)).argmin()

    def _times(self, cells: Cells, name: str, rows: Array, reader: ValueReader) -> Array:
        kind = infer_type(cells, name)
        if kind == "category":
            found = cells.column(name)[0][:40]
            raise self.error(f"expected dates or numbers in the column '{name}', found '{found}'.", "time")
        return np.nan_to_num(reader.read(cells, name, kind)[rows], nan=-np.inf)  # A row without one trains.


def deal_folds(units: Array, strata: Array, folds: int, seed: int) -> Array:
    """Each row's fold. Rows of one unit stay together, and the folds get like sizes and like strata."""
    _, first, codes, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    draws = np.random.default_rng([seed, _FOLD_STREAM]).random(len(sizes))
    places = np.argsort(np.lexsort((draws, -sizes, strata[first]))) % (2 * folds)
    return np.minimum(places, 2 * folds - 1 - places)[codes].astype(np.int32)  # There and back again.


def _some_groups(sizes: Array, wanted: float, seed: int) -> Array:
    """In a seeded order, each group that brings the total nearer; at least one, and never all."""
    chosen, total, everything = np.zeros(len(sizes), bool), 0, sizes.sum()
    for group in np.random.default_rng([seed, _GROUP_STREAM]).permutation(len(sizes)).tolist():
        if total + sizes[group] / 2 < wanted and total + sizes[group] < everything:
            chosen[group], total = True, total + sizes[group]
    chosen[sizes.argmin()] |= not total
    return chosen
