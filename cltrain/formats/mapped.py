"""Large arrays of .npz and HDF5 files as memory maps: in place where they lie plain, else unpacked once."""

import errno
import math
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from typing import IO, Any, BinaryIO

import h5py
import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.files import cache_root
from cltrain.formats.limits import check_declared, check_zip_members

LARGE_BYTES = 2**26
MOST_RATIO = 2000
"""Of an array to its stored bytes. Zip and gzip reach 1,032 on nothing but zeros."""
_PIECE_BYTES = 2**24
_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


class SourceFile:
    """A user's file, which another program may save again while it is in use.

    Reading its memory map would then give other values, or end the process with a bus error.
    """

    def __init__(self, file: BinaryIO):
        self._name, self._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._stamp_now()

    def read(self, starts: Array, sizes: Array) -> Array:
        """These spans of bytes, one after another."""
        content, ends = np.empty(sizes.sum(), np.uint8), sizes.cumsum()
        view, count = content.data, 0
        try:
            for start, size, end in zip(starts.tolist(), sizes.tolist(), ends.tolist(), strict=True):
                count += os.preadv(self._descriptor, [view[end - size : end]], start)
            if count == len(content) and self._stamp_now() == self._stamp:
                return content
        except OSError as error:
            raise RunError(f"cannot read {self._name} any more: {error.strerror}.") from error
        raise RunError(
            f"{self._name} was changed while cltrain was reading it. Run the command again, "
            "and save new data under another name while it runs."
        )

    def _stamp_now(self) -> tuple[int, int]:
        facts = os.fstat(self._descriptor)
        return facts.st_size, facts.st_mtime_ns


class InPlace(np.memmap):
    """An array that lies plain in a user's file."""

    source: SourceFile | None = None

    def __array_finalize__(self, parent: Any) -> None:
        super().__array_finalize__(parent)
        self.source = getattr(parent, "source", None) if self.mode else None  # A copy has no mode.

    @classmethod
    def at(cls, file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
        array = cls(file, dtype, "r", offset, shape)
        # Windows has no such call, and lets no program cut a mapped file short.
        array.source = SourceFile(file) if hasattr(os, "preadv") else None
        return array


def _is_large(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "buif" and math.prod(shape) * dtype.itemsize > LARGE_BYTES


def _unpacked(fill: Callable[[Callable[[Any], None]], None], shape: tuple[int, ...], dtype: Any) -> Array:
    """Of a nameless file that ends with the process. It is in the cache, since /tmp may be memory."""
    folder = cache_root()

    def refusal(error: OSError) -> RunError:
        size = math.prod(shape) * dtype.itemsize / 2**20
        return RunError(
            f"cannot unpack an array of {size:,.0f} MB into {folder}: {error.strerror}. "
            "Make room, set CLTRAIN_CACHE_DIR to another folder, or save the array without compression."
        )

    def write(piece: Any) -> None:
        try:
            file.write(piece)
            file.flush()
        except OSError as error:
            raise refusal(error) from error

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if math.prod(shape) * dtype.itemsize > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError as error:
        raise refusal(error) from error
    with file:
        fill(write)
        return np.memmap(file, dtype, "r", shape=shape)


def map_npz_member(file: BinaryIO, archive: zipfile.ZipFile, name: str, in_place: bool) -> Array | None:
    """None for an array that is better read whole."""
    member = archive.getinfo(name if name in archive.namelist() else f"{name}.npy")  # As NumPy chooses.
    check_zip_members([member], name, member.compress_size, MOST_RATIO)
    with archive.open(member) as stream:
        # Version 3 differs from 2 only in the encoding of fields' names.
        read_header = _HEADERS.get(np.lib.format.read_magic(stream), _HEADERS[2, 0])
        shape, by_columns, dtype = read_header(stream)
        header_bytes = stream.tell()
        if not dtype.hasobject and member.file_size - header_bytes != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} does not hold the shape that it declares, {shape}.")
        if by_columns or not _is_large(shape, dtype):
            return None

        def read_through(write: Callable[[Any], None]) -> None:
            while piece := stream.read(_PIECE_BYTES):
                write(piece)

        if member.compress_type != zipfile.ZIP_STORED or not in_place:
            return _unpacked(read_through, shape, dtype)
        read_through(lambda piece: None)  # Checks the checksum.
    # A member's own header is 30 bytes, the last four of which give the lengths of two fields after it.
    file.seek(member.header_offset + 26)
    fields = int(np.frombuffer(file.read(4), "<u2").sum())
    return InPlace.at(file, member.header_offset + 30 + fields + header_bytes, shape, dtype)


def check_hdf5_size(dataset: Any) -> None:
    """The library makes up zeros for whatever was declared and never written."""
    name, shape, stored = dataset.name.lstrip("/"), dataset.shape, dataset.id.get_storage_size()
    if shape is None or (math.prod(shape) and not stored):
        raise ValueError(f"{name} has the shape {shape}, but no values were written.")
    values = max(math.prod(shape), math.prod(dataset.chunks or ()))
    check_declared(f"{name}, of the shape {shape},", values * dataset.dtype.itemsize, stored, MOST_RATIO)


def map_hdf5_dataset(file: BinaryIO, dataset: Any, in_place: bool) -> Array | None:
    """None for an array that is better read whole."""
    shape, dtype = dataset.shape, dataset.dtype
    if not shape or not _is_large(shape, dtype):
        return None
    is_native = dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)
    if in_place and is_native and (offset := dataset.id.get_offset()) is not None:
        return InPlace.at(file, offset, shape, dtype)

    def read_through(write: Callable[[Any], None]) -> None:
        # Whole chunks at a time, since each is unpacked whole; but some span a great many rows.
        fitting = max(_PIECE_BYTES // (math.prod(shape[1:]) * dtype.itemsize), 1)
        tall = (dataset.chunks or shape)[0]
        rows = fitting // tall * tall or min(tall, 8 * fitting)
        for start in range(0, len(dataset), rows):
            write(dataset[start : start + rows].data)

    return _unpacked(read_through, shape, dtype)
