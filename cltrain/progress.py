"""How far long work has come, and where a command's time went. By default nobody is told."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Report = Callable[[int, int], None]
"""Takes what is done and the total, which is 0 where it is unknown."""
Display = Callable[[str], AbstractContextManager[Report]]


@contextmanager
def unseen(label: str) -> Iterator[Report]:
    yield lambda done, total: None


display: ContextVar[Display] = ContextVar("display", default=unseen)


def progress(label: str) -> AbstractContextManager[Report]:
    return display.get()(label)


class Stopwatch:
    """The seconds of each stage. A stage inside another counts only for itself."""

    def __init__(self) -> None:
        self._seconds, self._stage, self._since = dict[str, float](), "start", time.perf_counter()

    def switch(self, stage: str) -> str:
        """Gives the stage that it leaves."""
        left, now = self._stage, time.perf_counter()
        self._seconds[left] = self._seconds.get(left, 0.0) + now - self._since
        self._stage, self._since = stage, now
        return left

    def read(self) -> dict[str, float]:
        self.switch(self._stage)
        return {name: round(seconds, 3) for name, seconds in self._seconds.items()}


stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    watch = stopwatch.get()
    outer = watch.switch(name) if watch else ""
    try:
        yield
    finally:
        if watch:
            watch.switch(outer)


def timed() -> Stopwatch:
    """Starts a command's stopwatch."""
    stopwatch.set(watch := Stopwatch())
    return watch
