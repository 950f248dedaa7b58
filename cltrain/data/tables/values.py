"""From a file's cells to typed columns. What can be read in two ways is refused, never guessed."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cltrain.data.tables import dates, numbers
from cltrain.data.tables.cells import GAPS, Cells
from cltrain.data.tables.dates import Order
from cltrain.data.tables.numbers import Mark
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
ColumnType = Literal["number", "category", "date"]
_SAMPLE, _MOST_TYPOS, _TYPOS_SHOWN = 2000, 0.05, 5


def are_gaps(cells: list[str]) -> Array:
    return np.array([cell.lower() in GAPS for cell in cells], bool)


def infer_type(cells: Cells, name: str) -> ColumnType:
    """A few cells that do not fit are typos, which reading then names, and change nothing here."""
    present = [cell for cell in cells.column(name) if cell.lower() not in GAPS]
    # Drawn at random, since every nth row may be alike.
    rows = np.random.default_rng(0).permutation(len(present))[:_SAMPLE]
    sample = [present[row] for row in rows]

    def is_mostly(misfits: Array) -> bool:
        return 2 * misfits.sum() < len(sample) and misfits.sum() <= max(1, _MOST_TYPOS * len(sample))

    no_number = np.isnan(np.fmin(*numbers.readings(sample)))
    if is_mostly(no_number):
        return "category" if numbers.are_codes(present) else "number"
    no_date = np.isnan(np.fmin.reduce(list(dates.readings(sample).values())))
    if is_mostly(no_date):
        return "date"
    for kind, misfits in (("number", no_number), ("date", no_date)):
        if 2 * misfits.sum() < len(sample) and not numbers.are_codes(sample):
            example = sample[misfits.argmax()]
            _log.warning(
                "%s: '%s' mostly holds %ss, but so many cells like '%s' that it is read as a category. "
                "The source's 'columns' settles it: with %s, those cells are gaps.",
                *(cells.place(cells.column(name).index(example)), name, kind, example[:40], kind),
            )
    return "category"


def _marks_shown(cells: Cells) -> set[Mark]:
    """The decimal marks that the table's columns of numbers need."""
    shown = set()
    for name in cells.names:
        point, comma = numbers.readings(cells.column(name)[:_SAMPLE])
        if np.isnan(np.fmin(point, comma)).mean() < 0.5 and (mark := numbers.mark_shown(point, comma)):
            shown.add(mark)
    return shown


