"""Tables of predictions as CSV, Excel and Parquet. Text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from cltrain.errors import InputError
from cltrain.inference.prediction.rows import Table
from cltrain.tasks.base import Probability

_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14


def _rows(tables: Iterable[Table]) -> Iterator[list[tuple[Any, ...]]]:
    """In parts, of which the first begins with the header."""
    for number, (header, rows) in enumerate(tables):
        yield [header, *rows] if number == 0 else [*rows]


def csv_parts(tables: Iterable[Table]) -> Iterator[str]:
    for rows in _rows(tables):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
        yield text.getvalue()


def _csv_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula. Numbers need none."""
    if not isinstance(value, str):
        return f"{value:.6f}" if isinstance(value, Probability) else value
    is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[+-][\d.]+", value)
    return f"'{value}" if is_formula else value


def _write_csv(tables: Iterable[Table], file: BinaryIO) -> None:
    file.writelines(text.encode(errors="surrogateescape") for text in csv_parts(tables))


def _write_xlsx(tables: Iterable[Table], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value if value is None or math.isfinite(value) else None
        # XML cannot hold control characters, nor the stand-ins for a file name's stray bytes.
        text = WriteOnlyCell(
            sheet, re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", lambda x: repr(x[0])[1:-1], value)
        )
        text.data_type = "s"
        return text if value else None

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    try:
        for number, row in enumerate((row for rows in _rows(tables) for row in rows), 1):
            if number > _SHEET_ROWS or len(row) > _SHEET_COLUMNS:
                limits = f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
                raise InputError(f"a sheet holds at most {limits}. Write a .csv or .parquet file.")
            sheet.append([*map(cell, row)])
    finally:
        book.save(file)  # Also removes its temporary file.


def _write_parquet(tables: Iterable[Table], file: BinaryIO) -> None:
    import pyarrow
    from pyarrow import parquet

    def valid(value: Any) -> Any:
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    def converted(table: Table) -> Any:
        columns = [*zip(*table.rows, strict=True)] or [()] * len(table.header)
        return pyarrow.table([[*map(valid, column)] for column in columns], table.header)

    # A detector may find nothing in a whole part, whose columns then have no types.
    empty = next(everything := map(converted, tables))
    parts = (part for part in chain([empty], everything) if part.num_rows)
    with parquet.ParquetWriter(file, (first := next(parts, empty)).schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


WRITERS: dict[str, Callable[[Iterable[Table], BinaryIO], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
}
