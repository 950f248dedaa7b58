"""The ids among a sample's values, whose number the data knows and no config states."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputIds:
    vocabulary: int | None = None
    """For text, where every value is a token's id and 0 is padding: how many ids there are."""
    categories: tuple[int, ...] = ()
    """For a table, whose last values are the ids of its large categories: how many each has."""


NO_IDS = InputIds()
