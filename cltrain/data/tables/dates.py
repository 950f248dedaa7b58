"""Dates and times as people write them, as seconds since 1970.

dateutil and pandas would swap day and month cell by cell, and take 3rd, 1/2, T2 and 1.2.10 for dates.
"""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from cltrain.data.tables.cells import in_parts
from cltrain.engine.graph.dtypes import Array

Order = Literal["dmy", "mdy", "ymd"]
ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")
DAY = 86_400
_EXCEL_1970 = 25_569
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:cut]: number for number, name in enumerate(_NAMES.split(), 1) for cut in (3, 4, 9)}
_TIME = re.compile(
    r"(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([AP]M)? *(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)?$",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +")
_IN_DIGITS = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})")
_MONTH_ALONE = re.compile(r"((?:19|20)\d\d)[-/](\d\d)")
_BARE = re.compile(r"(\d{4})(?:(\d\d)(\d\d))?")
COMPACT = re.compile(r"((?:19|20)\d{6})(?:[T ]?(\d\d)(\d\d)?(\d\d)?)?")
"""20240131, and 202401311200 with a time."""
UNIX = re.compile(r"1[0-8]\d{8}(\d{3})?(?:\.\d+)?")
"""Seconds or milliseconds since 1970, from 2001 to 2030."""
_CLOCK = re.compile(
    r"(-)?(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?([AP]M)?", re.IGNORECASE
)
_NONE = (math.nan,) * len(ORDERS)


def readings(cells: Sequence[str], bare: bool = False, forced: bool = False) -> dict[Order, Array]:
    """The values under each order; NaN where a cell is no date.

    With `bare`, 2024, 20240131, Unix times and Excel's day number 45322 are dates. With `forced`, custom
    does not rule an order out.
    """
    values, start = np.empty((len(cells), len(ORDERS))), 0
    for part in in_parts(cells):
        known = {cell: _read(cell, bare, forced) for cell in set(part)}
        values[start : (start := start + len(part))] = [known[cell] for cell in part]
    return dict(zip(ORDERS, values.T, strict=True))


def duration(cell: str) -> float:
    """The seconds in 9:30, 2:15 PM, 41:10:05, 1:23.45 or `1 day, 6:00:00`; else NaN."""
    if not (parts := _CLOCK.fullmatch(cell)):
        return math.nan
    minus, days, first, second, third, fraction, half = parts.groups("")
    hours, minutes, seconds = ("0", first, second) if fraction and not third else (first, second, third)
    hour = int(hours) % 12 + 12 * (half.upper() == "PM") if half else int(hours)
    clock = hour * 3600 + int(minutes) * 60 + float(f"0{seconds}{fraction.replace(',', '.')}")
    sign = -1 if minus else 1
    return sign * int(days) * DAY + clock if days else sign * clock  # Python writes -1 day, 23:00:00.


def _read(cell: str, bare: bool, forced: bool) -> tuple[float, ...]:
    if len(cell) > 60:
        return _NONE
    clock = 0.0
    if time := _TIME.search(cell):
        cell, clock = cell[: time.start()], _clock(*time.groups())
    if parts := _IN_DIGITS.fullmatch(cell):
        first, separator, second, third = parts.groups()
        if len(first) == 4:
            return (_midnight(first, second, third) + clock,) * len(ORDERS)
        if separator == "." and len(third) < 4 and len(cell) < 8:  # A version, such as 1.2.10.
            return _NONE
        return (
            _midnight(third, second, first) + clock,
            _midnight(third, first, second) + clock if forced or separator != "." else math.nan,
            _midnight(first, second, third) + clock if forced or separator == "-" else math.nan,
        )
    if parts := _MONTH_ALONE.fullmatch(cell):
        return (_midnight(parts[1], parts[2], 1),) * len(ORDERS)
    if bare and (parts := COMPACT.fullmatch(cell)) and parts[2]:
        cell, clock = parts[1], _clock(*parts.groups()[1:], None, None, None, None)
    if (parts := _BARE.fullmatch(cell)) and (bare or (time and parts[2])):
        return (_midnight(parts[1], parts[2] or 1, parts[3] or 1) + clock,) * len(ORDERS)
    if bare and (parts := UNIX.fullmatch(cell)):
        return (float(cell) / (1000 if parts[1] else 1),) * len(ORDERS)
    if bare and re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return (round((float(cell.replace(",", ".")) - _EXCEL_1970) * DAY),) * len(ORDERS)
    return (_in_words(cell.lower()) + clock,) * len(ORDERS)


def _in_words(text: str) -> float:
    words = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text)))
    months, numbers = [_MONTHS[w] for w in words if w in _MONTHS], [w for w in words if w.isdecimal()]
    if len(months) != 1 or len(numbers) != len(words) - 1 or len(numbers) not in (1, 2):
        return math.nan
    if len(numbers[0]) == 4:
        return _midnight(numbers[0], months[0], numbers[1] if numbers[1:] else 1)
    return _midnight(numbers[1], months[0], numbers[0]) if numbers[1:] else math.nan


def _midnight(year: str, month: str | int, day: str | int) -> float:
    century = {2: 1900 if int(year) >= 69 else 2000, 4: 0}  # As POSIX reads two digits.
    try:
        return datetime(century[len(year)] + int(year), int(month), int(day), tzinfo=UTC).timestamp()
    except (KeyError, ValueError, OverflowError):
        return math.nan


def _clock(*parts: str | None) -> float:
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = (part or "0" for part in parts)
    if int(hours) > 24 or int(minutes) > 59:
        return math.nan
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half.upper() == "PM")
    zone = (int(zone_hours) * 3600 + int(zone_minutes) * 60) * (-1 if sign == "-" else 1)
    return hour * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")) - zone
