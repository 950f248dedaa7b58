"""Checked downloads into the user's cache."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cltrain.errors import RunError
from cltrain.files import cache_root
from cltrain.progress import Report, progress

_log = logging.getLogger(__name__)
RETRIES = 2


def cache_folder(name: str) -> Path:
    return cache_root() / "data" / name


def download(address: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetches the files that `folder` lacks or holds damaged. Only checked files appear there.

    A checksum is SHA-256, unless it starts with `md5:`.
    """
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    files = pooch.create(folder, address, registry=dict(checksums), retry_if_failed=RETRIES)
    for name in checksums:
        try:
            files.fetch(name, downloader=_transfer)
        except (OSError, ValueError) as error:
            raise RunError(
                f"cannot download {address}{name}: {_reason(error)}.\n"
                f"  Put {', '.join(checksums)} in {folder}, or name their folder with data.source.path."
            ) from error


class _Bar:
    """What pooch expects of a progress bar."""

    def __init__(self, report: Report):
        self._report, self.done, self.total = report, 0, 0

    def update(self, count: int) -> None:
        self.done += count
        self._report(min(self.done, self.total or self.done), self.total)

    def reset(self) -> None:
        self.done = 0

    close = reset


def _as_published(response: Any, **_: Any) -> None:
    """A server may label a .gz file as compressed in transit, and it would then be unpacked."""
    response.raw.headers.discard("Content-Encoding")


def _transfer(address: str, path: str, files: object) -> None:
    from pooch import HTTPDownloader

    _log.info("Fetching %s", address)
    plain = {"headers": {"Accept-Encoding": "identity"}, "hooks": {"response": _as_published}}
    with progress(f"Downloading {address.rpartition('/')[2]}") as report:
        HTTPDownloader(_Bar(report), chunk_size=2**16, timeout=30, **plain)(address, path, files)


def _reason(error: Exception) -> str:
    import requests

    if type(error) is ValueError:
        return "its checksum is wrong"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate cannot be verified"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return getattr(error, "strerror", None) or str(error)
