"""Where a page may be written."""

from contextlib import suppress
from pathlib import Path

from cltrain.errors import InputError
from cltrain.files import replacing
from cltrain.report.markup import GENERATOR, Html


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: expected the name of an .html file, such as report.html.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Make it, or choose another.")


def replaceable(path: Path) -> Path:
    """The path, unless it holds a file that is not a page of ours."""
    if path.exists() and not _is_own_page(path):
        raise InputError(f"{path} is not a page of cltrain's, and would be lost. Name another file with -o.")
    return path


def _is_own_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return GENERATOR.encode() in file.read(200)
    return False


def write_page(path: Path, whole: Html) -> None:
    with replacing(path) as file:
        file.write(whole.encode(errors="backslashreplace"))  # A file's name may not be Unicode.
