"""Keeps damaged heaps from the HDF5 library.

Texts of variable length lie in "global heaps". These have no checksum, and the library walks one whose
sizes are wrong for ever.
"""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py

_SIGNATURE = b"GCOL\x01"
_ITEM = struct.Struct("<H6xQ")  # An item's number and size. The heap's own header is as long.


class _Guarded(io.RawIOBase):
    def __init__(self, file: BinaryIO):
        self._file = file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer).cast("B")
        count: int = self._file.readinto(view)  # type: ignore[attr-defined]
        if bytes(view[: len(_SIGNATURE)]) == _SIGNATURE and count >= _ITEM.size:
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


@contextmanager
def open_hdf5(file: BinaryIO) -> Iterator[Any]:
    """For reading. Given an open file, the library takes no lock."""
    with h5py.File(_Guarded(file), "r") as root:
        yield root
