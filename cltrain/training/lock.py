"""One writer for a run folder."""

import errno
import os
import platform
from contextlib import suppress
from pathlib import Path

import filelock

from cltrain.errors import InputError, RunError

LEASE_SECONDS = 6.0


def _acquire(folder: Path) -> filelock.BaseFileLock:
    """The system's lock ends with its process. Where there is none, a lease ends when nobody renews it."""
    lock: filelock.BaseFileLock
    try:
        lock = filelock.FileLock(folder / ".writer.lock", thread_local=False, fallback_to_soft=False)
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        lock = filelock.SoftFileLease(
            folder / ".writer.lease", lease_duration=LEASE_SECONDS, thread_local=False
        )
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock


class RunLock:
    """Held from its making until `close`."""

    def __init__(self, folder: Path):
        self.folder, self._owner = folder, folder / ".writer"
        try:
            self._lock = _acquire(folder)
        except filelock.Timeout:
            owner = ""
            with suppress(OSError):
                owner = self._owner.read_text("ascii", "replace")
            raise InputError(
                f"{folder} is in use by {owner or 'another process'}. Wait for that run to end, or stop it."
            ) from None
        except OSError as error:
            raise RunError(f"cannot write in {folder}: {error.strerror}.") from error
        with suppress(OSError):  # Only for the message above.
            self._owner.write_text(f"process {os.getpid()} on {platform.node()}", "ascii", "replace")

    def close(self) -> None:
        # Removed while it is still held, so that it cannot be the next writer's.
        for path in (self._owner, self.folder / ".writer.lock"):
            with suppress(OSError):
                path.unlink()
        self._lock.release()