@dataclass
class ValueReader:
    """Reads one file, whole or in chunks, and remembers the conventions that it has shown."""

    decimal: Mark | None = None
    date_order: Order | None = None
    binding: bool = True
    """If false, the two are another file's, and count only where this one leaves doubt."""
    declared: frozenset[str] = frozenset()
    """The columns whose type the user gave. In them a cell that does not fit is a gap, with a warning."""
    marks: dict[str, Mark] = field(default_factory=dict)
    orders: dict[str, Order] = field(default_factory=dict)
    _shown: set[Mark] | None = None
    _warned: set[str] = field(default_factory=set)

    def read(self, cells: Cells, name: str, kind: str) -> Array:
        """Numbers and dates as float64 with NaN for gaps, and the rest as an array of strings."""
        column = cells.column(name)
        if kind == "number":
            values = self._numbers(cells, name, column)
        elif kind == "date":
            values = self._dates(cells, name, column)
        else:
            return np.array(column, object)
        unread = np.flatnonzero(~(abs(values) <= np.finfo(np.float32).max)).tolist()
        values[unread] = np.nan
        self._name_typos(cells, name, kind, [row for row in unread if column[row].lower() not in GAPS])
        return values

    def _name_typos(self, cells: Cells, name: str, kind: str, rows: list[int]) -> None:
        if not rows or name in self._warned:
            return
        column = cells.column(name)
        found = ", ".join(f"'{column[row][:40]}' on line {cells.lines[row]}" for row in rows[:_TYPOS_SHOWN])
        more = f" and {len(rows) - _TYPOS_SHOWN:,} more" if len(rows) > _TYPOS_SHOWN else ""
        message = f"{cells.place(rows[0])}: expected a {kind} in the column '{name}', found {found}{more}."
        if name in self.declared and 2 * len(rows) < len(cells):
            self._warned.add(name)
            _log.warning("%s Such cells count as gaps.", message)
            return
        advice = f" Or give its type in the source's 'columns': with {kind}, such cells count as gaps."
        is_open = self.binding and name not in self.declared
        raise InputError(f"{message} Correct or empty each such cell.{advice if is_open else ''}")

    def _numbers(self, cells: Cells, name: str, column: list[str]) -> Array:
        point, comma = numbers.readings(column)
        self._refuse_mixed_units(cells, name, column, ~(np.isnan(point) & np.isnan(comma)))
        mark = self.decimal if self.binding else None
        if mark := mark or numbers.mark_shown(point, comma) or self.marks.get(name):
            self.marks[name] = mark
        elif (doubtful := np.flatnonzero(abs(point - comma) > 0)).size:
            mark = self.marks[name] = self._settle_mark(cells, name, column, doubtful)
        if mark == "comma" and not cells.delimiter:  # A workbook's true numbers come with a point.
            return np.where(np.isnan(comma), point, comma)
        return comma if mark == "comma" else point

    def _settle_mark(self, cells: Cells, name: str, column: list[str], doubtful: Array) -> Mark:
        if self._shown is None:
            self._shown = _marks_shown(cells)
        if len(self._shown) == 1:
            return next(iter(self._shown))
        if self.decimal:
            return self.decimal
        # Semicolons are the sign of a country where the point groups thousands.
        if cells.delimiter != ";" and not any("," in column[row] for row in doubtful):
            return "point"
        cell = column[doubtful[0]]
        values = " or ".join(f"{each[0]:g}" for each in numbers.readings([cell]))
        advice = "Set the source's 'decimal' to point or comma" if self.binding else "Save it as .xlsx"
        raise InputError(f"{cells.place(doubtful[0])}: '{cell}' in '{name}' may mean {values}. {advice}.")

    def _refuse_mixed_units(self, cells: Cells, name: str, column: list[str], read: Array) -> None:
        if not re.search(r"[^0-9\0.,-]", joined := "\0".join(column)) or not numbers.unit_of(joined):
            return
        units = {row: numbers.unit_of(column[row]) for row in np.flatnonzero(read).tolist()}
        counts = Counter(units.values())
        if "%" not in counts:  # A bare amount is in its column's currency, but 5 beside 5% is in doubt.
            del counts[""]
        if len(counts) > 1:
            (usual, _), (rare, _) = counts.most_common(2)
            first, odd = (next(row for row in units if units[row] == unit) for unit in (usual, rare))
            raise InputError(
                f"{cells.place(odd)}: expected one unit in the column '{name}', found '{column[odd]}' "
                f"among cells like '{column[first]}'. Convert them."
            )

    def _dates(self, cells: Cells, name: str, column: list[str]) -> Array:
        given = self.date_order if self.binding else None
        ways = dates.readings(column, bare=True, forced=given is not None)
        if order := given or self.orders.get(name):
            self.orders[name] = order
            return ways[order]
        misfits = {order: np.isnan(values).sum() for order, values in ways.items()}
        best = [order for order in ways if misfits[order] == min(misfits.values())]
        differ = [order for order in best if not np.array_equal(ways[order], ways[best[0]], equal_nan=True)]
        if differ and self.date_order not in best:
            first, second = ways[best[0]], ways[differ[0]]
            row = int(np.flatnonzero((first != second) & ~(np.isnan(first) & np.isnan(second)))[0])
            advice = (
                f"Set the source's 'date_order' to {' or '.join(best)}, or write" if self.binding else "Write"
            )
            raise InputError(
                f"{cells.place(row)}: the order of day and month in '{name}' cannot be told from dates such "
                f"as '{column[row]}'. {advice} them as 2024-01-31."
            )
        order = self.date_order if self.date_order in best else best[0]
        if differ or len(best) == 1:
            self.orders[name] = order
        return ways[order]
