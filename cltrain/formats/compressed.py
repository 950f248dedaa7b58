"""Compressed files, which unpack no further than their own size makes plausible."""

import importlib
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from cltrain.formats.declared import check_declared

_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


class Damaged(ValueError):
    """Its message is the decompressor's reason."""


class Unpacked:
    """A file's content. A read or seek that would pass the limit raises OverLimit before it unpacks."""

    def __init__(self, stream: IO[bytes], stored_bytes: int, most_ratio: int):
        self._stream, self._stored_bytes, self._most_ratio = stream, stored_bytes, most_ratio

    def check(self, what: str, declared_bytes: int) -> None:
        check_declared(what, declared_bytes, self._stored_bytes, self._most_ratio)

    def read(self, size: int) -> bytes:
        with self._reaching(self.tell() + size):
            return self._stream.read(max(size, 0))

    def seek(self, position: int) -> int:
        with self._reaching(position):
            return self._stream.seek(position)

    def tell(self) -> int:
        return self._stream.tell()

    def seekable(self) -> bool:
        return True

    def skip_rest(self) -> int:
        """How many bytes were left. A checksum is only checked at the end."""
        return sum(map(len, iter(lambda: self.read(2**20), b"")))

    @contextmanager
    def _reaching(self, position: int) -> Iterator[None]:
        self.check("its content", position)
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor raises kinds of its own.
            raise Damaged(str(error)) from error


@contextmanager
def unpacking(path: Path, most_ratio: int) -> Iterator[Unpacked]:
    """Compression is told by content, since browsers unpack files but keep `.gz`."""
    with path.open("rb") as file:
        start = file.peek(8)
        module = next((name for mark, name in _MODULES.items() if start.startswith(mark)), None)
        with importlib.import_module(module).open(file) if module else nullcontext(file) as stream:
            yield Unpacked(stream, os.fstat(file.fileno()).st_size, most_ratio)


def check_zip_members(members: list[zipfile.ZipInfo], what: str, stored_bytes: int, most_ratio: int) -> None:
    """Raises a ValueError. zipfile stops at a member's declared size only if that is plain or deflated."""
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is compressed by another method than zip's usual deflate.")
    check_declared(what, sum(member.file_size for member in members), stored_bytes, most_ratio)
