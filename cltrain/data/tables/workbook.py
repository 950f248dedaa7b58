"""The records of an .xlsx workbook."""

import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from cltrain.data.tables.delimited import Record
from cltrain.data.tables.numbers import number_text
from cltrain.errors import InputError
from cltrain.formats.limits import check_zip_members
from cltrain.spec.problems import suggest

MOST_ROWS = 2**20
"""Excel's own limit."""
MOST_RATIO = 200
"""Of the unpacked parts to the file."""
MOST_CELLS_A_BYTE = 50
_FREE_CELLS = 2_000_000

_log = logging.getLogger(__name__)


def workbook_records(
    path: Path, sheet: str | None, lenient: bool, guessed: dict[str, str | int]
) -> Iterator[Record]:
    """With `lenient`, a workbook that lacks the sheet gives its first. A guess goes in `guessed`."""
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL

    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                check_zip_members(archive.infolist(), "its parts", path.stat().st_size, MOST_RATIO)
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no data.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            name = None if lenient and sheet not in book.sheetnames else sheet
            chosen = _choose_sheet(path, book, name, guessed)
            for number, row in _rows(path, chosen):
                yield number, ["" if cell is EMPTY_CELL else _text(cell) for cell in row]
    except InputError:
        raise
    except Exception as error:  # A damaged archive or XML part raises many kinds.
        raise InputError(
            f"{path}: expected an .xlsx workbook, but it cannot be read ({error}). Save it as .xlsx or CSV."
        ) from error


def _rows(path: Path, sheet: Any) -> Iterator[tuple[int, Any]]:
    """Those that have cells, with their numbers.

    Empty rows and cells are made up as far as the next one's address says, however far that is.
    """
    cells, most_cells = 0, max(_FREE_CELLS, MOST_CELLS_A_BYTE * path.stat().st_size)
    rows = sheet.iter_rows()
    within = filter(itemgetter(1), enumerate(islice(rows, MOST_ROWS), 1))
    for number, row in chain(within, enumerate(rows, MOST_ROWS + 1)):
        cells += len(row)
        if number > MOST_ROWS or cells > most_cells:
            found = f"{MOST_ROWS:,} rows" if number > MOST_ROWS else f"{most_cells:,} cells"
            raise InputError(
                f"{path}: the sheet '{sheet.title}' spans over {found}, most of them empty. "
                "Copy the table into a new workbook, or save it as CSV."
            )
        yield number, row


def _choose_sheet(path: Path, book: Any, name: str | None, guessed: dict[str, str | int]) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # Some programs declare too few rows.
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path}: it has no sheet '{name}'. {suggest(name, sheets, 'sheets')}")
        return sheets[name]
    filled = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        and any(cell.value is not None for _, row in _rows(path, sheet) for cell in row)
    ]
    if len(filled) > 1:
        guessed["sheet"] = filled[0]
        _log.warning(
            "%s: the sheet '%s' is read, and not %s. The source's 'sheet' chooses one.",
            *(path, filled[0], ", ".join(f"'{title}'" for title in filled[1:])),
        )
    return sheets[filled[0]] if filled else book.worksheets[0]


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value) and abs(value) < 1e16:
        # A postcode is often a number that is shown with leading zeros.
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return number_text(value) if isinstance(value, float) else str(value)
