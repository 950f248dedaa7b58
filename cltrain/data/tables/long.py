"""A table too long for memory. Its cells wait in a temporary file, and are read a column at a time."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any, cast

import numpy as np

from cltrain.data.rows import Rows
from cltrain.data.tables.cells import Cells
from cltrain.engine.graph.dtypes import Array
from cltrain.files import scratch_file

MOST_HELD = 2**25
"""The characters of the longest table that stays in memory."""
_MOST_SHARED = 2**18


class _Store:
    """Each chunk's columns, compressed."""

    def __init__(self, chunks: Iterator[Cells]):
        self._lock, self._places, lines = threading.Lock(), list[list[tuple[int, int]]](), []
        with scratch_file() as self._file:
            for cells in chunks:
                parts = (zlib.compress(text.encode(errors="surrogatepass"), 1) for text in cells.packed)
                self._places.append([(self._file.tell(), self._file.write(part)) for part in parts])
                lines.append(cells.lines)
        self.starts, self.lines = np.cumsum([0, *map(len, lines)]), np.concatenate(lines)

    def read(self, chunk: int, column: int) -> str:
        start, size = self._places[chunk][column]
        with self._lock:
            self._file.seek(start)
            content = self._file.read(size)
        return zlib.decompress(content).decode(errors="surrogatepass")


class LongColumn(Sequence[str]):
    """Reading it in order is quick. An array of rows gives an array, so it can stand behind `Rows`."""

    dtype, fewest_rows = np.dtype(object), 1

    def __init__(self, store: _Store, column: int):
        self._starts, self.shape = store.starts, (len(store.lines),)
        self._chunk = lru_cache(1)(lambda chunk: store.read(chunk, column).split("\0"))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self._chunk, range(len(self._starts) - 1)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self[np.arange(*key.indices(len(self)))].tolist()
        if not np.ndim(key):
            row = range(len(self))[key]
            chunk = int(np.searchsorted(self._starts, row, "right")) - 1
            return self._chunk(chunk)[row - self._starts[chunk]]
        order, found, shared = np.argsort(key, kind="stable"), np.empty(len(key), object), dict[str, str]()
        for chunk, places in enumerate(np.split(order, np.searchsorted(key[order], self._starts[1:-1]))):
            if len(places):
                cells = np.array(self._chunk(chunk), object)[key[places] - self._starts[chunk]].tolist()
                # Equal cells become one string, so a category takes only a pointer for each row.
                found[places] = (
                    [*map(shared.setdefault, cells, cells)] if len(shared) < _MOST_SHARED else cells
                )
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[np.arange(len(self))], dtype)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        return next(row for row, cell in enumerate(self) if cell == value and row >= start)

    def as_rows(self) -> Array:
        return cast(Array, Rows(cast(Array, self)))


@dataclass(frozen=True)
class _LongCells(Cells):
    """`packed` has only its first rows."""

    store: _Store = field(kw_only=True)

    def column(self, name: str) -> LongColumn:
        return LongColumn(self.store, self.names.index(self.name_of(name)))

    def packed_parts(self, name: str) -> Iterator[str]:
        column = self.names.index(self.name_of(name))
        return (self.store.read(chunk, column) for chunk in range(len(self.store.starts) - 1))

    def take(self, rows: Array | Sequence[int] | slice) -> Cells:
        index = np.arange(len(self))[rows]
        packed = tuple("\0".join(self.column(name)[index]) for name in self.names)
        return Cells(
            self.path, self.names, self.has_header, self.delimiter, self.lines[index], packed, self.guessed
        )


def gathered(chunks: Iterator[Cells]) -> Cells:
    """The chunks as one table."""
    held, size = [], 0
    for cells in chunks:
        held.append(cells)
        if (size := size + sum(map(len, cells.packed))) > MOST_HELD:
            store = _Store(chain(held, chunks))
            return _LongCells(**vars(replace(held[0], lines=store.lines)), store=store)
    return Cells.joined(held)
