"""The rows of a table, sorted into series and by time."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cltrain.data.series.clock import ZONE, Clock, find_clock
from cltrain.data.series.layout import EMPTY, SeriesLayout
from cltrain.data.series.periods import as_one_column
from cltrain.data.tables.cells import GAPS, TRUTH_VALUES, Cells, fold_name
from cltrain.data.tables.dates import DAY
from cltrain.data.tables.numbers import find_sentinels
from cltrain.data.tables.structure import ranks
from cltrain.data.tables.values import ValueReader
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timeline:
    cells: Cells
    layout: SeriesLayout
    rows: Array
    """Their places in the table."""
    series: Array
    """Numbered in the order in which the table first has them."""
    times: Array
    values: Array
    """Of the targets and then the other columns. A category is a hash of its text, and a gap is NaN."""

    def take(self, chosen: Array) -> Timeline:
        parts = {name: getattr(self, name)[chosen] for name in ("rows", "series", "times", "values")}
        return replace(self, **parts)

    @cached_property
    def opens(self) -> Array:
        """Whether each row is the first of its series."""
        return np.diff(self.series, prepend=-1) != 0

    @cached_property
    def has_target(self) -> Array:
        return np.asarray(~np.isnan(self.values[:, : len(self.layout.targets)]).all(1))

    def texts(self, column: str, places: Array | Sequence[int]) -> list[str]:
        whole = self.cells.column(column)
        return [whole[row] for row in self.rows[places]]

    def of_series(self, place: int) -> str:
        """For a message: ` of store 'A'`, or nothing if the table is one series."""
        names = [f"{name} '{self.texts(name, [place])[0][:40]}'" for name in self.layout.ids]
        return f" of {', '.join(names)}" if names else ""

    def time_at(self, place: int) -> str:
        texts = [self.texts(name, [place])[0][:40] for name in self.layout.time]
        return f"'{' '.join(texts)}'" if texts else str(place + 1)

    def error(self, place: int, message: str) -> InputError:
        return InputError(f"{self.cells.place(self.rows[place])}: {message}")

    def without_repeats(self) -> Timeline:
        """A row that says the same again is dropped, and so is the hour that repeats when clocks go back."""
        again = np.flatnonzero(~self.opens & (np.diff(self.times, prepend=np.nan) == 0))
        if not len(again):
            return self
        now, before, times = self.values[again], self.values[again - 1], self.times[again]
        is_same = ((now == before) | (np.isnan(now) & np.isnan(before))).all(1)
        is_autumn = np.isin(times.astype("M8[s]").astype("M8[M]").astype(int) % 12, (2, 3, 9, 10))
        is_sunday_night = (times // DAY % 7 == 3) & (times % DAY >= 3600) & (times % DAY < 4 * 3600)
        changes_clocks = (
            is_autumn & is_sunday_night & self.layout.has_dates & (100 * len(again) < len(self.rows))
        )
        if len(clashes := again[~is_same & ~changes_clocks]):
            place, others = clashes[0], f" So do {len(clashes) - 1:,} more rows." * (len(clashes) > 1)
            raise self.error(
                place,
                f"the time {self.time_at(place)}{self.of_series(place)} is also on line "
                f"{self.cells.lines[self.rows[place - 1]]}, with other values.{others} If the file holds "
                "several series, name the columns that tell them apart in the source's 'id'. Otherwise keep "
                "one row for each time.",
            )
        _log.warning(
            "%s: the time %s%s is repeated. The first row of each time counts, and these lines do not: %s.",
            *(self.cells.path, self.time_at(again[0]), self.of_series(again[0])),
            listed([*map(str, self.cells.lines[self.rows[again]])], 8),
        )
        return self.take(np.delete(np.arange(len(self.rows)), again))

    def from_first_target(self) -> Timeline:
        """Each series starts at its first value."""
        seen = np.maximum.accumulate(np.where(self.has_target, self.series, -1)) == self.series
        names = " or ".join(f"'{name}'" for name in self.layout.targets)
        if not seen.any():
            raise InputError(f"{self.cells.path}: no row has a value in {names}, so there is no history.")
        if len(empty := np.flatnonzero(self.opens & ~np.isin(self.series, self.series[seen]))):
            _log.warning(
                "%s: skipped %s series with no value in %s, such as that%s.",
                *(self.cells.path, f"{len(empty):,}", names, self.of_series(empty[0])),
            )
        return self.take(seen)

    def _pairs(self) -> tuple[Array, Array]:
        follows = ~self.opens[1:]
        return self.times[:-1][follows], self.times[1:][follows]

    def find_clock(self) -> Clock:
        if self.opens.all():
            raise InputError(f"{self.cells.path}: no series has a second row. Check the source's 'id'.")
        return find_clock(*self._pairs(), self.layout.has_dates)

    def steps(self) -> Array:
        """Each row's step in its series, from 0. Gaps are rounded one by one, so that no drift adds up."""
        clock, follows = self.layout.clock, np.flatnonzero(~self.opens)
        if (misfits := clock.misfits(*self._pairs())).any():
            place = follows[misfits.argmax()]
            raise self.error(
                place,
                f"expected {clock.summary()}, found {self.time_at(place)} after {self.time_at(place - 1)}"
                f"{self.of_series(place)}. Correct the time, or resample the series to even steps.",
            )
        moves = np.zeros(len(self.rows))
        moves[follows] = clock.between(*self._pairs()).round()
        if moves.sum() > 50 * len(moves) + 100_000:
            place = int(moves.argmax())
            raise self.error(
                place,
                f"with {clock.summary()}, nearly all steps are missing, such as the {moves[place] - 1:,.0f} "
                f"before {self.time_at(place)}. Correct the time, or resample the series to longer steps.",
            )
        total = moves.astype(int).cumsum()
        return total - np.maximum.accumulate(np.where(self.opens, total, 0))


