"""HDF5 files as attributes of the root, and arrays and texts by path."""

import io
import math
import os
import struct
import zlib
from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, cast

import h5py
import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.formats.limits import check_declared

Entries = Mapping[str, Array | str]
Check = Callable[[Path, Mapping[str, Any]], None]

MOST_RATIO = 20
"""Of all arrays to their file. Weights hardly compress."""
_FILTERS = (h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE)
_CHUNK_BYTES = 2**20
_HEAP = b"GCOL\x01"
_ITEM = struct.Struct("<H6xQ")  # A heap item's number and size. The heap's own header is as long.


class _Refused(Exception):
    """Sound HDF5, but more than plain data."""


def _checksum(value: Array | str) -> int:
    """For texts and single numbers, which the library's own checksums do not cover."""
    return zlib.crc32(value.encode() if isinstance(value, str) else np.asarray(value).tobytes())


class _Forgiving(io.RawIOBase):
    """Hides a failed write from the library, which cannot close a file cleanly after one."""

    def __init__(self, file: BinaryIO):
        self._file, self.failure = file, cast(OSError | None, None)

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return 0 if self.failure else action(*arguments)
        except OSError as error:
            self.failure = error
            return 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._attempt(self._file.seek, offset, whence)

    def readinto(self, buffer: Any) -> int:
        return self._attempt(self._file.readinto, buffer)  # type: ignore[attr-defined]

    def write(self, buffer: Any) -> int:
        return self._attempt(self._file.write, buffer)

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(self._file.truncate, size)


def write_hdf5(destination: BinaryIO, attributes: Mapping[str, str | int], entries: Entries) -> None:
    """Given an open file, the library takes no lock."""
    forgiving = _Forgiving(destination)
    try:
        # From 1.10 on, the file's own structures carry checksums.
        with h5py.File(forgiving, "w", libver=("v110", "v110")) as file:
            file.attrs.update(attributes)
            for name, value in takewhile(lambda _: not forgiving.failure, entries.items()):
                if np.ndim(value):
                    file.create_dataset(name, data=value, fletcher32=True, chunks=_chunk(np.asarray(value)))
                else:
                    file.create_dataset(name, data=_stored(value)).attrs["crc32"] = _checksum(value)
    finally:
        if forgiving.failure:
            raise forgiving.failure


def _chunk(array: Array) -> tuple[int, ...] | bool:
    """A run of the array as it lies in memory. The library's own choice cuts every axis, which is slow."""
    shape, room = list(array.shape), _CHUNK_BYTES // array.itemsize
    for axis in reversed(range(array.ndim) if array.size else ()):
        parts = -(-shape[axis] // max(room, 1))
        shape[axis] = -(-shape[axis] // parts)
        room //= array.shape[axis]
    return tuple(shape) if array.size else True


def _stored(value: Array | str) -> Array:
    """Text gets a fixed length, since a damaged length would be believed before any checksum is seen."""
    if not isinstance(value, str):
        return value
    content = value.encode()
    return np.array(content, h5py.string_dtype("utf-8", len(content) or 1))


class _HeapChecker(io.RawIOBase):
    """Texts of variable length lie in heaps with no checksum. One wrong size there hangs HDF5 2.0."""

    def __init__(self, file: BinaryIO):
        self._file = file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer).cast("B")
        count: int = self._file.readinto(view)  # type: ignore[attr-defined]
        if bytes(view[: len(_HEAP)]) == _HEAP and count >= _ITEM.size:
            self._check_heap(start, _ITEM.unpack_from(view)[1])
            self._file.seek(start + count)
        return count

    def _check_heap(self, start: int, size: int) -> None:
        if start + size > self._file.seek(0, os.SEEK_END):
            raise OSError("its texts reach past its end")
        self._file.seek(start)
        heap, at = self._file.read(size), _ITEM.size
        while at + _ITEM.size <= size:
            number, length = _ITEM.unpack_from(heap, at)
            # Item 0 is the free space, whose size counts its header. Others are padded to 8 bytes.
            step = _ITEM.size + -(-length // 8) * 8 if number else length
            if step < _ITEM.size or at + step > size:
                raise OSError("the sizes of its texts do not add up")
            at += step


def open_hdf5(file: BinaryIO) -> Any:
    """For reading. Given an open file, the library takes no lock."""
    return h5py.File(_HeapChecker(file), "r")


def _datasets(root: Any, unread: tuple[str, ...] = ()) -> dict[str, Any]:
    """By path, with none of their values read yet."""
    datasets, groups, seen = {}, [("", root)], {root.id}
    for prefix, group in groups:
        for key in group:
            name = prefix + key
            if f"{name}/".startswith(unread):
                continue
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise _Refused(f"'{name}' is a link")
            item = group[key]
            if item.id in seen:
                raise _Refused(f"'{name}' is a link to another part of the file")
            seen.add(item.id)
            if isinstance(item, h5py.Group):
                groups.append((f"{name}/", item))
            else:
                _check_plain(name, item)
                datasets[name] = item
    return datasets


def _check_plain(name: str, item: Any) -> None:
    if not isinstance(item, h5py.Dataset):
        raise _Refused(f"'{name}' is neither numbers nor a text")
    # Before the shape is asked for, which opens a virtual dataset's sources.
    if item.is_virtual or item.external:
        raise _Refused(f"'{name}' keeps its values in another file")
    is_text = h5py.check_string_dtype(item.dtype) and item.shape == ()
    if item.shape is None or not (is_text or item.dtype.kind in "buif"):
        raise _Refused(f"'{name}' is neither numbers nor a text")
    settings = item.id.get_create_plist()
    if any(settings.get_filter(index)[0] not in _FILTERS for index in range(settings.get_nfilters())):
        raise _Refused(f"'{name}' is compressed in a way that needs a plug-in")


def _declared_bytes(dataset: Any) -> int:
    """A chunk is unpacked whole, even where it is larger than its array."""
    return max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * int(dataset.dtype.itemsize)


def _value(name: str, dataset: Any) -> Array | str:
    try:
        value = dataset.asstr("utf-8")[()] if h5py.check_string_dtype(dataset.dtype) else np.asarray(dataset)
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"'{name}' cannot be read back as it was written") from error
    if "crc32" in dataset.attrs and dataset.attrs["crc32"] != _checksum(value):
        raise ValueError(f"'{name}' does not match its checksum")
    return value


def read_hdf5(
    path: Path, check: Check | None = None, unread: tuple[str, ...] = ()
) -> tuple[dict[str, Any], dict[str, Array | str]]:
    """The root's attributes, and every dataset. No link is followed, so nothing but this file is read.

    `check` sees the attributes first, and may refuse a file whose contents it would not understand.
    Datasets whose paths start with one of `unread` are left out.
    """
    with reading(path):
        if path.exists() and not path.is_file():
            raise ValueError("expected a file, found a folder, a pipe or a device.")
        source = path.open("rb")
    try:
        with source, open_hdf5(source) as file:
            attributes = dict(file.attrs)
            if check:
                check(path, attributes)
            datasets = _datasets(file, unread)
            declared = sum(map(_declared_bytes, datasets.values()))
            check_declared("its arrays", declared, os.fstat(source.fileno()).st_size, MOST_RATIO)
            return attributes, {name: _value(name, dataset) for name, dataset in datasets.items()}
    except _Refused as error:
        raise InputError(f"{path}: {error}. A model file may hold only its own numbers and texts.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The library turns its failures into many kinds.
        raise InputError(
            f"{path}: not an HDF5 file, or a damaged one: {str(error).rstrip('.')}.\n"
            "  Copy it again, or use another checkpoint of the run."
        ) from error
