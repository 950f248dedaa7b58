"""Spellings that mean the same."""

import unicodedata

GAPS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil"}
    | {"missing", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
"""No value, in lower case. Only among numbers and dates: among text, NA may be Namibia."""


def fold_name(name: str) -> str:
    """The form in which columns' names are compared where none matches exactly."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
