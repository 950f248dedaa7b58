"""Spellings that mean the same."""

import unicodedata
from collections.abc import Iterable

GAPS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil"}
    | {"missing", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
"""No value, in lower case. Only among numbers and dates: among text, NA may be Namibia."""


def fold_name(name: str) -> str:
    """The form in which columns' names are compared where none matches exactly."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def alike_spellings(values: Iterable[str]) -> str:
    """Names two values that differ only in case, width or a final full stop; empty if there are none."""
    seen: dict[str, str] = {}
    for value in sorted(set(values)):
        if (first := seen.setdefault(fold_name(value).rstrip("."), value)) != value:
            return f"both '{first}' and '{value}'"
    return ""
