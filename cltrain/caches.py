"""Where everything that can be made again is kept."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(os.environ.get("CLTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("cltrain"))
