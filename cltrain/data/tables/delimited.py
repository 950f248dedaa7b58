"""The records of CSV and TSV files.

`csv` splits the lines that hold quotes. Given whole files, it, pandas and PyArrow all let a stray quote
swallow the rows after it. The last two also fail on a title above the table, and give no line numbers.
"""

import codecs
import csv
import io
import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from cltrain.data.tables.cells import MOST_RATIO, Record
from cltrain.data.tables.layout import TableLayout
from cltrain.errors import InputError
from cltrain.formats.limits import open_unpacked
from cltrain.formats.text import WESTERN, encoding_of

_log = logging.getLogger(__name__)
_NONE = "\0"
_NAMED = {"tab": "\t", "space": " ", "none": _NONE}
_DELIMITERS = "\t;|,"  # In a tie, the one that is rarest inside cells wins.
_SAMPLE_LINES, _MOST_LINES_IN_A_CELL = 500, 10_000
# Bytes that are no text become a zero, so that their line can be named.
codecs.register_error("cltrain.zero", lambda fault: ("\0", fault.end))


def open_text(path: Path, encoding: str, **options: Any) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_unpacked(path, MOST_RATIO), encoding, **options)


def file_encoding(path: Path, legacy: str | None = None) -> str:
    """From a sample, since the file may not fit in memory. `legacy` is for one that is not Unicode."""
    with open_text(path, "latin-1", newline="") as file:  # A letter for each byte.
        sample = file.read(4096)
        while not sample[-2:].isascii() and (more := file.read(4)):  # To the end of a character.
            sample += more
        if "\0" not in sample:
            file.seek(0)
            sample = "".join(islice(filterfalse(str.isascii, file), 100 if legacy else 1))
    found = encoding_of(sample.encode("latin-1"))
    return legacy if legacy and found == WESTERN else found


def numbered_lines(path: Path, stated: str | None) -> Iterator[tuple[int, str]]:
    """Numbered from 1. Every kind of line end becomes a newline."""
    encoding = stated or file_encoding(path)
    is_guess, told = not stated and encoding == WESTERN, False
    advice = "Save the file as UTF-8 (in Excel, as CSV UTF-8), or set the source's 'encoding'."
    with open_text(path, encoding, errors="cltrain.zero") as file:
        for number, line in enumerate(file, 1):
            has_accents = is_guess and not line.isascii()
            is_mixed = has_accents and "\0" not in line.encode(WESTERN).decode("utf-8", "cltrain.zero")
            if "\0" in line or is_mixed:
                raise InputError(f"{path}:{number}: expected text in {encoding}, found other bytes. {advice}")
            if has_accents and not told:
                told = True
                _log.warning(
                    "%s:%d: the file is not UTF-8, and is read as Western European text, as in '%s'. "
                    "If that looks wrong, set the source's 'encoding'.",
                    *(path, number, re.findall(r"\w*[^\x00-\x7f]\w*", line)[0][:40]),
                )
            # Files that were joined have a byte order mark each, and old tools end theirs with Ctrl-Z.
            yield number, line.strip("\ufeff\x1a")


def delimited_records(path: Path, layout: TableLayout) -> tuple[str, Iterator[Record]]:
    """The delimiter, and the records."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = numbered_lines(path, layout.encoding)
    sample = list(islice(lines, _SAMPLE_LINES))
    delimiters = _NAMED.get(layout.delimiter or "", layout.delimiter)
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0][1], re.IGNORECASE)):
        delimiters, sample = delimiters or declared[1], sample[1:]
    first = layout.header if type(layout.header) is int else 1
    judged = [line for line in sample if line[0] >= first]
    fits = {each: _fit(judged, each, layout.quotes) for each in delimiters or _DELIMITERS}
    delimiter = max(fits, key=lambda each: fits[each][0])
    share, width = fits[delimiter]
    if delimiters is None and (share < 0.4 or _is_one_column_of_decimals(judged)):
        delimiter, width = _NONE, 1
    return delimiter, _split(chain(sample, lines), delimiter, width, layout.quotes, path)


def _fit(sample: list[tuple[int, str]], delimiter: str, quotes: bool | None) -> tuple[float, int]:
    """The share of the records that have the usual number of cells, and that number."""
    widths = [len(cells) for _, cells in _split(sample, delimiter, 0, quotes, None) if "".join(cells).strip()]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 0, 1
    width = max(counts, key=lambda width: (counts[width], width))
    # Titles stand above the table and notes below it, and neither speaks against a delimiter.
    inside = [index for index, each in enumerate(widths) if each > 1]
    outside = len(widths) - (inside[-1] - inside[0] + 1)
    return counts[width] / (len(widths) - outside + (outside / 4 if counts[width] > 1 else outside)), width


def _is_one_column_of_decimals(sample: list[tuple[int, str]]) -> bool:
    texts = [text.strip() for _, text in sample if text.strip()]
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts[1:])
    return numbers and bool(re.fullmatch(r"[^,;|\t]*[^\W\d][^,;|\t]*", texts[0]))


def _split(
    lines: Iterable[tuple[int, str]], delimiter: str, width: int, quotes: bool | None, path: Path | None
) -> Iterator[Record]:
    """A quote that encloses no cell is a character, and never swallows the rows after it."""
    source, returned = iter(lines), deque[tuple[int, str]]()
    taken: list[tuple[int, str]] = []

    def plain(text: str) -> list[str]:
        return text.split() if delimiter == " " else text.rstrip("\n").split(delimiter)

    def take() -> tuple[int, str] | None:
        return returned.popleft() if returned else next(source, None)

    def continued(text: str) -> Iterator[str]:
        yield text
        while len(taken) < _MOST_LINES_IN_A_CELL and (line := take()):
            taken.append(line)
            yield line[1]

    def quoted(texts: Iterable[str], strict: bool) -> list[str]:
        return next(csv.reader(texts, delimiter=delimiter, strict=strict, skipinitialspace=True))

    while line := returned.popleft() if returned else next(source, None):
        number, text = line
        if quotes is False or '"' not in text:
            yield number, plain(text)
            continue
        taken.clear()
        try:
            cells = quoted(continued(text), strict=True)
        except csv.Error:
            cells = None
        if cells and not quotes and delimiter != _NONE:
            own = len(plain(text))
            are_rows = own > 1 and all(len(plain(more)) == own for _, more in taken if more.strip())
            if are_rows and own == width != len(cells):
                cells = None
            elif are_rows and taken and own == len(cells):
                if delimiter == "\t":
                    cells = None
                elif path and len(taken) > 1:
                    _log.warning(
                        "%s:%d: the quotes here and on line %d make one cell of what may be %d rows. If they "
                        "are rows, set the source's 'quotes' to false; if not, to true.",
                        *(path, number, taken[-1][0], len(taken) + 1),
                    )
        if cells is None:
            returned.extendleft(reversed(taken))
            padded = re.search(rf'" +({re.escape(delimiter)}|$)', text) and text.count('"') % 2 == 0
            is_plain = len(plain(text)) == width and (delimiter == "\t" or not padded)
            cells = plain(text) if is_plain else quoted([text.rstrip("\n")], strict=False)
        yield number, cells