def read_timeline(cells: Cells, layout: SeriesLayout, reader: ValueReader) -> Timeline:
    kinds, rows = dict.fromkeys(layout.targets, "number") | layout.columns, np.arange(len(cells))
    values = np.empty((len(cells), len(kinds)))
    for column, (name, kind) in zip(values.T, kinds.items(), strict=True):
        if kind == "category":
            texts = cells.column(name)
            codes = {text: _code(text) for text in set(texts)}
            column[:] = [codes[text] for text in texts]
        else:
            column[:] = reader.read(cells, cells.name_of(name), "number")
            column[np.isin(column, find_sentinels(column))] = np.nan
    keys = ranks([np.array(cells.column(name)) for name in layout.ids]) if layout.ids else rows * 0
    series = np.unique(keys, return_index=True)[1][keys]
    times = _times(cells, layout, reader) if layout.time else rows * 1.0
    if np.isnan(times).all():
        raise InputError(f"{cells.path}: no row has a time in '{layout.time[0]}'.")
    if len(lines := cells.lines[np.isnan(times) & ~np.isnan(values).all(1)]):
        _log.warning("%s: skipped rows with no time: line %s.", cells.path, listed([*map(str, lines)], 8))
    order = np.lexsort((times, series))
    timeline = Timeline(cells, layout, rows, series, times, values).take(order[~np.isnan(times[order])])
    if layout.time:
        return timeline
    return replace(timeline, times=1.0 + rows - np.maximum.accumulate(np.where(timeline.opens, rows, 0)))


def _times(cells: Cells, layout: SeriesLayout, reader: ValueReader) -> Array:
    """Steps of a day or more follow the local calendar, and shorter ones UTC."""
    [name] = (cells := as_one_column(cells, layout.time)).names
    times = reader.read(cells, name, "date" if layout.has_dates else "number")
    if layout.has_dates and any(map(ZONE.search, (texts := cells.column(name))[:100])):
        bare = Cells.of(cells.path, {name: [ZONE.sub("", text) for text in texts]})
        local = reader.read(replace(bare, lines=cells.lines), name, "date")
        if len(np.unique(local[~np.isnan(local)] % DAY)) == 1 and not 0 < layout.clock.seconds < DAY:
            return local
    return times


def _code(text: str) -> float:
    """The same for the ways in which programs save one value, such as 1, 1.0 and TRUE."""
    if text.lower() in GAPS:
        return EMPTY
    return zlib.crc32(
        fold_name(TRUTH_VALUES.get(text.lower(), text)).removesuffix(".0").encode(errors="replace")
    )
