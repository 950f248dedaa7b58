"""The sizes that files declare, checked before any memory or disk is set aside for them."""

import gzip
import zipfile
import zlib
from pathlib import Path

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


def read_unpacked(path: Path, most_ratio: int) -> bytearray:
    """The content of a gzipped or plain file, whatever its name: browsers unpack files but keep `.gz`."""
    content, stored_bytes = bytearray(), path.stat().st_size
    with path.open("rb") as file:
        stream = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
        try:
            while piece := stream.read(2**20):
                content += piece
                check_declared("its content", len(content), stored_bytes, most_ratio)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"the archive is damaged ({error}). Download it again.") from error
    return content
