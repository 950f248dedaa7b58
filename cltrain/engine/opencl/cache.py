"""Files that only save time: any of them may be missing, damaged or unwritable."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cltrain.errors import RunError
from cltrain.files import cache_root, replacing


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class DeviceCache:
    """Byte strings by key, for one device under one version of its driver."""

    def __init__(self, device: Any):
        root = cache_root()
        identity = "\n".join(
            [device.platform.name, device.platform.version, device.name, device.driver_version]
        )
        self.folder = root / "devices" / _digest(identity.encode()).hex()[:16]

    def path(self, key: str) -> Path:
        return self.folder / _digest(key.encode()).hex()[:32]

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            stored = self.path(key).read_bytes()
            # A driver may crash on a damaged binary rather than refuse it.
            if stored[:32] == _digest(stored[32:]):
                with suppress(OSError):
                    os.utime(self.path(key))  # What was used longest ago is evicted first.
                return stored[32:]
        return None

    def put(self, key: str, value: bytes) -> bool:
        """Returns whether it could be written."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.path(key), durable=False) as file:
                file.write(_digest(value) + value)
        except (OSError, RunError):
            return False
        return True
