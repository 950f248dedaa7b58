"""Checked downloads into the user's cache."""

import logging
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from cltrain.errors import RunError

_log = logging.getLogger(__name__)
RETRIES = 2
_TIMEOUT_SECONDS = 30


def cache_folder(name: str) -> Path:
    return platformdirs.user_cache_path("cltrain") / "data" / name


def download(address: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetches the files that `folder` lacks or holds damaged. Only checked files appear there."""
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    files = pooch.create(folder, address, registry=dict(checksums), retry_if_failed=RETRIES)
    for name in checksums:
        _log.info("Fetching %s%s", address, name)
        try:
            files.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
        except (OSError, ValueError) as error:
            reason = "its checksum is wrong" if type(error) is ValueError else str(error)
            raise RunError(
                f"cannot download {address}{name}: {reason}\n"
                f"  Put {', '.join(checksums)} in {folder}, or name their folder with data.source.path."
            ) from error
