"""Arrays that may not fit in memory: they stay on the disk, and are read a few rows at a time."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, cast

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.files import scratch_file
from cltrain.formats.mapped import InPlace, SourceFile

KEPT_BYTES = 2**28
"""A larger file's pages are handed back after each read. The system still caches those it has room for."""
SPAN_BYTES = 2**25
"""The part of such a file that is read at once: for one row, the system may map megabytes around it."""
_MOST_SORTED = 2**20
_SMALL_ROW_BYTES = 2**15
_HUGE_PAGE_BYTES = 2**21
_GAP_BYTES = 2**12  # Reading past so little is quicker than another call.


class _LargeFile:
    """Reads a memory map such that the process holds few of its pages."""

    def __init__(self, mapped: Array, pages: mmap.mmap):
        self._mapped, self._pages, self._row_bytes = mapped, pages, mapped.strides[0]
        self._offset = mapped.ctypes.data - np.frombuffer(pages, np.uint8).ctypes.data

    @classmethod
    def behind(cls, mapped: Array, kept_bytes: int) -> _LargeFile | None:
        pages: Any = mapped
        while isinstance(pages, np.ndarray):
            pages = pages.base
        # A copy-on-write map would lose its changes, and Windows trims a process's pages by itself.
        if getattr(mapped, "mode", "c") == "c" or not hasattr(mmap, "MADV_DONTNEED"):
            return None
        is_large = isinstance(pages, mmap.mmap) and len(pages) > kept_bytes
        return cls(mapped, pages) if is_large and mapped.flags.c_contiguous else None

    def read(self, rows: Array, result: Array) -> None:
        order = np.argsort(rows)
        starts = rows[order].astype(np.int64) * self._row_bytes + self._offset
        # Reading ahead of small, scattered rows would fetch the whole file for every few batches.
        scattered = starts[-1] - starts[0] > 16 * len(rows) * self._row_bytes
        small = self._row_bytes < _SMALL_ROW_BYTES
        self._pages.madvise(mmap.MADV_RANDOM if scattered and small else mmap.MADV_NORMAL)
        edges = [0, *(np.flatnonzero(np.diff(starts // SPAN_BYTES)) + 1).tolist(), len(rows)]
        for first, end in pairwise(edges):
            result[order[first:end]] = self._mapped[rows[order[first:end]]]
            start = max(int(starts[first]) // _HUGE_PAGE_BYTES - 1, 0) * _HUGE_PAGE_BYTES
            stop = int(starts[end - 1]) + self._row_bytes + _HUGE_PAGE_BYTES
            self._pages.madvise(mmap.MADV_DONTNEED, start, stop - start)


class _UsersFile:
    """Reads an array's rows without touching its memory map."""

    def __init__(self, mapped: InPlace, source: SourceFile):
        self._mapped, self._source, self._row_bytes = mapped, source, mapped[:1].nbytes

    @classmethod
    def behind(cls, mapped: Array) -> _UsersFile | None:
        if not isinstance(mapped, InPlace) or mapped.source is None or not mapped.flags.c_contiguous:
            return None
        whole = mapped.base if isinstance(mapped.base, InPlace) else mapped
        return cls(mapped, mapped.source) if whole.nbytes == mapped.nbytes else None

    def read(self, rows: Array, result: Array) -> None:
        order, size = np.argsort(rows), self._row_bytes
        step = max(SPAN_BYTES // (size + _GAP_BYTES), 1)
        for part in np.split(order, range(step, len(rows), step)):
            wanted = rows[part].astype(np.int64)
            opens = np.append(True, np.diff(wanted) > 1 + _GAP_BYTES // size)
            firsts = wanted[opens]
            counts = wanted[np.roll(opens, -1)] + 1 - firsts
            content = self._source.read(self._mapped.offset + firsts * size, counts * size)
            places = wanted + (counts.cumsum() - counts - firsts)[opens.cumsum() - 1]
            result[part] = content.view(self._mapped.dtype).reshape(-1, *result.shape[1:])[places]


class Rows:
    """Chosen rows of a memory-mapped array, in any type. Indexing gives ordinary arrays."""

    def __init__(
        self, mapped: Array, chosen: Array | None = None, dtype: Any = None, kept_bytes: int | None = None
    ):
        self._mapped, self._chosen, self._kept_bytes = (
            mapped,
            chosen,
            KEPT_BYTES if kept_bytes is None else kept_bytes,
        )
        # Where channels were moved last, the file still has them first.
        self._axis = (
            1 if isinstance(mapped, np.ndarray) and mapped.ndim > 2 and not mapped.flags.c_contiguous else -1
        )
        stored = np.moveaxis(mapped, -1, 1) if self._axis == 1 else mapped
        self._file, self._stored_shape = (
            _UsersFile.behind(stored) or _LargeFile.behind(stored, self._kept_bytes),
            stored.shape,
        )
        self.fewest_rows = getattr(mapped, "fewest_rows", 1)
        self.dtype = np.dtype(mapped.dtype if dtype is None else dtype)
        self.shape = (mapped.shape[0] if chosen is None else len(chosen), *mapped.shape[1:])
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
        if self._file is None or not len(rows):
            return np.asarray(self._mapped[rows], self.dtype)
        result = np.empty((len(rows), *self._stored_shape[1:]), self.dtype)
        for start in range(0, len(rows), _MOST_SORTED):
            part = rows[start : start + _MOST_SORTED]
            self._file.read(
                np.where(part < 0, part + len(self._mapped), part), result[start : start + _MOST_SORTED]
            )
        return np.ascontiguousarray(np.moveaxis(result, self._axis, -1))

    def choose(self, rows: Array) -> Rows:
        return Rows(self._mapped, self._in_the_file(rows), self.dtype, self._kept_bytes)

    def _in_the_file(self, key: Any) -> Array:
        if self._chosen is not None:
            return self._chosen[key]
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        return np.flatnonzero(key) if np.asarray(key).dtype == bool else np.asarray(key, np.intp)


def _is_many(key: Any) -> bool:
    return not isinstance(key, int | np.integer)


def left_on_disk(array: Array, dtype: Any = None) -> Array:
    """A memory-mapped array as `Rows`, which stands in wherever it is only indexed; others as they are."""
    if isinstance(array, np.memmap):
        return cast(Array, Rows(array, dtype=dtype))
    return array if dtype is None else np.ascontiguousarray(array, dtype)


def spilled(parts: Iterable[Array]) -> Array:
    """Their rows together, as `Rows` in a temporary file."""
    count = 0
    with scratch_file() as file:
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
            count += len(part)
    mapped = np.memmap(file, part.dtype, "r", shape=(count, *part.shape[1:]))
    return cast(Array, Rows(mapped, kept_bytes=0))


def is_on_disk(array: Array) -> bool:
    return type(array) is Rows  # The windows of a series are read alike, but lie in memory.


def choose_rows(array: Array, rows: Array) -> Array:
    """`array[rows]`, without reading what is on the disk."""
    whole: Any = left_on_disk(array)
    return cast(Array, whole.choose(rows) if isinstance(whole, Rows) else whole[rows])


_CHUNK_VALUES = 2**18  # Small enough to stay in the processor's cache.


def chunks_of(array: Array) -> Iterator[Array]:
    rows = max(getattr(array, "fewest_rows", 1), _CHUNK_VALUES // math.prod(array.shape[1:]))
    return (array[start : start + rows] for start in range(0, len(array), rows))


def value_range(array: Array) -> tuple[float, float]:
    lows, highs = zip(*((chunk.min(), chunk.max()) for chunk in chunks_of(array)), strict=True)
    return float(min(lows)), float(max(highs))


def channel_statistics(chunks: Iterable[Array], channels: int) -> tuple[Array, Array]:
    """The mean and the standard deviation along the last axis; for a constant channel the latter is 1.

    Merges the chunks' means and deviations (Chan's rule), which survives a large mean.
    """
    count, mean, deviation = 0, np.zeros(channels), np.zeros(channels)
    for chunk in chunks:
        # A row for each channel, since NumPy is slow along an axis of three.
        values = chunk.reshape(-1, channels).T.astype(np.float64, order="C")
        chunk_mean, added = values.mean(axis=1), values.shape[1]
        values -= chunk_mean[:, None]
        shift, share = chunk_mean - mean, added / (count + added)
        deviation += np.einsum("cn,cn->c", values, values) + shift**2 * count * share
        mean += shift * share
        count += added
    std = np.sqrt(deviation / count)
    return mean, np.where(std > 1e-7 * abs(mean), std, 1.0)
