"""The records of an .xlsx, .xls or .ods workbook. calamine takes a third of the time of openpyxl."""

import logging
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile, is_zipfile

from cltrain.data.tables.cells import MOST_RATIO, Record
from cltrain.data.tables.numbers import number_text
from cltrain.errors import InputError
from cltrain.formats.limits import check_zip_members
from cltrain.spec.problems import suggest

MOST_ROWS = 2**20
"""Excel's own limit."""
MOST_CELLS_A_BYTE = 50
_FREE_CELLS, _MOST_COVER_LINES = 2_000_000, 20
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE = re.compile(rb"[<:][vt](?: [^<>]*)?>[^<]")
_ADDRESS = re.compile(rb""" r=["']([A-Z]+)(\d+)[^<>]*(?<!/)>""")

_log = logging.getLogger(__name__)


def workbook_records(
    path: Path, sheet: str | None, lenient: bool, guessed: dict[str, str | int]
) -> Iterator[Record]:
    """With `lenient`, a workbook that lacks the sheet gives its first. A guess goes in `guessed`."""
    from python_calamine import load_workbook

    try:
        with path.open("rb") as file, ZipFile(path) if is_zipfile(path) else nullcontext() as archive:
            if archive:
                check_zip_members(archive.infolist(), "its parts", path.stat().st_size, MOST_RATIO)
            if archive and "content.xml" in archive.namelist():  # calamine reads all its sheets at once.
                _check_extent(path, "its sheets span", *_ods_extent(archive))
            # Only in .xlsx can a sheet be looked at before calamine reads it.
            xlsx = archive if archive and "xl/workbook.xml" in archive.namelist() else None
            book = load_workbook(file)
            if sheet is not None and sheet not in book.sheet_names and not lenient:
                advice = suggest(sheet, book.sheet_names, "sheets")
                raise InputError(f"{path}: it has no sheet '{sheet}'. {advice}")
            if sheet is None or sheet not in book.sheet_names:
                sheet = _first_sheet(path, xlsx, book, lenient, guessed)
            if xlsx:
                _check_extent(path, f"the sheet '{sheet}' spans", *_xlsx_extent(xlsx, sheet))
            values = book.get_sheet_by_name(sheet)
            rows = _rows(values, _shown_cells(file, xlsx, sheet) if xlsx else iter(()))
            ranges = values.merged_cell_ranges
            yield from enumerate(_unmerged(rows, ranges) if ranges else rows, 1)
    except InputError:
        raise
    except Exception as error:  # A damaged archive or XML part raises many kinds.
        raise InputError(
            f"{path}: expected a workbook, but it cannot be read ({error}). Save it as .xlsx or CSV, "
            "with no password."
        ) from error


def _rows(values: Any, shown: Iterator[dict[int, str]]) -> Iterator[list[str]]:
    margin = [""] * (values.start[1] if values.start else 0)
    for row in values.iter_rows():
        texts, cells = next(shown, {}), margin + list(map(cell_text, row))
        yield [texts.get(at, cell) for at, cell in enumerate(cells)] if texts else cells


def _unmerged(rows: Iterator[list[str]], ranges: list[Any]) -> Iterator[list[str]]:
    """A merged value holds for all of its cells, unless it is alone in its row, as a title or a note is.

    It stays out of columns that have held nothing so far, since such a merge only makes a cell wider.
    """
    waiting, merged, used = sorted(ranges, reverse=True), list[tuple[int, range, str]](), set[int]()
    for number, cells in enumerate(rows):
        merged = [each for each in merged if each[0] >= number]
        used.update(at for at, cell in enumerate(cells) if cell)
        while waiting and waiting[-1][0][0] <= number:
            (_, left), (bottom, right) = waiting.pop()
            if any(cells[left : left + 1]) and (left == right or len(cells) - cells.count("") > 1):
                merged.append((bottom, range(left, min(right + 1, len(cells))), cells[left]))
        for _, columns, text in merged if any(cells) else ():
            for at in used.intersection(columns):
                cells[at] = text
        yield cells


