"""Checked downloads into the user's cache."""

import logging
from collections.abc import Mapping
from pathlib import Path

from cltrain.caches import cache_root
from cltrain.data.progress import progress
from cltrain.errors import RunError

_log = logging.getLogger(__name__)
RETRIES = 2
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16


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


def _transfer(address: str, path: str, _: object) -> None:
    """The bytes as published: a server may label a .gz file as compressed in transit."""
    import requests
    import urllib3

    _log.info("Fetching %s", address)
    plain = {"Accept-Encoding": "identity"}
    with requests.get(address, headers=plain, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        length = response.headers.get("Content-Length", "")
        with Path(path).open("wb") as file, progress(f"Downloading {address.rpartition('/')[2]}") as report:
            try:
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                    file.write(chunk)
                    report(file.tell(), int(length) if length.isdecimal() else 0)
            except urllib3.exceptions.HTTPError as error:
                raise requests.exceptions.ChunkedEncodingError("the transfer broke off") from error


def _reason(error: Exception) -> str:
    import requests

    if type(error) is ValueError:
        return "its checksum is wrong"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate cannot be verified"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return getattr(error, "strerror", None) or str(error)
