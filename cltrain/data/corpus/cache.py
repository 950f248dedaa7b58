"""A tokenized corpus on the disk, so that it is tokenized once and need not fit in memory.

The file holds the samples, then their facts as JSON, and last the length and the checksum of all that.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from cltrain.caches import make_room
from cltrain.data.rows import Rows
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.files import cache_root, replacing
from cltrain.interop.huggingface.language import Language

_VERSION = 1  # Raise it when the same files give other samples.
_END = struct.Struct("<QI")


class Facts(BaseModel):
    model_config = ConfigDict(defer_build=True)

    language: Language
    packed: bool
    validation: list[int] = []
    overlong: dict[str, int] = {}


Tokenize = Callable[[], tuple[Iterator[Array], Callable[[], Facts]]]
"""Gives the samples, and what to ask for their facts afterwards."""


def tokenized(key: tuple[object, ...], length: int, tokenize: Tokenize) -> tuple[Array, Facts]:
    """Rows of `length`: each sample's ids, and then its targets. `key` is all that decides them."""
    name = hashlib.sha256(ascii((_VERSION, key, length)).encode()).hexdigest()[:32]
    path = cache_root() / "data" / "texts" / f"{name}.rows"
    if found := _read(path, length):
        return found
    samples, facts = tokenize()
    make_room()
    with suppress(OSError):  # Writing tells of it.
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        checksum = 0
        for sample in samples:
            file.write(content := sample.tobytes())
            checksum = zlib.crc32(content, checksum)
        size = file.tell()
        file.write(content := facts().model_dump_json().encode())
        file.write(_END.pack(size, zlib.crc32(content, checksum)))
    if found := _read(path, length):
        return found
    raise RunError(f"{path}, the cache of the tokenized corpus, does not read back. Check the disk.")


def _read(path: Path, length: int) -> tuple[Array, Facts] | None:
    with suppress(OSError, ValueError, struct.error), path.open("rb") as file:
        end = file.seek(-_END.size, os.SEEK_END)
        (size, expected), checksum, _ = _END.unpack(file.read()), 0, file.seek(0)
        while part := file.read(min(2**22, end - file.tell())):
            checksum = zlib.crc32(part, checksum)
        if checksum == expected:
            file.seek(size)
            facts, shape = Facts.model_validate_json(file.read(end - size)), (size // (4 * length), length)
            with suppress(OSError):
                path.touch()
            rows = Rows(np.memmap(file, np.int32, "r", shape=shape)) if size else np.empty(shape, np.int32)
            return cast(Array, rows), facts
    return None