def _first_sheet(
    path: Path, xlsx: ZipFile | None, book: Any, lenient: bool, guessed: dict[str, str | int]
) -> str:
    def is_filled(sheet: str) -> bool:
        return (
            any(map(_VALUE.search, _xml(xlsx, sheet))) if xlsx else bool(book.get_sheet_by_name(sheet).start)
        )

    def is_cover(sheet: str) -> bool:
        if not xlsx:
            return (values := book.get_sheet_by_name(sheet)).width == 1 and values.height <= _MOST_COVER_LINES
        columns = [column for column, _ in _ADDRESS.findall(next(_xml(xlsx, sheet)))]
        return len(set(columns)) == 1 and len(columns) <= _MOST_COVER_LINES

    filled = [
        x.name for x in book.sheets_metadata if x.visible == type(x.visible).Visible and is_filled(x.name)
    ]
    if len(filled) > 1:
        if not lenient:  # What a model is given may well be a few texts in one column.
            filled.sort(key=is_cover)
        guessed["sheet"] = filled[0]
        _log.warning(
            "%s: the sheet '%s' is read, and not %s. The source's 'sheet' chooses one.",
            *(path, filled[0], ", ".join(f"'{title}'" for title in filled[1:])),
        )
    return (filled or book.sheet_names)[0]


def _xml(archive: ZipFile, sheet: str) -> Iterator[bytes]:
    """In blocks that overlap, so that each tag is whole in one."""
    entries = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = next(entry.attrib.values() for entry in entries if entry.get("name") == sheet)
    link = next(
        each for each in fromstring(archive.read("xl/_rels/workbook.xml.rels")) if each.get("Id") in ids
    )
    with archive.open(posixpath.join("/xl", link.attrib["Target"])[1:]) as part:
        block = b""
        while more := part.read(1 << 20):
            yield (block := block[-200:] + more)


def _xlsx_extent(archive: ZipFile, sheet: str) -> tuple[int, int]:
    height, width = 0, 0
    for addresses in filter(None, map(_ADDRESS.findall, _xml(archive, sheet))):
        columns, rows = map(set, zip(*addresses, strict=True))
        height = max(height, *map(int, rows))
        width = max(width, *(sum((c - 64) * 26**at for at, c in enumerate(each[::-1])) for each in columns))
    return height, height * width


def _ods_extent(archive: ZipFile) -> tuple[int, int]:
    """Of all sheets together. One element may stand for any number of equal rows or cells."""
    tallest = cells = rows = height = width = 0
    with archive.open("content.xml") as part:
        for _, element in iterparse(part):
            if element.tag == f"{_ODS}table-row":
                rows += int(element.get(f"{_ODS}number-rows-repeated", 1))
                ends = accumulate(int(cell.get(f"{_ODS}number-columns-repeated", 1)) for cell in element)
                filled = [
                    end for end, x in zip(ends, element, strict=True) if len(x) or "value" in str([*x.attrib])
                ]
                height, width = (rows, max(width, filled[-1])) if filled else (height, width)
                element.clear()
            elif element.tag == f"{_ODS}table":
                tallest, cells, rows, height, width = max(tallest, height), cells + height * width, 0, 0, 0
    return tallest, cells


def _check_extent(path: Path, subject: str, height: int, cells: int) -> None:
    """calamine sets memory aside for the whole rectangle that holds the values."""
    most_cells = max(_FREE_CELLS, MOST_CELLS_A_BYTE * path.stat().st_size)
    if height > MOST_ROWS or cells > most_cells:
        found = f"{MOST_ROWS:,} rows" if height > MOST_ROWS else f"{most_cells:,} cells"
        raise InputError(
            f"{path}: {subject} over {found}, most of them empty. "
            "Copy the table into a new workbook, or save it as CSV."
        )


def _shown_cells(file: IO[bytes], archive: ZipFile, sheet: str) -> Iterator[dict[int, str]]:
    """For each row, what calamine drops: errors such as #N/A, and the zeros shown before a postcode."""
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    if not re.search(rb'formatCode="00+"', styles) and not any(b' t="e"' in b for b in _xml(archive, sheet)):
        return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no data.
        cells = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet]
    cells.reset_dimensions()  # Some programs declare too few rows.
    for row in cells.iter_rows():
        yield {
            at: str(cell.value)
            if cell.data_type == "e"
            else cell_text(cell.value).zfill(len(cell.number_format))
            for at, cell in enumerate(row)
            if (cell.data_type == "e" and cell.value) or _is_padded(cell)
        }


def _is_padded(cell: Any) -> bool:
    return type(cell.value) in (int, float) and cell.value % 1 == 0 and set(cell.number_format) == {"0"}


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else number_text(value)
    return str(value).upper() if isinstance(value, bool) else str(value)
