"""One reader for all files of tables. It gives cells as text, and leaves their meaning to others."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from cltrain.data.tables.cells import CHUNK_CELLS, Cells, Record
from cltrain.data.tables.delimited import delimited_records, file_encoding, open_text
from cltrain.data.tables.header import are_units, find_start, is_figure, join_header
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.long import gathered
from cltrain.data.tables.totals import TOTAL, without_totals
from cltrain.data.tables.typed import Columns, json_columns, parquet_columns
from cltrain.data.tables.workbook import workbook_records
from cltrain.errors import InputError
from cltrain.progress import progress

_log = logging.getLogger(__name__)
# A file's name, an address or a sentence says nothing of the rows below it.
_OWN_TO_A_ROW = re.compile(r"\w\.[A-Za-z]\w{1,3}$|://|(\s+\S+){5}")
_JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".gz",
    ".xlsx",
    ".xlsm",
    ".xls",
    ".ods",
    ".parquet",
    *_JSON_LINES,
)
_SAMPLE_ROWS, _MOST_NOTES, _FEWEST_GROUPED_ROWS = 300, 20, 20
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\u200b\u200e\u200f\u2060\ufeff")
_STARTS = {b"PK\x03\x04": "a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1\x15": "Parquet"}
_UNUSED_OPTIONS = {
    "text": ("sheet",),
    "a workbook": ("delimiter", "quotes", "encoding"),
    "JSON lines": ("header", "delimiter", "quotes", "sheet"),
    "Parquet": ("header", "delimiter", "quotes", "sheet", "encoding"),
}


def read_table(
    path: Path, layout: TableLayout | None = None, expected: Collection[str] = (), lenient: bool = False
) -> Cells:
    """The whole table. The arguments are those of `table_chunks`."""

    def reported() -> Iterator[Cells]:
        for cells in table_chunks(path, layout, expected, lenient):
            yield cells
            report(int(cells.lines[-1]), 0)

    with progress(f"Reading lines of {path.name}") as report:
        return gathered(reported())


def table_chunks(
    path: Path,
    layout: TableLayout | None = None,
    expected: Collection[str] = (),
    lenient: bool = False,
    keep_empty: bool = False,
) -> Generator[Cells, None, None]:
    """The table in parts of bounded size, at least one.

    `expected` are names that help to find the header. With `lenient`, the layout is that of another
    file, and counts only where this one leaves doubt. With `keep_empty`, a row of empty cells between
    others is a row.
    """
    empty = deque[tuple[int, int]]()
    for cells in _filled_down(
        without_totals(_chunks(path, layout or TableLayout(), expected, lenient, empty))
    ):
        # In a table of several columns, a line with no delimiter is only a gap.
        due = [empty.popleft() for line, _ in [*empty] if line < cells.lines[-1]]
        lines = [line for line, width in due if keep_empty and (width > 1 or len(cells.names) == 1)]
        if lines:
            blank = replace(
                cells, lines=np.array(lines), packed=("\0" * (len(lines) - 1),) * len(cells.names)
            )
            cells = Cells.joined([cells, blank]).take(np.argsort([*cells.lines, *lines]))
        yield cells


def _filled_down(chunks: Iterable[Cells]) -> Iterator[Cells]:
    """Pivot tables, and merged cells saved as CSV, name each group in its first row alone."""
    are_groups, group = None, ""
    for cells in chunks:
        column = [] if are_groups is False else cells.column(cells.names[0])
        if are_groups is None:
            named = list(filter(None, column))
            is_sparse = len(column) >= max(_FEWEST_GROUPED_ROWS, 3 * len(named)) and column[0] != ""
            are_names = not any(is_figure(each) or _OWN_TO_A_ROW.search(each) for each in named)
            are_groups = is_sparse and len(set(named)) == len(named) > 1 and are_names
            if are_groups:
                _log.warning(
                    "%s: an empty cell in '%s' takes the value above it.", cells.path, cells.names[0]
                )
        if are_groups:
            column = [group := cell or group for cell in column]
        yield replace(cells, packed=("\0".join(column), *cells.packed[1:])) if are_groups else cells


def _chunks(
    path: Path, layout: TableLayout, expected: Collection[str], lenient: bool, empty: deque[tuple[int, int]]
) -> Iterator[Cells]:
    guessed: dict[str, str | int] = {}
    try:
        form = table_format(path)
        _check_layout(path, form, layout if not lenient else TableLayout())
        if form in ("Parquet", "JSON lines"):
            yield from _typed(
                path, parquet_columns(path) if form == "Parquet" else json_columns(path, layout.encoding)
            )
            return
        if form == "a workbook":
            delimiter, records = "", workbook_records(path, layout.sheet, lenient, guessed)
        else:
            delimiter, records = delimited_records(path, _lenient(path, layout) if lenient else layout)
        records = _tidy(records, empty)
        header = None if lenient and layout.header is not False else layout.header
        sample = list(islice(records, _SAMPLE_ROWS + int(header or 0)))
        if not sample:
            raise InputError(f"{path}: expected a table, found an empty file.")
        joined = header is not False and join_header(sample, header, expected)
        start, has_header = find_start(path, sample, joined or header, expected)
        if start and type(header) is not int:
            _log.warning(
                "%s: the table starts on line %d, and what stands above it is passed over, such as '%s'. "
                "The source's 'header' gives another line.",
                *(path, sample[start][0], " ".join(sample[0][1]).strip()[:40]),
            )
            if has_header:
                guessed["header"] = sample[start][0]
        names = _names(path, sample[start:], has_header)
        if has_header and are_units([cells for _, cells in sample[start:]]):
            _log.warning(
                "%s:%d: this line is passed over as the columns' units.", path, sample.pop(start + 1)[0]
            )
        while empty and empty[0][0] < sample[start][0]:
            empty.popleft()
        body = chain(sample[start + has_header :], records)
        rows = _rectangular(path, body, len(names), sample[start][1] if has_header else None, bool(delimiter))
        any_rows = False
        while chunk := list(islice(rows, max(CHUNK_CELLS // len(names), 64))):
            any_rows = True
            packed = tuple(map(_pack, zip(*(cells for _, cells in chunk), strict=True)))
            lines = np.array([line for line, _ in chunk])
            yield Cells(path, names, has_header, delimiter, lines, packed, guessed)
        if not any_rows:
            raise InputError(f"{path}: expected rows of data, found only the header on line {sample[0][0]}.")
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: cannot read it: {error}. Check the source's 'encoding'.") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def table_format(path: Path) -> str:
    """By its content where that tells, since programs save text under the name .xls."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: expected a file, since a table is read twice. Save it first.")
    with path.open("rb") as file:
        start, name = file.read(8), path.name.lower().removesuffix(".gz")
    if name.endswith(".tar"):
        raise InputError(f"{path}: expected a table, found an archive of files. Unpack it.")
    by_name = "JSON lines" if name.endswith(_JSON_LINES) else "text"
    return next((form for mark, form in _STARTS.items() if start.startswith(mark)), by_name)


