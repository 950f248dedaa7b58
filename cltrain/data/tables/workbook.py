"""The records of an .xlsx workbook."""

import datetime
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cltrain.data.tables.delimited import Record
from cltrain.data.tables.numbers import number_text
from cltrain.errors import InputError
from cltrain.spec.problems import suggest

_log = logging.getLogger(__name__)


def workbook_records(path: Path, sheet: str | None, lenient: bool = False) -> Iterator[Record]:
    """With `lenient`, a workbook that lacks the sheet gives its first."""
    import openpyxl

    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no data.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            chosen = _choose_sheet(path, book, None if lenient and sheet not in book.sheetnames else sheet)
            for number, row in enumerate(chosen.iter_rows(), 1):
                yield number, [_text(cell) for cell in row]
    except InputError:
        raise
    except Exception as error:  # A damaged archive or XML part raises many kinds.
        raise InputError(
            f"{path}: expected an .xlsx workbook, but it cannot be read ({error}). Save it as .xlsx or CSV."
        ) from error


def _choose_sheet(path: Path, book: Any, name: str | None) -> Any:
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
        if sheet.sheet_state == "visible" and any(cell is not None for row in sheet.values for cell in row)
    ]
    if len(filled) > 1:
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
