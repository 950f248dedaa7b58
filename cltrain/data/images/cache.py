"""Decoded images on the disk, so that each file is decoded once.

Each row has a stamp of the files that it came from. A row whose stamp or checksum no longer fits is decoded
again; the others are kept.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from cltrain.data.images.decode import BrokenImage, decode_all
from cltrain.data.row_file import RowFile
from cltrain.data.rows import Rows
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.progress import progress
from cltrain.threads import in_parallel

_VERSION = 2  # Raise it when the same file decodes to other pixels.
_FILE_PART = 2**17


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

    def rows(self, stamps: Sequence[int], decode: Callable[[Any], Array], items: Sequence[Any]) -> Decoded:
        """A row for each stamp. `decode` takes the item in its place, and may raise BrokenImage."""
        file = RowFile("images", (_VERSION, self.key), self.shape, self.dtype)
        old, is_sound, notes = file.read()
        sound = {each: row for row, each in enumerate(np.frombuffer(notes, "<u8").tolist()) if is_sound[row]}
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
        if not file.make_room(len(stamps)):
            return self._without_file(decode, items)
        fresh, kept, broken = decode_all(decode, missing), [], []

        def renewed(earlier: Array) -> Iterator[Array]:
            for item, each in enumerate(stamps):
                row = np.array(earlier[sound[each]]) if each in sound else next(fresh)
                report(item + 1, len(stamps))
                if isinstance(row, BrokenImage):
                    broken.append(str(row))
                else:
                    kept.append(item)
                    yield row

        coming = renewed(old)
        del old
        with progress(self.activity.format(len(missing))) as report:
            rows = file.write(coming, lambda: np.array([stamps[item] for item in kept], "<u8").tobytes())
        return self._without_file(decode, items) if rows is None else Decoded(rows, kept, broken)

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
