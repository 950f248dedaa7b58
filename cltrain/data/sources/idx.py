"""The IDX files of MNIST and its relatives."""

import math
import struct
from pathlib import Path

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.compressed import Damaged, unpacking
from cltrain.formats.declared import OverLimit

MOST_RATIO = 100
"""Of the content to the file. MNIST's is 5."""
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path, axes: int) -> Array:
    """An array of bytes."""
    try:
        with unpacking(path, MOST_RATIO) as file:
            shape = _shape(path, file.read(4 + 4 * axes), axes)
            file.check(f"its shape, {shape},", size := math.prod(shape))
            content = file.read(size)
            found = len(content) + file.skip_rest()
    except OverLimit as error:
        raise InputError(f"{path}: {error}") from error
    except Damaged as error:
        raise InputError(f"{path}: the archive is damaged ({error}). Download it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if found != size:
        raise InputError(
            f"{path}: expected {size:,} bytes for the shape {shape}, found {found:,}. Download it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _shape(path: Path, header: bytes, axes: int) -> tuple[int, ...]:
    if len(header) < 4 + 4 * axes or header[:4] != _UNSIGNED_BYTES + bytes([axes]):
        raise InputError(
            f"{path}: expected an IDX file of {axes}-dimensional bytes, found one that starts with "
            f"{header[:8]!r}. Download it again."
        )
    return struct.unpack(f">{axes}I", header[4:])
