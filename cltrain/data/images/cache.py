"""Decoded images on the disk, so that each file is decoded once.

A cache file holds rows of pixels, and after them an index: for each row, a stamp of the files that it came
from and its own checksum. A row whose stamp or checksum no longer fits is decoded again; the others are kept.
"""

import hashlib
import math
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from cltrain.caches import limit_bytes, make_room
from cltrain.data.images.decode import BrokenImage, decode_all
from cltrain.data.rows import Rows, left_on_disk
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.files import cache_root, is_refusal, replacing
from cltrain.progress import progress
from cltrain.threads import in_parallel

_VERSION = 2  # Raise it when the same file decodes to other pixels.
_ENTRY = np.dtype([("stamp", "<u8"), ("checksum", "<u4")])
_CHECKED_AT_ONCE, _FILE_PART, _MOST_OF_FREE_DISK = 2**21, 2**17, 0.8


class Decoded(NamedTuple):
    rows: Array
    """Left on the disk, and only of the items that could be read."""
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


def file_content(path: str) -> bytes:
    """Stands for all of a file. Of a large one, only the two ends and the length count."""
    try:
        with Path(path).open("rb") as file:
            start, size = file.read(_FILE_PART), file.seek(0, os.SEEK_END)
            file.seek(max(len(start), size - _FILE_PART))
            return hashlib.sha256(start + file.read()).digest() + str(size).encode()
    except OSError:
        return os.fsencode(path)


def file_digest(path: str) -> Array:
    return np.frombuffer(hashlib.sha256(file_content(path)).digest()[:8], "<u8")


@dataclass(frozen=True)
class _Undecoded:
    """Stands in for a memory map behind `Rows`."""

    decode: Callable[[int], Array]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fewest_rows: int = 64
    """To read at once, so that all cores decode."""

    def __getitem__(self, items: Array) -> Array:
        rows = np.empty((len(items), *self.shape[1:]), self.dtype)
        try:
            for place, row in enumerate(in_parallel(self.decode, items.tolist(), batch=4)):
                rows[place] = row
        except BrokenImage as error:
            raise RunError(f"an image has changed during the run: {error}") from None
        return rows


@dataclass(frozen=True)
class RowCache:
    key: tuple[object, ...]
    """All that decides the rows, beside the files and their shape."""
    shape: tuple[int, ...]
    dtype: str = "uint8"
    activity: str = "Decoding {:,} images"
    """What the progress bar says, with the number of items."""

    @property
    def path(self) -> Path:
        name = hashlib.sha256(ascii((_VERSION, self.key, self.shape, self.dtype)).encode()).hexdigest()[:32]
        return cache_root() / "data" / "images" / f"{name}.rows"

    @cached_property
    def _row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def rows(self, stamps: Sequence[int], decode: Callable[[Any], Array], items: Sequence[Any]) -> Decoded:
        """A row for each stamp. `decode` takes the item in its place, and may raise BrokenImage."""
        old, sound = self._read()
        kept = [item for item, each in enumerate(stamps) if each in sound]
        missing = [items[item] for item, each in enumerate(stamps) if each not in sound]
        if kept and [sound[stamps[item]] for item in kept] == list(range(len(old))):
            broken = []
            for result in decode_all(decode, missing):
                if not isinstance(result, BrokenImage):
                    break
                broken.append(str(result))
            else:
                return Decoded(old, kept, broken)
        if not self._make_room(len(stamps) * self._row_bytes):
            return self._without_file(decode, items)
        fresh, index, kept, broken = decode_all(decode, missing), [], [], []
        try:
            with (
                replacing(self.path, durable=False) as file,
                progress(self.activity.format(len(missing))) as report,
            ):
                for item, each in enumerate(stamps):
                    row = np.array(old[sound[each]]) if each in sound else next(fresh)
                    report(item + 1, len(stamps))
                    if isinstance(row, BrokenImage):
                        broken.append(str(row))
                        continue
                    content = row.astype(self.dtype, copy=False).tobytes()
                    file.write(content)
                    index.append((each, zlib.crc32(content)))
                    kept.append(item)
                file.write(written := np.array(index, _ENTRY).tobytes())
                del old  # Windows neither renames nor replaces a file that is mapped.
        except RunError as error:
            if not (is_refusal(error) and self.path.exists()):
                raise
        else:
            with suppress(OSError), self.path.open("rb") as file:
                file.seek(len(kept) * self._row_bytes)
                if file.read(len(written) + 1) == written:
                    return Decoded(self._mapped(file, len(kept)), kept, broken)
        return self._without_file(decode, items)  # Another process holds the file, or has put its own there.

    def _without_file(self, decode: Callable[[Any], Array], items: Sequence[Any]) -> Decoded:
        """Each item is decoded once to find the broken ones, and then whenever it is read."""
        kept, broken, count = [], [], len(items)
        with progress(f"Checking {count:,} images, which cannot be cached") as report:
            for item, row in enumerate(decode_all(decode, items)):
                report(item + 1, count)
                if isinstance(row, BrokenImage):
                    broken.append(str(row))
                else:
                    kept.append(item)
        rows = Rows(
            cast(
                Array,
                _Undecoded(lambda item: decode(items[item]), (count, *self.shape), np.dtype(self.dtype)),
            ),
            np.array(kept, np.intp),
        )
        return Decoded(cast(Array, rows), kept, broken)

    def _mapped(self, file: object, count: int) -> Array:
        if not count:
            return np.empty((0, *self.shape), self.dtype)
        return np.memmap(file, self.dtype, "r", shape=(count, *self.shape))  # type: ignore[call-overload]

    def _read(self) -> tuple[Array, dict[int, int]]:
        """The rows, and by their stamps the numbers of those that are undamaged."""
        with suppress(OSError), self.path.open("rb") as file:
            count, rest = divmod(os.fstat(file.fileno()).st_size, self._row_bytes + _ENTRY.itemsize)
            if not rest:
                checksums, _ = self._checksums(file, count), file.seek(count * self._row_bytes)
                index = np.frombuffer(file.read(), _ENTRY)
                rows = np.flatnonzero(index["checksum"] == checksums)
                with suppress(OSError):
                    self.path.touch()
                return self._mapped(file, count), dict(
                    zip(index["stamp"][rows].tolist(), rows.tolist(), strict=True)
                )
        return self._mapped(None, 0), {}

    def _checksums(self, file: BinaryIO, count: int) -> list[int]:
        rows, size = left_on_disk(self._mapped(file, count)), max(1, _CHECKED_AT_ONCE // self._row_bytes)
        parts = in_parallel(
            lambda start: [zlib.crc32(x.data) for x in rows[start : start + size]], range(0, count, size)
        )
        return [checksum for part in parts for checksum in part]

    def _make_room(self, needed: int) -> bool:
        """Whether the rows fit within the caches' limit, and leave room on the disk."""
        if needed > limit_bytes():
            return False
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(
                f"cannot make {folder}, the cache of decoded images: {error.strerror}. "
                "Set CLTRAIN_CACHE_DIR to another folder."
            ) from error
        make_room(needed, sparing=self.path)
        return needed < _MOST_OF_FREE_DISK * shutil.disk_usage(folder).free