def _check_layout(path: Path, form: str, layout: TableLayout) -> None:
    for option in _UNUSED_OPTIONS[form]:
        if getattr(layout, option) is not None:
            raise layout.error(f"{path.name} is {form}, which has no use for it. Remove it.", option)


def _lenient(path: Path, layout: TableLayout) -> TableLayout:
    with open_text(path, "latin-1") as file:
        has_commas = "," in file.readline(4096)
    return TableLayout(
        delimiter="space" if layout.delimiter == "space" and not has_commas else None,
        encoding=layout.encoding and file_encoding(path, layout.encoding),
        quotes=layout.quotes,
    )


def _typed(path: Path, parts: Iterator[Columns]) -> Iterator[Cells]:
    columns = None
    for lines, columns in parts:
        if columns:
            names = _distinct(f"{path}", [name.replace("\0", " ") for name, _ in columns])
            yield Cells(path, names, True, "", np.array(lines), tuple(_pack(cells) for _, cells in columns))
    if not columns:
        raise InputError(f"{path}: expected a table, found no rows.")


def _tidy(records: Iterable[Record], empty: deque[tuple[int, int]]) -> Iterator[Record]:
    """The line and the width of each record that holds nothing go to `empty`."""
    for line, cells in records:
        if any(cells := list(map(str.strip, cells))):
            yield line, cells
        else:
            empty.append((line, len(cells)))


def _pack(cells: Iterable[str]) -> str:
    text = "\0".join(cells)
    if '="' in text:  # How exports keep Excel from dropping leading zeros.
        text = re.sub(r'(?<![^\0])="([^"\0]*)"(?![^\0])', r"\1", text)
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE))


def _names(path: Path, sample: Sequence[Record], has_header: bool) -> tuple[str, ...]:
    line, first = sample[0]
    ends = [max(index for index, cell in enumerate(cells) if cell) + 1 for _, cells in sample]
    usual = Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    width = max(ends[0], min(max(ends), len(first) if has_header else usual))
    return _distinct(f"{path}:{line}", first[:width] if has_header else [""] * width)


def _distinct(place: str, given: list[str]) -> tuple[str, ...]:
    given = _pack(given).split("\0")
    names = tuple(" ".join(name.split()) or f"column{number}" for number, name in enumerate(given, 1))
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{place}: {count} columns are named '{name}'. Give each a name of its own.")
    return names


def _rectangular(
    path: Path, records: Iterable[Record], width: int, header: list[str] | None, is_text: bool
) -> Iterator[Record]:
    """Rows of `width` cells, without repeats of the header, and without totals and notes at the end."""
    tail: list[Record] = []
    repeats, has_rows, totals_are_data = 0, False, False

    def fitted(line: int, cells: list[str]) -> Record:
        if any(cells[width:]) or (len(cells) < width and is_text):
            advice = "Put a cell that holds the delimiter in quotes" if is_text else "Name each column"
            raise InputError(
                f"{path}:{line}: expected {width} cells, found {len(cells)}: {str(cells)[:80]}. "
                f"{advice if len(cells) > width else 'Add the missing cells, empty if need be'}, "
                "or set the source's 'header', 'delimiter' or 'quotes'."
            )
        return line, cells[:width] + [""] * (width - len(cells))

    for record in records:
        cells = record[1]
        if cells == header and not is_figure(cells[0]):
            repeats += 1
            continue
        lone = cells[0] and not any(cells[1:]) and (width > 3 or (is_text and len(cells) < width))
        is_total = width > 1 and not totals_are_data and TOTAL.fullmatch(cells[0])
        if has_rows and len(tail) < _MOST_NOTES and (is_total or (lone and not is_figure(cells[0]))):
            tail.append(record)
            continue
        if tail:
            totals_are_data |= any(TOTAL.fullmatch(held[0]) for _, held in tail)
            yield from (fitted(*held) for held in tail)
            tail = []
        has_rows = True
        yield record if len(cells) == width else fitted(*record)
    if repeats:
        _log.warning("%s: the header stands %d more times among the rows, and is passed over.", path, repeats)
    for line, cells in tail:
        _log.warning("%s:%d: '%s' is passed over as a total or a note.", path, line, cells[0][:40])
