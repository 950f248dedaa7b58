"""Decoded images on the disk, so that each file is decoded once.

A cache file holds rows of pixels, and after them an index: for each row, a stamp of the files that it came
from and its own checksum. A row whose stamp or checksum no longer fits is decoded again; the others are kept.
"""

import hashlib
import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltrain.data.images.decode import BrokenImage, decode_all
from cltrain.data.progress import progress
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.files import cache_root, replacing

_VERSION = 2  # Raise it when the same file decodes to other pixels.
_ENTRY = np.dtype([("stamp", "<u8"), ("checksum", "<u4")])
_UNUSED_SECONDS = 30 * 24 * 3600


class Decoded(NamedTuple):
    rows: Array
    """Memory-mapped, and only of the items that could be read."""
    kept: list[int]
    broken: list[str]


def stamp(*paths: str) -> int:
    """Changes when a file does, even if it keeps its size and its time of modification."""
    facts: list[object] = list(paths)
    for path in paths:
        with suppress(OSError):
            found = os.stat(path)  # noqa: PTH116
            facts += found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest())


@dataclass(frozen=True)
class RowCache:
    key: tuple[object, ...]
    """All that decides the rows, beside the files and their shape."""
    shape: tuple[int, ...]
    dtype: str = "uint8"

    @property
    def path(self) -> Path:
        name = hashlib.sha256(ascii((_VERSION, self.key, self.shape, self.dtype)).encode()).hexdigest()[:32]
        return cache_root() / "data" / "images" / f"{name}.rows"

    @cached_property
    def _row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def rows(self, stamps: Sequence[int], decode: Callable[[int], Array]) -> Decoded:
        """A row for each stamp. `decode` takes an item's position, and may raise BrokenImage."""
        old, sound = self._read()
        kept = [item for item, each in enumerate(stamps) if each in sound]
        missing = [item for item, each in enumerate(stamps) if each not in sound]
        if kept and [sound[stamps[item]] for item in kept] == list(range(len(old))):
            broken = []
            for result in decode_all(decode, missing):
                if not isinstance(result, BrokenImage):
                    break
                broken.append(str(result))
            else:
                return Decoded(old, kept, broken)
        self._prepare_folder()
        fresh, index, kept, broken = decode_all(decode, missing), [], [], []
        with replacing(self.path) as file, progress(f"Decoding {len(missing):,} images") as report:
            for item, each in enumerate(stamps):
                row = old[sound[each]] if each in sound else next(fresh)
                report(item + 1, len(stamps))
                if isinstance(row, BrokenImage):
                    broken.append(str(row))
                    continue
                content = row.astype(self.dtype, copy=False).tobytes()
                file.write(content)
                index.append((each, zlib.crc32(content)))
                kept.append(item)
            file.write(np.array(index, _ENTRY).tobytes())
            file.flush()
            # Mapped before it gets its name, under which another process may put its own.
            rows = self._mapped(file, len(kept))
        return Decoded(rows, kept, broken)

    def _mapped(self, file: object, count: int) -> Array:
        if not count:
            return np.empty((0, *self.shape), self.dtype)
        return np.memmap(file, self.dtype, "r", shape=(count, *self.shape))  # type: ignore[call-overload]

    def _read(self) -> tuple[Array, dict[int, int]]:
        """The rows, and by their stamps the numbers of those that are undamaged."""
        with suppress(OSError), self.path.open("rb") as file:
            count, rest = divmod(os.fstat(file.fileno()).st_size, self._row_bytes + _ENTRY.itemsize)
            if not rest:
                checksums = [zlib.crc32(file.read(self._row_bytes)) for _ in range(count)]
                index = np.frombuffer(file.read(), _ENTRY)
                rows = np.flatnonzero(index["checksum"] == checksums)
                with suppress(OSError):
                    self.path.touch()
                return self._mapped(file, count), dict(
                    zip(index["stamp"][rows].tolist(), rows.tolist(), strict=True)
                )
        return self._mapped(None, 0), {}

    def _prepare_folder(self) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(
                f"cannot make {folder}, the cache of decoded images: {error.strerror}. "
                "Set CLTRAIN_CACHE_DIR to another folder."
            ) from error
        for file in folder.iterdir():
            with suppress(OSError):
                if (
                    file.suffix in (".rows", ".partial")
                    and file.stat().st_mtime < time.time() - _UNUSED_SECONDS
                ):
                    file.unlink()
