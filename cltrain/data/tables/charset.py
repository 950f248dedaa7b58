"""The encoding of a text file."""

import codecs
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from cltrain.errors import InputError

_log = logging.getLogger(__name__)
_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def is_unicode(path: Path) -> bool:
    return _first_fault(path, _unicode_form(path)) is None


def find_encoding(path: Path, given: str | None) -> str:
    """An encoding in which the whole file can be read."""
    encoding = _unicode_form(path) if given in (None, "utf-8") else given
    assert encoding is not None
    if (line := _first_fault(path, encoding)) is None:
        return encoding
    if given is None and encoding == "utf-8" and not _has_utf8(path) and not _first_fault(path, "cp1252"):
        with path.open(encoding="cp1252") as file:
            word = next(found for text in file if (found := re.search(r"\w*[^\x00-\x7f]\w*", text)))
        _log.warning(
            "%s:%d: the file is not UTF-8, and is read as Western European text, as in '%s'. "
            "If that looks wrong, set the source's 'encoding'.",
            *(path, line, word[0][:40]),
        )
        return "cp1252"
    raise InputError(
        f"{path}:{line}: expected text in {encoding}, found other bytes. "
        "Save the file as CSV UTF-8, or set the source's 'encoding'."
    )


def text_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Numbered from 1. Every kind of line end becomes a newline."""
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            if "\0" in line:
                raise InputError(f"{path}:{number}: expected text, found binary data. Save it as CSV UTF-8.")
            # Files that were joined have a byte order mark each, and old tools end theirs with Ctrl-Z.
            yield number, line.strip("\ufeff\x1a")


def _unicode_form(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _first_fault(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with path.open("rb") as file:
        try:
            while block := file.read(_BLOCK):
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as fault:
            return line + fault.object[: fault.start].count(b"\n")
        except UnicodeError:
            return line
    return None


def _has_utf8(path: Path) -> bool:
    """Whether some line is UTF-8 beyond ASCII, so that no one encoding suits the file."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return any(not line.isascii() and "\ufffd" not in line for line in file)
