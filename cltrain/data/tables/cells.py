"""A table as text, its columns by name, and the spellings that mean the same."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.spec.problems import suggest

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""
CHUNK_CELLS = 1 << 17
"""So many are read at a time."""
MOST_JUDGED = 1 << 18
MOST_RATIO = 200
"""Of a compressed table's content to its file."""
TRUTH_VALUES = {"true": "1", "false": "0"}
GAPS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil"}
    | {"missing", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
"""No value, in lower case. Only among numbers and dates: among text, NA may be Namibia."""


def fold_name(name: str) -> str:
    """The form in which columns' names are compared where none matches exactly."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def in_parts(column: Iterable[str]) -> Iterator[list[str]]:
    """So that no work on a long column holds all its cells."""
    remaining = iter(column)
    return iter(lambda: list(islice(remaining, CHUNK_CELLS)), [])


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For a value that differs from a commoner one only in case, width or a final full stop, that one.

    In short codes, such as mW and MW, the case may matter, so there only a rare spelling gives way.
    """
    usual, found = dict[str, str](), {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        other = usual.setdefault(folded := fold_name(value).rstrip("."), value)
        is_word = (len(folded) > 2 and not any(map(str.isdigit, folded))) or folded == "no"
        if other != value and folded and (is_word or 5 * counts[value] <= counts[other]):
            found[value] = other
    return found


@dataclass(frozen=True)
class Cells:
    """Rows of a table, without the spaces around each cell."""

    path: Path
    names: tuple[str, ...]
    has_header: bool
    delimiter: str
    """Empty for a file whose numbers are typed, such as a workbook."""
    lines: Array
    """The line, or the sheet's row, on which each row starts."""
    packed: tuple[str, ...]
    """Each column as one string, which takes a tenth of the memory of a list."""
    guessed: Mapping[str, str | int] = field(default_factory=dict)
    """The layout's options that reading chose with a warning."""

    @staticmethod
    def of(path: Path, columns: Mapping[str, Sequence[str]]) -> Cells:
        """From columns of one length, which come from no file. Their rows are numbered from 0."""
        packed = tuple(
            "\0".join(cell.replace("\0", " ").strip() for cell in each) for each in columns.values()
        )
        return Cells(path, tuple(columns), True, "", np.arange(len(next(iter(columns.values())))), packed)

    @staticmethod
    def joined(chunks: Sequence[Cells]) -> Cells:
        packed = tuple(map("\0".join, zip(*(chunk.packed for chunk in chunks), strict=True)))
        return replace(chunks[0], lines=np.concatenate([chunk.lines for chunk in chunks]), packed=packed)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array | Sequence[int] | slice) -> Cells:
        """The rows that indices, a mask or a slice choose. They keep their lines."""
        index = np.arange(len(self))[rows]
        packed = tuple("\0".join(np.array(text.split("\0"), object)[index]) for text in self.packed)
        return replace(self, lines=self.lines[index], packed=packed)

    def column(self, name: str) -> Sequence[str]:
        text = self.packed[self.names.index(self.name_of(name))]
        return text.split("\0") if len(self) else []

    def packed_parts(self, name: str) -> Iterator[str]:
        """A column as a few strings, to be searched."""
        yield self.packed[self.names.index(self.name_of(name))]

    def sample(self, name: str) -> list[str]:
        """All of a column, or of a long one `MOST_JUDGED` cells at random, in their order."""
        column: Any = self.column(name)
        if len(self) <= MOST_JUDGED:
            return list(column)
        rows = np.sort(np.random.default_rng(0).choice(len(self), MOST_JUDGED, replace=False))
        return [column[row] for row in rows.tolist()] if isinstance(column, list) else list(column[rows])

    def find(self, name: str) -> str | None:
        """The column's own name. Case and spacing may differ; without a header, its number will do."""
        if name in self.names:
            return name
        wanted = fold_name(f"column{name}" if name.isdecimal() and not self.has_header else name)
        matches = [each for each in self.names if fold_name(each) == wanted]
        return matches[0] if len(matches) == 1 else None

    def name_of(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.path}: {self.lacks(name)}")
        return found

    def lacks(self, name: str) -> str:
        """The message for a column that is not there."""
        if self.has_header:
            advice = suggest(name, self.names[:50], "columns")
            if len(self.names) == 1:
                advice += " If there are more, set the source's 'delimiter'."
            return f"there is no column '{name}'. {advice}"
        starts = [
            f"{each} ('{text[:20].partition(chr(0))[0]}')"
            for each, text in zip(self.names[:12], self.packed, strict=False)
        ]
        return (
            f"there is no column '{name}'. The file has no header, so its columns are {', '.join(starts)}. "
            "If its first row holds names, set the source's 'header' to true."
        )

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"
