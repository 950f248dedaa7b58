"""From a file's cells to typed columns. What can be read in two ways is refused, never guessed."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cltrain.data.tables import dates, numbers
from cltrain.data.tables.cells import GAPS, TRUTH_VALUES, Cells
from cltrain.data.tables.dates import Order
from cltrain.data.tables.numbers import Mark
from cltrain.data.tables.structure import is_code_name, is_time_name
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
ColumnType = Literal["number", "category", "date"]
_SAMPLE, _MOST_TYPOS, _TYPOS_SHOWN, _FEW_VALUES, _FEW_ROWS = 2000, 0.05, 5, 20, 20
_PLACEHOLDER = re.compile(
    r"\W*(un(known|k|defined|specified|rated|available)|tb[acd]|pending|missing|n\W?[adr]"
    r"|no (data|value|answer)"
    r"|not (available|applicable|known|given|stated|recorded|reported|measured|rated))?\W*",
    re.IGNORECASE,
)
_MISTYPED = re.compile(r"\d|^[+-]?inf(inity)?$", re.IGNORECASE)
"""A cell that was meant as a value, which a gap would lose."""


def infer_type(cells: Cells, name: str, is_target: bool = False) -> ColumnType:
    """Words for a gap and a few other cells that do not fit change nothing here. Reading names them."""
    present = cells.sample(name)
    words = (cell for cell in set(present) if not cell[-1:].isdecimal())
    gaps = {cell for cell in words if cell.lower() in GAPS or _PLACEHOLDER.fullmatch(cell)}
    present = [cell for cell in present if cell not in gaps] if gaps else present
    # Drawn at random, since every nth row may be alike.
    rows = np.random.default_rng(0).permutation(len(present))[:_SAMPLE]
    sample = [present[row] for row in rows]

    def is_mostly(misfits: Array) -> bool:
        odd = {sample[row] for row in np.flatnonzero(misfits)}
        # Beside a few numbers, as in 2, 4 and more, a word that recurs is one more category.
        are_remarks = len(odd) <= _TYPOS_SHOWN or not any(map(_MISTYPED.search, odd))
        is_scale = are_remarks and len(set(sample) - odd) > _FEW_VALUES
        is_rare = misfits.sum() <= max(1, _MOST_TYPOS * len(sample))
        return 2 * misfits.sum() < len(sample) and (is_rare or is_scale)

    def no_date(texts: list[str], bare: bool) -> Array:
        return np.isnan(np.fmin.reduce(list(dates.readings(texts, bare).values())))

    is_time = is_time_name(name) and not is_target
    compact = [
        x if dates.COMPACT.fullmatch(x) or (is_time and dates.UNIX.fullmatch(x)) else "" for x in sample
    ]
    no_number = np.isnan(np.fmin(*numbers.readings(sample)))
    if is_mostly(misfits := no_date(compact, True)) and (misfits & ~no_number).mean() <= _MOST_TYPOS:
        return "date"
    if is_code_name(name) and any(_MISTYPED.search(sample[row]) for row in np.flatnonzero(no_number)):
        return "category"  # Such as 229b among the numbers of patients.
    if is_mostly(no_number):
        return "category" if numbers.are_codes(present) else "number"
    if is_mostly(no_dates := no_date(sample, False)):
        return "date"
    for kind, misfits in (("number", no_number), ("date", no_dates)):
        if (
            2 * misfits.sum() < len(sample)
            and not numbers.are_codes(sample)
            and not _has_codes(sample, misfits)
        ):
            example = sample[misfits.argmax()]
            _log.warning(
                "%s: '%s' mostly holds %ss, but so many cells like '%s' that it is read as a category. "
                "The source's 'columns' settles it: with %s, those cells are gaps.",
                *(cells.place(cells.column(name).index(example)), name, kind, example[:40], kind),
            )
    return "category"


def _has_codes(sample: list[str], misfits: Array) -> bool:
    """Whether many of the cells that do not fit start with a letter and hold digits, as `PC 17572` does."""
    return sum(bool(re.match(r"[^\W\d].*\d", sample[row])) for row in np.flatnonzero(misfits)) > _FEW_VALUES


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
    """The columns whose type the user gave. In them a mistyped value is a gap too, as words are."""
    marks: dict[str, Mark] = field(default_factory=dict)
    orders: dict[str, Order] = field(default_factory=dict)
    junk: dict[str, list[int]] = field(default_factory=dict)
    """By column, the rows of its latest `read` whose cells could not be read, and became gaps."""
    _has_values: set[str] = field(default_factory=set)
    _shown: set[Mark] | None = None
    _warned: set[str] = field(default_factory=set)

    def read(self, cells: Cells, name: str, kind: str) -> Array:
        """Numbers and dates as float64 with NaN for gaps, and the rest as an array of strings."""
        column = cells.column(name)
        if kind == "number":
            if not self.binding:
                column = [TRUTH_VALUES.get(cell.lower(), cell) for cell in column]
            values = self._numbers(cells, name, column)
        elif kind == "date":
            values = self._dates(cells, name, column)
        else:
            return np.array(column, object)
        unread = np.flatnonzero(~(abs(values) <= np.finfo(np.float32).max)).tolist()
        values[unread] = np.nan
        if len(unread) < len(column):
            self._has_values.add(name)
        self.junk[name] = [row for row in unread if column[row].lower() not in GAPS]
        if self.junk[name]:
            self._name_junk(cells, name, kind, column)
        return values

    def _name_junk(self, cells: Cells, name: str, kind: str, column: Sequence[str]) -> None:
        """Refuses a column of another kind, and in training a mistyped value. Else warns, once."""
        odd = [row for row in self.junk[name] if not _PLACEHOLDER.fullmatch(column[row])]
        advice = "Correct or empty each such cell."
        if not self.binding:
            refused = odd if len(odd) >= _FEW_ROWS and name not in self._has_values else []
        elif 2 * len(odd) >= len(column):
            refused = odd
        else:
            refused = [row for row in odd if name not in self.declared and _MISTYPED.search(column[row])]
            advice += f" Or give its type in the source's 'columns': with {kind}, such cells count as gaps."
        rows = refused or self.junk[name]
        first = {column[row]: row for row in reversed(rows)}
        shown = sorted(first.values())[:_TYPOS_SHOWN]
        found = ", ".join(f"'{column[row][:40]}' on line {cells.lines[row]}" for row in shown)
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        message = f"{cells.place(rows[0])}: expected a {kind} in the column '{name}', found {found}{more}."
        if refused:
            raise InputError(f"{message} {advice}")
        if name not in self._warned:
            self._warned.add(name)
            _log.warning("%s Such cells count as gaps.", message)

    def _numbers(self, cells: Cells, name: str, column: Sequence[str]) -> Array:
        point, comma = numbers.readings(column)
        odd = self._in_other_units(cells, name, column, np.fmin(point, comma))
        point[odd] = comma[odd] = np.nan
        mark = self.decimal if self.binding else None
        if mark := mark or numbers.mark_shown(point, comma) or self.marks.get(name):
            self.marks[name] = mark
        elif (doubtful := np.flatnonzero(abs(point - comma) > 0)).size:
            mark = self.marks[name] = self._settle_mark(cells, name, column, doubtful)
        if mark == "comma" and not cells.delimiter:  # A workbook's true numbers come with a point.
            return np.where(np.isnan(comma), point, comma)
        return comma if mark == "comma" else point

    def _settle_mark(self, cells: Cells, name: str, column: Sequence[str], doubtful: Array) -> Mark:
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

    def _in_other_units(self, cells: Cells, name: str, column: Sequence[str], values: Array) -> list[int]:
        """The rows whose unit is not the column's. Training refuses them."""
        texts = (x for x in cells.packed_parts(name) if re.search(r"[^0-9\0.,-]", x))
        if not any(":" in each or numbers.unit_of(each) for each in texts):
            return []
        rows = np.flatnonzero(abs(values) > 0).tolist()  # Nothing is nothing in any unit.
        units = {row: ":" * column[row].count(":") or numbers.unit_of(column[row]) for row in rows}
        short, long = ([row for row in rows if units[row] == unit] for unit in (":", "::"))
        # 9:30 has hours and minutes, but in races 59:30 stands beside 1:02:10.
        if not short or not long or np.median(values[short]) <= 10 * np.median(values[long]):
            units |= dict.fromkeys(long, ":")
        counts = Counter(units.values())
        # A bare amount is in its column's currency, but 5 beside 5% or 0:05 is in doubt.
        if not counts.keys() & {"%", ":"}:
            del counts[""]
        if len(counts) < 2:
            return []
        usual = counts.most_common(1)[0][0]
        odd = [row for row in rows if units[row] != usual and units[row] in counts]
        if "::" not in counts and not self.binding:
            return odd
        first = next(row for row in rows if units[row] == usual)
        raise InputError(
            f"{cells.place(odd[0])}: expected one unit in the column '{name}', found '{column[odd[0]]}' "
            f"among cells like '{column[first]}'. Convert them."
        )

    def _dates(self, cells: Cells, name: str, column: Sequence[str]) -> Array:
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
