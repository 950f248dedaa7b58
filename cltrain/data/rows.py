"""Arrays that stay on the disk: only the rows that are asked for come into memory."""

from __future__ import annotations

import math
import mmap
from typing import Any, cast

import numpy as np

from cltrain.engine.graph.dtypes import Array

KEPT_BYTES = 2**28
"""A larger file's pages are handed back after each read. The system still caches those it has room for."""
_ROWS_AT_ONCE = (
    512  # The system maps a row's neighbours too, so scattered rows take far more than their size.
)


class Rows:
    """Chosen rows of a memory-mapped array, in any type. Indexing gives ordinary arrays."""

    def __init__(self, mapped: Array, chosen: Array | None = None, dtype: Any = None):
        self._mapped, self._chosen = mapped, chosen
        self.dtype = np.dtype(mapped.dtype if dtype is None else dtype)
        self.shape = (len(mapped if chosen is None else chosen), *mapped.shape[1:])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):
            return self[:][key] if key[0] is ... else self[key[0]][(*np.s_[:,] * _is_many(key[0]), *key[1:])]
        if not _is_many(key):
            return self[[key]][0]
        rows = self._in_the_file(key)
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            result[start : start + _ROWS_AT_ONCE] = self._mapped[rows[start : start + _ROWS_AT_ONCE]]
            self._release()
        return result

    def choose(self, rows: Array) -> Rows:
        return Rows(self._mapped, self._in_the_file(rows), self.dtype)

    def _in_the_file(self, key: Any) -> Array:
        if self._chosen is not None:
            return self._chosen[key]
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        return np.flatnonzero(key) if np.asarray(key).dtype == bool else np.asarray(key, np.intp)

    def _release(self) -> None:
        pages: Any = self._mapped
        while isinstance(pages, np.ndarray):
            pages = pages.base
        # A copy-on-write map would lose its changes, and Windows trims a process's pages by itself.
        shared = getattr(self._mapped, "mode", "c") != "c" and hasattr(mmap, "MADV_DONTNEED")
        if shared and isinstance(pages, mmap.mmap) and len(pages) > KEPT_BYTES:
            pages.madvise(mmap.MADV_DONTNEED)


def _is_many(key: Any) -> bool:
    return not isinstance(key, int | np.integer)


def left_on_disk(array: Array, dtype: Any = None) -> Array:
    """A memory-mapped array as `Rows`, which stands in wherever it is only indexed; others as they are."""
    if isinstance(array, np.memmap):
        return cast(Array, Rows(array, dtype=dtype))
    return array if dtype is None else np.ascontiguousarray(array, dtype)


def choose_rows(array: Array, rows: Array) -> Array:
    """`array[rows]`, without reading what is on the disk."""
    whole: Any = left_on_disk(array)
    return cast(Array, whole.choose(rows) if isinstance(whole, Rows) else whole[rows])
