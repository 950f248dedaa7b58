"""The processes that train one model together, as each of them sees the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import Summing

Value = TypeVar("Value")


class Ranks:
    """This class talks to nobody: it serves a process that is alone, and dry runs of one that is not.

    All ranks must make the same calls in the same order. Any call raises if another rank has failed.
    """

    def __init__(self, rank: int = 0, count: int = 1):
        self.rank, self.count = rank, count
        self.leads = rank == 0
        """Only the lead prints and writes."""
        self.signal: int | None = None
        """Why the ranks should stop. All learn of it in the same call."""

    @property
    def summing(self) -> Summing | None:
        """For `jit`."""
        return self.add_up if self.count > 1 else None

    def dry_run(self) -> "Ranks":
        return Ranks(self.rank, self.count)

    def choose_device(self, choice: str | int) -> str | int:
        """This rank's, where the config has `choice`."""
        return choice

    def ask_to_stop(self, signal: int) -> None:
        """Needs no other rank, and may be called from a signal's handler."""

    def meet(self) -> None:
        """Returns when all have come."""

    def add_up(self, array: Array) -> None:
        """In place."""

    def copy_from_lead(self, array: Array) -> None:
        """In place."""

    def from_lead(self, value: Value) -> Value:
        return value

    def from_all(self, value: Value) -> list[Value]:
        return [value]

    def to_lead(self, value: Value) -> list[Value]:
        """Empty on the other ranks."""
        return [value]

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """For work that fills a cache: one rank of each machine goes first. It must not call on the ranks."""
        yield


ALONE = Ranks()
