"""A file of rows in the cache folder, which is mapped instead of read.

It holds the rows, a checksum for each, its owner's notes, and last the number of rows and a checksum of what
follows them.
"""

import hashlib
import math
import os
import shutil
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cltrain.caches import limit_bytes, make_room
from cltrain.data.rows import left_on_disk
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.files import cache_root, is_refusal, replacing
from cltrain.threads import in_parallel

_END = struct.Struct("<QI")
_CHECKED_AT_ONCE, _MOST_OF_FREE_DISK = 2**21, 0.8


class Stored(NamedTuple):
    rows: Array
    is_sound: Array
    """For each row, whether its checksum fits."""
    notes: bytes


@dataclass(frozen=True)
class RowFile:
    kind: str
    """Its folder, which `cltrain.caches` must know."""
    key: tuple[object, ...]
    """All that decides the rows, beside their shape and type."""
    shape: tuple[int, ...]
    dtype: str

    @property
    def path(self) -> Path:
        name = hashlib.sha256(ascii((self.key, self.shape, self.dtype)).encode()).hexdigest()[:32]
        return cache_root() / "data" / self.kind / f"{name}.rows"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def read(self) -> Stored:
        """A file that is absent, or whose end is damaged, has no rows and no notes."""
        with suppress(OSError, struct.error), self.path.open("rb") as file:
            end = file.seek(-_END.size, os.SEEK_END)
            count, expected = _END.unpack(file.read())
            start = file.seek(min(count * self.row_bytes, end))
            if zlib.crc32(tail := file.read(end - start)) == expected and len(tail) >= 4 * count:
                with suppress(OSError):
                    self.path.touch()
                rows = self._mapped(file, count)
                return Stored(
                    rows, self._checksums(rows) == np.frombuffer(tail, "<u4", count), tail[4 * count :]
                )
        return Stored(self._mapped(None, 0), np.zeros(0, bool), b"")

    def make_room(self, count: int) -> bool:
        """Whether so many rows fit within the caches' limit, and leave room on the disk."""
        if (needed := count * self.row_bytes) > limit_bytes():
            return False
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(
                f"cannot make {folder}, the cache of {self.kind}: {error.strerror}. "
                "Set CLTRAIN_CACHE_DIR to another folder."
            ) from error
        make_room(needed, sparing=self.path)
        return needed < _MOST_OF_FREE_DISK * shutil.disk_usage(folder).free

    def write(self, rows: Iterable[Array], notes: Callable[[], bytes]) -> Array | None:
        """Gives the rows, or None if another process holds the file or has put its own there.

        Windows replaces no file that is mapped, so `rows` must have let go of the old ones when it ends.
        """
        checksums = bytearray()
        try:
            with replacing(self.path, durable=False) as file:
                for row in rows:
                    file.write(content := row.astype(self.dtype, copy=False).tobytes())
                    checksums += zlib.crc32(content).to_bytes(4, "little")
                count, tail = len(checksums) // 4, checksums + notes()
                file.write(tail := tail + _END.pack(count, zlib.crc32(tail)))
        except RunError as error:
            if not (is_refusal(error) and self.path.exists()):
                raise
            return None
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(count * self.row_bytes)
            if file.read(len(tail) + 1) == tail:
                return self._mapped(file, count)
        return None

    def _mapped(self, file: BinaryIO | None, count: int) -> Array:
        if not (file and count):
            return np.empty((0, *self.shape), self.dtype)
        return np.memmap(file, self.dtype, "r", shape=(count, *self.shape))

    def _checksums(self, mapped: Array) -> Array:
        rows, size = left_on_disk(mapped), max(1, _CHECKED_AT_ONCE // self.row_bytes)
        parts = in_parallel(
            lambda start: [zlib.crc32(x.data) for x in rows[start : start + size]], range(0, len(rows), size)
        )
        return np.fromiter((checksum for part in parts for checksum in part), "<u4", len(rows))
