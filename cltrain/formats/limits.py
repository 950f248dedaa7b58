"""The sizes that files declare, checked before any memory or disk is set aside for them."""

import gzip
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

FREELY_BYTES = 2**26
"""So little that it is read however small its file is."""


def check_declared(what: str, declared_bytes: int, stored_bytes: int, most_ratio: int) -> None:
    """Raises ValueError for content that claims to be far larger than what holds it."""
    if declared_bytes > max(FREELY_BYTES, most_ratio * stored_bytes):
        raise ValueError(
            f"{what} would take {declared_bytes // 2**20:,} MiB, but only {stored_bytes:,} bytes are stored. "
            f"The limit is {most_ratio:,} times that. If the file is sound, save it without compression."
        )


def check_zip_members(members: list[zipfile.ZipInfo], what: str, stored_bytes: int, most_ratio: int) -> None:
    """Raises a ValueError. zipfile stops at a member's declared size only if that is plain or deflated."""
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is compressed by another method than zip's usual deflate.")
    check_declared(what, sum(member.file_size for member in members), stored_bytes, most_ratio)


class _Unpacking(gzip.GzipFile):
    """Raises a ValueError for damage, and as soon as too much has come out."""

    def __init__(self, path: Path, most_ratio: int):
        super().__init__(path)
        self._limits = path.stat().st_size, most_ratio

    def _checked(self, read: Callable[[int], bytes], size: int) -> bytes:
        try:
            piece = read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"the archive is damaged ({error}). Download it again.") from error
        check_declared("its content", self.tell(), *self._limits)
        return piece

    def read(self, size: Any = -1) -> bytes:
        return self._checked(super().read, size)

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1, size)


def open_unpacked(path: Path, most_ratio: int) -> BinaryIO:
    """A gzipped or plain file, whatever its name: browsers unpack files but keep `.gz`."""
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, _Unpacking(path, most_ratio)) if is_packed else path.open("rb")


def read_unpacked(path: Path, most_ratio: int) -> bytearray:
    content = bytearray()
    with open_unpacked(path, most_ratio) as file:
        while piece := file.read(2**20):
            content += piece
    return content
