"""Parquet and JSON lines, whose columns have names and whose values have types. They become cells too."""

import json
import logging
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from cltrain.data.tables.cells import CHUNK_CELLS, MOST_RATIO
from cltrain.data.tables.delimited import numbered_lines
from cltrain.data.tables.workbook import cell_text
from cltrain.errors import InputError
from cltrain.formats.limits import check_declared

_log = logging.getLogger(__name__)
Columns = tuple[list[int], list[tuple[str, list[str]]]]
"""The numbers of some rows, and each column's name and cells."""
MOST_KEYS, MOST_CELLS_A_BYTE = 10_000, 1000


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if value is None or value != value:
        return ""
    return (cell_text(value) if isinstance(value, float) else str(value)).replace("\0", " ").strip()


def parquet_columns(path: Path) -> Iterator[Columns]:
    """Rows are numbered from 1."""
    import pyarrow as pa
    from pyarrow import parquet

    def cells(column: Any) -> list[str]:
        if pa.types.is_timestamp(column.type):  # As UTC. Python's own times have no nanoseconds.
            column = column.cast(pa.timestamp("us"), safe=False)
        elif pa.types.is_float32(column.type):  # By way of text, so that 0.1 stays 0.1.
            column = column.cast(pa.string()).cast(pa.float64())
        return [*map(_text, column.to_pylist())]

    try:
        with path.open("rb") as source, parquet.ParquetFile(source) as file:
            facts, stored, done = file.metadata, path.stat().st_size, 0
            unpacked = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            check_declared("its columns", unpacked, stored, MOST_RATIO)
            check_declared("its cells", facts.num_rows * facts.num_columns, stored, MOST_CELLS_A_BYTE)
            for batch in file.iter_batches(max(CHUNK_CELLS // max(facts.num_columns, 1), 64)):
                table = pa.Table.from_batches([batch])
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                binary = [
                    x.name
                    for x in table.schema
                    if pa.types.is_binary(x.type) or pa.types.is_large_binary(x.type)
                ]
                if binary and not done:
                    _log.warning(
                        "%s: the column '%s' holds bytes, and is left out.", path, "', '".join(binary)
                    )
                named = zip(table.column_names, table.columns, strict=True)
                # pandas stores the numbers of a filtered frame's rows under such a name.
                columns = [
                    (k, cells(x)) for k, x in named if k not in binary and not k.startswith("__index_level_")
                ]
                yield [*range(done + 1, (done := done + len(batch)) + 1)], columns
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise InputError(f"{path}: expected a Parquet file, but it cannot be read: {error}") from error


def _flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in numbered_lines(path, encoding):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if isinstance(record, dict):
                yield number, dict(_flat(record))
                continue
            fault = f"found {line.strip()[:40]}"
        except (ValueError, RecursionError) as error:
            fault = f"but it is not valid JSON: {getattr(error, 'msg', 'it is too large')}"
        raise InputError(f'{path}:{number}: expected an object such as {{"age": 31}} on each line, {fault}.')


def json_columns(path: Path, encoding: str | None) -> Iterator[Columns]:
    """A key that a line lacks is an empty cell. So the file is read twice, first for its keys."""
    names: dict[str, bool] = {}  # Whether it has any value.
    for number, record in _objects(path, encoding):
        names |= {name: x is not None for name, x in record.items() if not names.get(name)}
        if len(names) > MOST_KEYS:
            raise InputError(f"{path}:{number}: its lines have over {MOST_KEYS:,} keys, which is the limit.")
    for parent in {name.rpartition(".")[0] for name in names}:
        if names.get(parent) is False:  # Where an object is null, its own key shows.
            del names[parent]
    records = _objects(path, encoding)
    while names and (part := list(islice(records, max(CHUNK_CELLS // len(names), 64)))):
        columns = [(name, [_text(record.get(name)) for _, record in part]) for name in names]
        yield [number for number, _ in part], columns
