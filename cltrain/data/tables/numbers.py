"""Numbers as spreadsheets of any country write them.

babel needs to be told the country, and reads no currency, percentage or accountant's minus.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import count, product
from typing import Literal

import numpy as np

from cltrain.data.tables.cells import CHUNK_CELLS, GAPS, in_parts
from cltrain.data.tables.dates import duration
from cltrain.engine.graph.dtypes import Array

Mark = Literal["point", "comma"]
_UNIT = re.compile(
    r"[%$¢-¥\u20a0-\u20bf]|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|R\$|kr\b|zł)"
)
_SIGNS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u2019": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "}
)


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    # Thousands come in threes, or in India in twos before the last three.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_POINT, _COMMA = _grammar(".", ","), _grammar(",", ".")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_SENTINEL = re.compile(r"9+[6-9](\.9+|\.25)?|8{3,}|7{3,}|3276[78]|65535|214748364[78]")
_LOOKS_GROUPED = re.compile(r"(?<![^\0])[+-]?[1-9]\d{0,2}\.\d{3}(?![^\0])")


def number_text(value: float) -> str:
    """With a fourth decimal where there are three, so that 1.234 cannot be taken for thousands."""
    return f"{value}0" if _LOOKS_GROUPED.fullmatch(str(value)) else str(value)


def unit_of(cell: str) -> str:
    """Its currency or percent sign, if any."""
    return found[0] if (found := _UNIT.search(cell)) else ""


def readings(cells: Sequence[str]) -> tuple[Array, Array]:
    """The values if the decimal mark is a point, and if it is a comma. NaN where a cell is no number.

    Times of day and durations are numbers of seconds.
    """
    if len(cells) > CHUNK_CELLS:
        point, comma = np.empty((2, len(cells)))
        for start, part in zip(count(0, CHUNK_CELLS), in_parts(cells)):
            point[start : start + CHUNK_CELLS], comma[start : start + CHUNK_CELLS] = readings(part)
        return point, comma
    if plain := _plain_readings(cells := list(cells)):
        return plain
    cells = ["" if cell.lower() in GAPS else cell for cell in cells]
    if plain := _plain_readings(cells):
        return plain
    known = {cell: _read(cell) for cell in set(cells)}
    both = np.array([known[cell] for cell in cells], np.float64).reshape(-1, 2)
    return both[:, 0], both[:, 1]


def _plain_readings(cells: Sequence[str]) -> tuple[Array, Array] | None:
    """Quickly, if each cell is empty or a number as programs write them."""
    joined = "\0".join(cells)
    if (text := joined.encode(errors="replace")).translate(None, b"0123456789eE+-.\0"):
        return None
    try:
        point = np.fromiter(map(float, [x or "nan" for x in cells] if "" in cells else cells), np.float64)
    except ValueError:
        return None
    letters, comma = np.frombuffer(text + b"\0", np.uint8), point.copy()
    ends, dots = np.flatnonzero(letters == 0), np.flatnonzero(letters == ord("."))
    dotted = np.searchsorted(ends, dots)
    comma[dotted] = math.nan
    thousandths = dotted[ends[dotted] - dots == 4].tolist()
    grouped = [row for row in thousandths if _LOOKS_GROUPED.fullmatch(cells[row])]
    comma[grouped] = np.rint(point[grouped] * 1000)
    return point, comma


def _read(cell: str) -> tuple[float, float]:
    if len(cell) > 60:
        return math.nan, math.nan
    cell = re.sub(
        "[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), cell.translate(_SIGNS)
    )
    if ":" in cell:
        return (duration(cell),) * 2
    unit = unit_of(cell)
    before, _, after = cell.partition(unit) if unit else (cell, "", "")
    if re.search(r"\d", before) and re.search(r"\d", after):
        return math.nan, math.nan
    text = before.strip() + after.strip()
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = "-" + text[1:-1].strip()
    elif text.endswith("-"):
        text = "-" + text[:-1]
    divisor = 100 if unit == "%" else 1
    point = float(text.translate(_FROM_POINT)) if _POINT.fullmatch(text) else math.nan
    comma = float(text.translate(_FROM_COMMA)) if _COMMA.fullmatch(text) else math.nan
    return point / divisor, comma / divisor


def mark_shown(point: Array, comma: Array) -> Mark | None:
    """The mark that most of the cells need which can be read in only one way."""
    lead = int(np.isnan(comma).sum()) - int(np.isnan(point).sum())
    return "point" if lead > 0 else "comma" if lead < 0 else None


def are_codes(cells: Sequence[str]) -> bool:
    """Whether they are digits that a number would not keep: with leading zeros, or more than 15.

    One stray zero among numbers of many lengths is a slip.
    """
    joined = "\0".join(cells)
    codes = len(re.findall(r"(?<![^\0])(?:0\d+|\d{16,})(?![^\0])", joined))
    if not codes or re.search(r"\d[.,]\d", joined):
        return False
    lengths = Counter(map(len, cells))
    return codes > max(1, len(cells) / 100) or max(lengths.values()) >= 0.9 * len(cells)


def find_sentinels(values: Array) -> tuple[float, ...]:
    """The values, such as -9999, that recur far outside the range of the others, and so stand for gaps."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)

    def is_sentinel(index: int, others: Array) -> bool:
        value, spread = float(distinct[index]), others[-1] - others[0]
        distance = max(others[0] - value, value - others[-1])
        if counts[index] < 2 or value == 0:
            return False
        if _SENTINEL.fullmatch(f"{abs(value):.15g}"):
            return distance > 3 * spread or (value < 2 * min(others[0], 0) and counts[index] > 2)
        return len(others) >= 10 and distance > 100 * spread

    size = len(distinct)
    for low, high in sorted(product(range(4), repeat=2), key=sum, reverse=True):
        ends, others = [*range(low), *range(size - high, size)], distinct[low : size - high]
        if size - low - high >= 2 and all(is_sentinel(index, others) for index in ends):
            return tuple(distinct[ends].tolist())
    return ()
