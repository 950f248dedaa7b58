"""The size of what cltrain keeps only to save time, and the removal of what was used longest ago."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cltrain.errors import InputError
from cltrain.files import cache_root

_LIMIT_VARIABLE, _DEFAULT_GB = "CLTRAIN_CACHE_GB", 20
_ABANDONED_SECONDS = 24 * 3600
# Only our own names, since CLTRAIN_CACHE_DIR may be a folder that holds more. Downloads need a network.
_PATTERNS = {
    "images": ("data/images/" + "[0-9a-f]" * 32 + ".rows", "data/images/.*.partial"),
    "texts": ("data/texts/" + "[0-9a-f]" * 32 + ".rows", "data/texts/.*.partial"),
    "kernels": ("devices/*/" + "[0-9a-f]" * 32, "devices/*/.*.partial"),
}
_SMALL_BYTES = 2**16
_TALLY_SECONDS = 600


class Entry(NamedTuple):
    used: float
    size: int
    kind: str
    path: Path


def limit_bytes() -> int:
    given = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GB
    with suppress(ValueError, OverflowError):
        if (limit := int(float(given) * 10**9)) >= 0:
            return limit
    raise InputError(f"{_LIMIT_VARIABLE}: expected a number of gigabytes, found '{given}'.")


def entries() -> Iterator[Entry]:
    for kind, patterns in _PATTERNS.items():
        for path in (path for pattern in patterns for path in cache_root().glob(pattern)):
            with suppress(OSError):
                facts = path.stat()
                if path.suffix != ".partial" or facts.st_mtime < time.time() - _ABANDONED_SECONDS:
                    yield Entry(facts.st_mtime, facts.st_size, kind, path)


def make_room(needed: int = 0, sparing: Path | None = None) -> None:
    """Small entries go last: they free next to nothing, and tuned schedules are among them."""
    tally, limit = cache_root() / "cltrain-tally.txt", limit_bytes()
    with suppress(OSError, ValueError):  # Listing thousands of kernels takes as long as a small run.
        listed, held = map(int, tally.read_text("ascii").split())
        if 0 <= time.time() - listed < _TALLY_SECONDS and held + needed < limit / 2:
            tally.write_text(f"{listed} {held + needed}", "ascii")
            return
    found = sorted(
        (each for each in entries() if each.path != sparing), key=lambda x: (x.size < _SMALL_BYTES, x.used)
    )
    excess = needed + sum(each.size for each in found) - limit
    for entry in found:
        if excess > 0 or entry.path.suffix == ".partial":
            excess -= _remove(entry)
    if found:
        with suppress(OSError):
            tally.write_text(f"{int(time.time())} {limit + excess}", "ascii")


def clear() -> int:
    """Gives the bytes that it freed."""
    return sum(map(_remove, list(entries())))


def _remove(entry: Entry) -> int:
    """A process that has the file open keeps it until it ends, or on Windows prevents this."""
    try:
        entry.path.unlink()
    except OSError:
        return 0
    return entry.size
