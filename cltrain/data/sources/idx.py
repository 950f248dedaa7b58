"""The IDX files of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path, axes: int) -> Array:
    """An array of bytes. Compression is told by content, since browsers unpack files but keep `.gz`."""
    try:
        content = path.read_bytes()
        if content.startswith(_GZIP):
            content = gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the archive is damaged ({error}). Download it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    header = 4 + 4 * axes
    if len(content) < header or content[:4] != _UNSIGNED_BYTES + bytes([axes]):
        raise InputError(
            f"{path}: expected an IDX file of {axes}-dimensional bytes, found one that starts with "
            f"{content[:8]!r}. Download it again."
        )
    shape = struct.unpack(f">{axes}I", content[4:header])
    if len(content) - header != math.prod(shape):
        raise InputError(
            f"{path}: expected {math.prod(shape):,} bytes for the shape {shape}, "
            f"found {len(content) - header:,}. Download it again."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
