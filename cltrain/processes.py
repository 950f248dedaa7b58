"""Work that holds Python's lock too much for threads, spread over other processes.

multiprocessing would either fork beside a driver's threads, or run the user's script again in each worker.
"""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from itertools import chain, islice
from queue import SimpleQueue
from subprocess import PIPE
from typing import Any

from cltrain.threads import Item, Result, in_background, in_parallel, thread_count

# The workers must find this very package, however it came to be on the path.
_START = (
    f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m._serve()"
)


class Workers:
    """Processes that call functions which can be pickled. Any thread may hand them work."""

    def __init__(self) -> None:
        self._all, self._idle = list[subprocess.Popen[bytes]](), SimpleQueue[Any]()

    @property
    def have_started(self) -> bool:
        return bool(self._all)

    def start(self, count: int, prepare: Callable[[], object] = int) -> None:
        """Until there are so many. Each calls `prepare` at once."""
        with suppress(OSError):
            while len(self._all) < count:
                command = [sys.executable, "-P", "-c", _START]
                worker: Any = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL)
                self._all.append(worker)
                self._idle.put(worker)
                worker.stdin.write(pickle.dumps(sys.path) + pickle.dumps(prepare))
                worker.stdin.flush()

    def run(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result] | None:
        """Waits for a free worker. None if there is none, or it fails."""
        if not self._all:
            return None
        worker = self._idle.get()
        try:
            pickle.dump((function, items), worker.stdin)
            worker.stdin.flush()
            results: list[Result] = pickle.load(worker.stdout)
            return results
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            return None
        finally:
            self._idle.put(worker)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], batch: int, ahead: int = 0
    ) -> Iterator[Result]:
        """As `in_parallel`. What a worker fails to do is done here."""

        def run(part: list[Item]) -> list[Result]:
            return self.run(function, part) or [*map(function, part)]

        self.start(thread_count())
        remaining = iter(items)
        parts = iter(lambda: list(islice(remaining, batch)), [])
        with closing(in_parallel(run, parts, 1, ahead // batch)) as done:
            yield from chain.from_iterable(done)

    def close(self) -> None:
        for worker in self._all:
            worker.kill()
        if self._all:  # One that holds a GPU takes long to end.
            in_background(lambda: [*map(_reap, self._all)])


_shared: ContextVar[Workers | None] = ContextVar("workers", default=None)


@contextmanager
def sharing_workers() -> Iterator[None]:
    """All work inside uses the same processes, so that they start only once."""
    with closing(Workers()) as shared:
        token = _shared.set(shared)
        try:
            yield
        finally:
            _shared.reset(token)


def some_workers() -> AbstractContextManager[Workers]:
    return nullcontext(shared) if (shared := _shared.get()) else closing(Workers())


def can_send(function: Callable[..., object]) -> bool:
    try:
        return bool(pickle.dumps(function))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _reap(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:  # Closes its pipes, and waits.
        pass


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    with open(sys.stdout.fileno(), "wb", closefd=False) as replies, suppress(EOFError):
        sys.stdout = sys.stderr
        pickle.load(sys.stdin.buffer)()
        while True:
            function, items = pickle.load(sys.stdin.buffer)
            pickle.dump([*map(function, items)], replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
