"""How far long work on the host has come. The command line shows it; by default nothing does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Report = Callable[[int, int], None]
"""Takes what is done and the total, which is 0 where it is unknown."""
Display = Callable[[str], AbstractContextManager[Report]]


@contextmanager
def _unseen(label: str) -> Iterator[Report]:
    yield lambda done, total: None


display: ContextVar[Display] = ContextVar("display", default=_unseen)


def progress(label: str) -> AbstractContextManager[Report]:
    return display.get()(label)
