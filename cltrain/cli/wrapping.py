"""Lines that fit a narrow terminal, broken where a reader would break them."""

import re
from collections.abc import Iterator

from rich.cells import cell_len

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIELD = re.compile(r" *(?:[^ ]| (?! ))+")
# A command that ends a line stays whole, so that it can be copied.
_WORD = re.compile(r" *(?:(?<=: )cltrain [a-z].*|[^ ]+)")


def printable(text: str) -> str:
    """A name from users' data cannot move the cursor or change the colours."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def wrapped(text: str, width: int) -> str:
    """Breaks between fields, which two spaces part, or else between words. A long path stays whole."""
    return "\n".join(part for line in text.split("\n") for part in _parts(line, width))


def _parts(line: str, width: int) -> Iterator[str]:
    if cell_len(line) <= width:
        yield line
        return
    indent, part = " " * (len(line) - len(line.lstrip(" ")) + 2), ""
    for field in _FIELD.findall(line):
        for piece in [field] if cell_len(indent + field.lstrip()) <= width else _WORD.findall(field):
            if part and cell_len(part + piece) > width:
                yield part
                part, piece = indent, piece.lstrip()
            part += piece
    yield part
