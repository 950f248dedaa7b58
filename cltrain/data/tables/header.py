"""Where a table starts, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from cltrain.data.tables.cells import GAPS, Record, fold_name
from cltrain.errors import InputError

_MOST_TITLES = 50
_FIGURE = re.compile(r"[^\w]*\d[\d\W]*([eET][\d\W]+Z?)?")
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(r"\(.*\)|\[.*\]|\D.{0,7}")


def is_figure(cell: str) -> bool:
    """Whether it looks like a number or a date, in any convention."""
    return bool(_FIGURE.fullmatch(cell))


def filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def find_start(
    path: Path, sample: Sequence[Record], header: bool | int | None, expected: Collection[str]
) -> tuple[int, bool]:
    """The index of the table's first record, and whether it is a header. `expected` are likely names."""
    if type(header) is int:
        lines = [line for line, _ in sample]
        if header not in lines:
            raise InputError(f"{path}:{header}: expected the columns' names, as 'header' says, found none.")
        return lines.index(header), True
    rows = [cells for _, cells in sample]
    names = {fold_name(name) for name in expected if not is_figure(name)}
    usual = Counter(map(filled, reversed(rows))).most_common(1)[0][0]
    named = [
        sum(fold_name(cell) in names for cell in cells) if 2 * filled(cells) > usual else 0
        for cells in rows[:_MOST_TITLES]
    ]
    start = _after_titles(sample, usual) if usual > 1 else 0
    if header is not False and max(named):
        best = named.index(max(named))
        if best <= start or _votes(rows[best], rows[best + 1 :])[1] == 0:
            return best, True
    if header is None:
        header = _is_header(path, sample[start][0], rows[start], rows[start + 1 :])
    if not header:  # A first row with many gaps is no title.
        start = next(i for i, cells in enumerate(rows) if i == start or filled(cells) > 1)
    return start, bool(header)


def join_header(sample: list[Record], header: bool | int | None, expected: Collection[str]) -> int | None:
    """Makes one record of a header of several rows, in which groups stand above names. Gives its line."""
    rows = [cells for _, cells in sample]
    usual = Counter(map(filled, reversed(rows))).most_common(1)[0][0]
    for top, (line, cells) in enumerate(sample[: _MOST_TITLES + int(header or 0)]):
        if type(header) is int and line != header:
            continue
        end = top + 1
        while end < len(rows) and sample[end][0] == line + end - top and _groups(rows[end - 1], rows[end:]):
            end += 1
        if end > top + 1:
            names = _joined(rows[top:end])
            # A model that was trained with the last row alone knows its nameless columns by number.
            is_known = any(name and f"column{at}" in expected for at, name in enumerate(names, 1))
            if filled(names) >= usual and not is_known:
                sample[top:end] = [(line, names)]
                return line
        if filled(cells) >= usual:
            break
    return None


def _groups(upper: list[str], rows: Sequence[list[str]]) -> bool:
    """Whether some cell of `upper` spans several names in the first of the rows."""
    lower = rows[0]
    if len(upper) != len(lower) or len(set(upper) - {""}) < 2:
        return False
    spans = any(
        "" != lower[at - 1] != lower[at] != "" and upper[at] in ("", upper[at - 1]) and any(upper[:at])
        for at in range(1, len(lower))
    )
    if not spans or any(is_figure(cell) and not _YEAR.fullmatch(cell) for cell in upper + lower):
        return False
    for_names, for_data, _ = _votes([f"year {cell}" if is_figure(cell) else cell for cell in lower], rows[1:])
    return for_names > 0 and not for_data


def _joined(rows: Sequence[list[str]]) -> list[str]:
    """The lowest name of each column. Where those repeat, the groups' names come before them."""
    paths: list[list[str]] = []
    for column in zip(*rows, strict=True):
        blanks = next((at for at, cell in enumerate(column) if cell), 0)  # A group reaches to the right.
        paths.append([*paths[-1][:blanks], *column[blanks:]] if paths else list(column))
    parts = [list(dict.fromkeys(filter(None, path))) for path in paths]
    lowest = [each[-1] for each in parts if each]
    return [" ".join(each if len(set(lowest)) < len(lowest) else each[-1:]) for each in parts]


def are_units(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the row below the header has only units, such as kg or [m/s], and only above figures."""
    if len(rows) < 4 or len(rows[1]) < 2:
        return False
    units = ["" if cell in rows[0][at : at + 1] else cell for at, cell in enumerate(rows[1])]  # If merged.
    given = [cell for cell in units if cell.lower() not in GAPS]
    return bool(given) and all(map(_UNIT.fullmatch, given)) and _votes(units, rows[2:])[2] == len(given)


def _after_titles(sample: Sequence[Record], usual: int) -> int:
    rows = [cells for _, cells in sample]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    for index, cells in enumerate(rows[: min(_MOST_TITLES, len(rows) - 1)]):
        after = rows[index + 1]
        # A header may lack the name of an index column, and the delimiter that ends the other rows.
        if 2 * filled(cells) <= usual and not (usual == 2 == len(cells) and cells[1]):
            continue
        set_apart = sample[index + 1][0] > sample[index][0] + 1 or cells[0].startswith("#")
        is_lesser = filled(cells) < filled(after) or len(cells) != width == len(after)
        for_names, for_data, _ = _votes(after, rows[index + 2 :])
        is_title = (set_apart or is_lesser) and for_names > 0 and not for_data and filled(after) >= usual
        if not is_title:
            return index
    return max(range(min(_MOST_TITLES, len(rows))), key=lambda index: filled(rows[index]))


def _votes(first: Sequence[str], body: Sequence[Sequence[str]]) -> tuple[int, int, int]:
    """How many cells of the first row differ from their column, how many fit it, and how many are words
    above figures."""
    for_names = for_data = above_figures = 0
    for index, cell in enumerate(first):
        below = [row[index] for row in body if index < len(row) and row[index].lower() not in GAPS]
        if not below or cell.lower() in GAPS:
            continue
        if sum(map(is_figure, below)) >= 0.8 * len(below):
            for_data += is_figure(cell)
            for_names += not is_figure(cell)
            above_figures += not is_figure(cell)
        elif below.count(cell) > sum(row == first for row in body):
            for_data += 1
        elif 3 * len(set(below)) <= len(below):
            for_names += 1
    return for_names, for_data, above_figures


def _is_header(path: Path, line: int, first: list[str], body: Sequence[list[str]]) -> bool:
    for_names, for_data, above_figures = _votes(first, body)
    counted = [str(number) for number in range(len(first))]
    numbered = len(first) > 2 and (first == counted or first == ["", *counted[:-1]])
    if numbered or not for_data or above_figures >= for_data:
        return True
    if not for_names:
        return False
    raise InputError(
        f"{path}:{line}: cannot tell whether this line holds names or data: {', '.join(first[:6])[:80]}. "
        "Set the source's 'header' to true or false."
    )
