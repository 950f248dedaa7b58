"""One writer for a run folder.

Each writer makes a claim, a hidden file of its own, and only then looks for others, so of two that start
together at least one sees the other. A claim counts only while its process lives. The system's file lock
shows that at once. Where there are no locks, or the claim is another computer's, a counter that the writer
keeps raising shows it; a writer that slept through that test finds its claim gone before it next writes.
"""

import itertools
import os
import platform
import random
import secrets
import sys
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cltrain.errors import InputError, RunError

BEAT_SECONDS, SILENCE_SECONDS = 1.0, 6.0
_PREFIX = ".writer-"
_ATTEMPTS = 4


def _lock(file: BinaryIO) -> None:
    """Lasts until the file is closed or the process ends."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(2**20)  # Past the counter: Windows lets nobody read what is locked.
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_locked(claim: Path) -> bool:
    with suppress(OSError), claim.open("r+b", buffering=0) as file:
        try:
            _lock(file)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _has_ended(process: int) -> bool:
    """False where it cannot be known: on Windows, os.kill ends the process whatever the signal."""
    if sys.platform != "win32":
        try:
            os.kill(process, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _beats(claim: Path) -> bool:
    with suppress(FileNotFoundError):
        first, deadline = claim.read_bytes(), time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 10)
            if claim.read_bytes() != first:
                return True
    return False


def _computer() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


class RunLock:
    """Held from its making until `close`."""

    def __init__(self, folder: Path):
        self.folder = folder
        for _ in range(_ATTEMPTS):
            try:
                rival = self._claim()
            except OSError as error:
                raise RunError(f"cannot write in {folder}: {error.strerror}.") from error
            if rival is None:
                return
            time.sleep(random.uniform(0, 0.05))  # The other may have stepped back too.
        raise InputError(f"{folder} is in use by {rival}. Wait for that run to end, or stop it.")

    def check(self) -> None:
        """Comes before each write."""
        if not self._path.exists():
            raise RunError(f"cannot write in {self.folder}: it was removed, or another process took it over.")

    def close(self) -> None:
        self._closed.set()
        self._heart.join()
        self._file.close()
        with suppress(OSError):
            self._path.unlink()

    def _claim(self) -> str | None:
        """Returns who is in the way, if anyone is."""
        self._path = self.folder / f"{_PREFIX}{_computer()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._file = self._path.open("xb", buffering=0)
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="cltrain-lock", daemon=True)
        locks_work = False
        with suppress(OSError):
            _lock(self._file)
            locks_work = _is_locked(self._path)  # Some file systems grant every lock.
        self._heart.start()
        rival: str | None = "another process"
        try:
            found = self._living_rival(locks_work)
            rival = found or (None if self._path.exists() else rival)
        finally:
            if rival:
                self.close()
        return rival

    def _living_rival(self, locks_work: bool) -> str | None:
        for claim in self.folder.glob(f"{_PREFIX}*-*-*"):
            _, computer, process, *_ = claim.name.split("-")
            if claim == self._path or not process.isdecimal():
                continue
            here = computer == _computer()
            surely_ended = here and (locks_work or _has_ended(int(process)))
            if (locks_work and _is_locked(claim)) or (not surely_ended and _beats(claim)):
                return f"process {process}" + ("" if here else " on another computer")
            claim.unlink(missing_ok=True)
        return None

    def _beat(self) -> None:
        for count in itertools.count():
            with suppress(OSError):
                self._file.seek(0)
                self._file.write(b"%20d" % count)
                self._path.open("rb").close()  # Makes a network file system send what was written.
            if self._closed.wait(BEAT_SECONDS):
                return
