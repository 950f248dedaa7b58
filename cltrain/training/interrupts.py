"""Ctrl-C, SIGTERM and a closed terminal as a request to stop after the current step."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from cltrain.data.feeding.ranks import ALONE, Ranks


def stop_signals() -> list[int]:
    """SIGBREAK is Ctrl-Break on Windows, where another process cannot send a SIGTERM that is caught."""
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def exit_status(number: int) -> int:
    return 130 if number == signal.SIGINT else 143


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    with ExitStack() as previous:
        for number in numbers:
            previous.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def _hang_ups() -> list[int]:
    """None on Windows, nor under nohup."""
    number = getattr(signal, "SIGHUP", None)
    return [number] if number and signal.getsignal(number) != signal.SIG_IGN else []


class Stopped(Exception):
    """Leaves work that a resumed run does again."""


class StopRequest(ExitStack):
    """While entered, notes the first signal. A second one calls `insisted`, and if that returns, acts as it
    would have without us."""

    def __init__(self, insisted: Callable[[int], None] = lambda number: None, ranks: Ranks = ALONE) -> None:
        super().__init__()
        self._heard: int | None = None
        self._insisted, self._ranks = insisted, ranks

    @property
    def signal(self) -> int | None:
        """With several ranks, only once all know of it."""
        return self._ranks.signal if self._ranks.count > 1 else self._heard

    def ask(self, number: int) -> None:
        """As a first signal does."""
        self._heard = self._heard or number
        self._ranks.ask_to_stop(number)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.enter_context(handling(stop_signals(), self._note))
            # The terminal sends one hang-up, and the shell another.
            self.enter_context(handling(_hang_ups(), lambda number, _: self.ask(number)))
        return self

    def check(self) -> None:
        if self.signal:
            raise Stopped

    def _note(self, number: int, _: object) -> None:
        if self._heard is None:
            return self.ask(number)
        self.close()
        self._insisted(number)
        signal.raise_signal(number)
