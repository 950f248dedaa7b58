"""Subtotals and totals among the rows. The arithmetic tells them, since Total may also be a firm's name."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from cltrain.data.tables import numbers
from cltrain.data.tables.cells import Cells
from cltrain.engine.graph.dtypes import Array

_log = logging.getLogger(__name__)
TOTAL = re.compile(
    r"\b(?:grand |sub[- ]?|sous-|zwischen|gesamt)?(?:total[es]?|totaal|sum|summe|gesamt|ergebnis)\b:?",
    re.IGNORECASE,
)
_MEAN = re.compile(r"\b(average|avg|mean|mittelwert|moyenne|promedio)\b", re.IGNORECASE)
_SURE = re.compile("sub[- ]?total|grand total", re.IGNORECASE)
_SAMPLE_ROWS, _MOST_COLUMNS, _MOST_GROUPS, _ROUNDING = 100, 5, 100, 0.002


def without_totals(chunks: Iterable[Cells]) -> Iterator[Cells]:
    sums, lines = None, []
    for cells in chunks:
        sums = sums or _Sums(cells)
        is_total = sums.find(cells)
        lines += cells.lines[is_total].tolist()
        if not is_total.all():
            yield cells.take(~is_total) if is_total.any() else cells
    if lines:
        _log.warning(
            "%s: skipped %s the rows above: line %s.",
            cells.path,
            f"{len(lines):,} totals of" if lines[1:] else "a total of",
            ", ".join(map(str, lines[:8])) + (", ..." if lines[8:] else ""),
        )


class _Sums:
    """Running sums of the columns of numbers, under either decimal mark."""

    def __init__(self, cells: Cells):
        sample = cells.take(slice(_SAMPLE_ROWS))
        self._figures, self._labels = list[str](), list[str]()
        for name in cells.names:
            present = [cell for cell in sample.column(name) if cell]
            are_numbers = 2 * np.isfinite(np.fmin(*numbers.readings(present))).sum() > len(present)
            (self._figures if are_numbers else self._labels).append(name)
        del self._figures[:-_MOST_COLUMNS]  # Each takes time, and amounts tend to stand last.
        # By column and mark: the sum, sums of values and of magnitudes, and counts without and with zeros.
        self._sums = np.zeros((len(self._figures), 2, 4))
        self._starts = self._sums[None]  # The sums where the table and its latest groups began.

    def find(self, cells: Cells) -> Array:
        """Which rows are totals. The chunks must come in their order."""
        is_total = np.zeros(len(cells), bool)
        if not self._figures or len(cells.names) == 1:
            return is_total
        values = np.array([numbers.readings(cells.column(name)) for name in self._figures]).transpose(2, 0, 1)
        values[~(present := abs(values) < 1e100)] = 0
        terms, done = np.stack([values, abs(values), values != 0, present], axis=-1), 0
        for row, signs in self._suspects(cells):
            self._sums, done = self._sums + terms[done:row].sum(axis=0), row
            if signs == 3 or (self._is_mean(values[row]) if signs < 0 else self._adds_up(values[row], signs)):
                is_total[row], done = True, row + 1
                self._starts = np.concatenate(
                    [self._starts[:1], self._starts[1:][-_MOST_GROUPS:], [self._sums]]
                )
        self._sums = self._sums + terms[done:].sum(axis=0)
        return is_total

    def _suspects(self, cells: Cells) -> list[tuple[int, int]]:
        """Rows, and how much each looks like a total: 1 if it is last, 2 if labelled so, 3 if it must be.

        -1 is for one that is labelled as a mean.
        """
        labels = [cells.column(name) for name in self._labels]
        blank = (row for row, cell in enumerate(cells.column(cells.names[0])) if not cell)
        signs = {row: 0 for row in blank if not any(column[row] for column in labels)} | {len(cells) - 1: 1}
        for column in labels:
            counts = Counter(column)
            # Where Average recurs, it is a grade.
            means = {cell for cell in counts if counts[cell] == 1 and len(cell) < 40 and _MEAN.search(cell)}
            signs |= {row: -1 for row, cell in enumerate(column if means else ()) if cell in means}
            if found := {cell for cell in counts if len(cell) < 60 and TOTAL.search(cell)}:
                has_gap = {
                    at for name in cells.names for at, cell in enumerate(cells.column(name)) if not cell
                }
                for row in (row for row, cell in enumerate(column) if cell in found):
                    rest = TOTAL.sub("", column[row]).strip(" :-")  # Excel writes North Total below North.
                    is_bare = not rest or rest in counts
                    # In a full row, Subtotal may be a class, so its figures have to add up.
                    is_sure = is_bare and bool(_SURE.search(column[row])) and row in has_gap
                    signs[row] = max(signs.get(row, 0), 2 * is_bare + is_sure)
        return sorted(signs.items())

    def _is_mean(self, values: Array) -> bool:
        """Whether all its figures are the means since some start, perhaps rounded to one decimal."""
        sums, _, _, counts = np.moveaxis(self._sums - self._starts, -1, 0)
        slack = np.minimum(_ROUNDING * abs(values) + 0.05, 0.05 * abs(values))
        equal, given = (abs(values - sums / counts.clip(1)) < slack) & (counts >= 3), values.any(axis=1).sum()
        return bool(given and equal.any(axis=2).sum(axis=1).max() == given)

    def _adds_up(self, values: Array, signs: int) -> bool:
        """Whether its figures are the sums since some start. The less it looks it, the more must agree."""
        sums, magnitudes, counts, _ = np.moveaxis(self._sums - self._starts, -1, 0)
        equal = (values != 0) & (abs(values - sums) <= _ROUNDING * abs(values))
        # A value that is no larger than those before it equals their sum too often by chance.
        telling = equal & (counts >= (2 if signs == 2 else 3)) & (abs(values) * counts > 1.01 * magnitudes)
        given, agreeing = values.any(axis=1).sum(), telling.any(axis=2).sum(axis=1)
        if signs == 2 and given and equal.any(axis=2).sum(axis=1).max() == given:
            return True
        is_enough = (agreeing >= 2) | ((telling & (counts >= 5)).any(axis=(1, 2)) & (signs > 0))
        # The other figures may be means or years.
        return bool((is_enough & (agreeing >= given / (3 if signs == 2 else 2))).any())
