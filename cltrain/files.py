"""Where the cache lies, and files that appear whole or not at all."""

import os
import secrets
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from cltrain.errors import RunError

_BUFFER_BYTES = 2**18
_PAUSES = (0.05, 0.1, 0.25, 0.5, 1.0)


def cache_root() -> Path:
    """The folder for everything that can be made again."""
    return Path(os.environ.get("CLTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("cltrain"))


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner briefly does."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause)
    partial.replace(path)


def is_refusal(error: Exception) -> bool:
    """Whether a write failed as it does on Windows while another program has the file open."""
    return isinstance(error, PermissionError) or isinstance(error.__cause__, PermissionError)


def remove_partial_files(folder: Path) -> None:
    """Those that killed processes left. No other process may be writing here."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and, if `durable`, on the disk."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("x+b", _BUFFER_BYTES) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """To be written inside. It stays open for reading, and is gone when nothing refers to it any more.

    It lies beside the caches, since the system's temporary folder may be memory.
    """
    folder = cache_root()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            descriptor = os.dup(file.fileno())
        kept = os.fdopen(descriptor, "r+b", _BUFFER_BYTES, closefd=False)
        weakref.finalize(kept, os.close, descriptor)
        yield kept
        kept.flush()
    except OSError as error:
        raise RunError(
            f"cannot keep the data in {folder}: {error.strerror}. Make room, or set CLTRAIN_CACHE_DIR."
        ) from error
