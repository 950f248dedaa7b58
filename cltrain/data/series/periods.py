"""Times that are no plain dates: quarters, ISO weeks, and a year, month and day in columns of their own."""

import re
from calendar import month_abbr
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from cltrain.data.series.clock import Clock
from cltrain.data.tables.cells import Cells, fold_name
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_PARTS = ("year|yr", "month|mon|mnth|quarter|qtr", "day", "hour|hr", "minute|min")
_QUARTER = re.compile(r"(\d{4})[-/ ]?Q([1-4])|Q([1-4])[-/ ]?(\d{4})", re.IGNORECASE)
_WEEK = re.compile(r"(\d{4})[-/ ]?W(\d\d?)", re.IGNORECASE)
_MONTHS = {name.lower(): number for number, name in enumerate(month_abbr) if name}


def calendar_columns(names: Sequence[str]) -> list[str]:
    """Those named year, month, day, hour and minute, in this order, up to the first that is missing."""
    found = [next((name for name in names if re.fullmatch(part, fold_name(name))), "") for part in _PARTS]
    return found[: [*found, ""].index("")]


def as_one_column(cells: Cells, names: Sequence[str]) -> Cells:
    """A table of the time alone, with periods as their first days."""
    columns = [cells.column(name) for name in names]
    rows, dated = list(zip(*columns, strict=True)) if names[1:] else columns[0], {}
    if names[1:] or any(_QUARTER.fullmatch(text) or _WEEK.fullmatch(text) for text in columns[0][:100]):
        for row in dict.fromkeys(rows):
            try:
                dated[row] = _first_day(row) if isinstance(row, str) else _joined(names, row)
            except (ValueError, OverflowError):
                found = row if isinstance(row, str) else ", ".join(row)
                place = cells.place(rows.index(row))  # type: ignore[arg-type]
                raise InputError(
                    f"{place}: expected a time in {', '.join(names)}, found '{found[:60]}'."
                ) from None
    alone = Cells.of(
        cells.path, {cells.name_of(names[0]): [dated[row] for row in rows] if dated else columns[0]}
    )
    return replace(alone, lines=cells.lines, delimiter=cells.delimiter)


def _first_day(text: str) -> str:
    if parts := _QUARTER.fullmatch(text):
        return f"{parts[1] or parts[4]}-{3 * int(parts[2] or parts[3]) - 2:02}-01"
    return (
        str(date.fromisocalendar(int(parts[1]), int(parts[2]), 1))
        if (parts := _WEEK.fullmatch(text))
        else text
    )


def _joined(names: Sequence[str], row: Sequence[str]) -> str:
    if not all(row):
        return ""
    numbers = [_MONTHS.get(text[:3].lower()) or int(text.lstrip("Qq").removesuffix(".0")) for text in row]
    year, month, day, hour, minute = *numbers, *(1, 1, 1, 0, 0)[len(numbers) :]
    month = 3 * month - 2 if _counts_quarters(names) else month
    return f"{date(year, month, day)} {hour:02}:{minute:02}"


def _counts_quarters(names: Sequence[str]) -> bool:
    return fold_name(names[1]).startswith("q")


def written(names: Sequence[str], clock: Clock, times: Array, example: str) -> dict[str, list[str]]:
    """By column, the times in the manner of an `example` from the first."""
    if not (names[1:] or _QUARTER.fullmatch(example) or _WEEK.fullmatch(example)):
        return {next(iter(names), "step"): clock.written(times, example)}
    moments = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time) for time in times.tolist()]
    if not names[1:]:
        is_week = _WEEK.fullmatch(example)
        return {names[0]: [f"{x:%G-W%V}" if is_week else f"{x.year}-Q{(x.month + 2) // 3}" for x in moments]}
    rows = (
        (x.year, (x.month + 2) // 3 if _counts_quarters(names) else x.month, x.day, x.hour, x.minute)
        for x in moments
    )
    return {name: [*map(str, column)] for name, column in zip(names, zip(*rows, strict=True), strict=False)}
