"""Mistakes in a config: where each is, and what to try."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from cltrain.errors import InputError

MOST_SHOWN = 100
"""Of a config's mistakes. Looking for more may stop there, since advice takes time to find."""


@dataclass(frozen=True)
class Place:
    """A line of a file, or an override on the command line."""

    source: str
    line: int = 0
    folder: Path = Path()
    """What paths written here are relative to."""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass(frozen=True)
class Problem:
    message: str
    place: Place | None = None
    path: str = ""
    """The way to the mistake, such as `.model[0] conv2d`."""

    def under(self, path: str, place: Place | None) -> Problem:
        """The problem as seen from further out. `place` counts if it has no nearer one."""
        return replace(self, path=path + self.path, place=self.place or place)

    def __str__(self) -> str:
        return ": ".join(filter(None, [str(self.place or ""), self.path.lstrip(". "), self.message]))


class ConfigError(InputError, ValueError):
    """All the mistakes found, one a line. As a ValueError it can pass through pydantic."""

    def __init__(self, *problems: Problem):
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(*self.problems)

    def __str__(self) -> str:
        places = [problem.place or Place("") for problem in self.problems]
        sources = [place.source for place in places]
        order = sorted(range(len(places)), key=lambda i: (sources.index(sources[i]), places[i].line))
        lines = [str(self.problems[i]) for i in order[:MOST_SHOWN]]
        return "\n".join(lines + ["There are more mistakes than these."] * (len(order) > MOST_SHOWN))


def fold(name: str) -> str:
    """The form in which component names are compared."""
    return name.replace("_", "").lower()


def closest(word: str, choices: Iterable[str]) -> str | None:
    return _closest(word, tuple(choices))


@lru_cache(maxsize=MOST_SHOWN)  # A mistake in a block comes up at each use.
def _closest(word: str, choices: tuple[str, ...]) -> str | None:
    by_fold = {fold(choice): choice for choice in choices}
    matches = difflib.get_close_matches(fold(word), by_fold, n=1, cutoff=0.7)
    return by_fold[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], plural: str = "choices") -> str:
    """A sentence that names the nearest choice, or else all of them."""
    choices = list(choices)
    if match := closest(word, choices):
        return f"Did you mean '{match}'?"
    return f"The {plural} are: {', '.join(choices)}." if choices else f"There are no {plural} here."


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return ", ".join([*names[:most], *rest])


def describe(value: Any) -> str:
    """A value in a config's own terms, for 'found ...'."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "a map"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    return str(value)
