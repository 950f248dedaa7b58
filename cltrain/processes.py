"""Work that holds Python's lock too much for threads, spread over other processes.

multiprocessing would either fork beside a driver's threads, or run the user's script again in each worker.
"""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from queue import SimpleQueue
from subprocess import PIPE
from typing import Any, Generic

from cltrain.threads import Item, Result, in_background, in_parallel, thread_count

# The workers must find this very package, however it came to be on the path.
_START = (
    f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m._serve()"
)


class Workers(Generic[Item, Result]):
    """Processes that call a function which can be pickled. Any thread may hand them work."""

    def __init__(self, function: Callable[[Item], Result]):
        self._setup = pickle.dumps(sys.path) + pickle.dumps(function)
        self._all, self._idle = list[subprocess.Popen[bytes]](), SimpleQueue[Any]()

    def start(self, count: int) -> None:
        """Until there are so many."""
        with suppress(OSError):
            while len(self._all) < count:
                command = [sys.executable, "-P", "-c", _START]
                worker: Any = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL)
                self._all.append(worker)
                self._idle.put(worker)
                worker.stdin.write(self._setup)
                worker.stdin.flush()

    def run(self, items: list[Item]) -> list[Result] | None:
        """Waits for a free worker. None if there is none, or it fails."""
        if not self._all:
            return None
        worker = self._idle.get()
        try:
            pickle.dump(items, worker.stdin)
            worker.stdin.flush()
            results: list[Result] = pickle.load(worker.stdout)
            return results
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            return None
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.kill()
        in_background(lambda: [*map(_reap, self._all)])  # One that holds a GPU takes long to end.


def in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], batch: int, ahead: int = 0
) -> Iterator[Result]:
    """As `in_parallel`, for a function that can be pickled. What a worker fails to do is done here."""
    remaining = iter(items)
    parts = iter(lambda: list(islice(remaining, batch)), [])
    with closing(Workers(function)) as workers:
        workers.start(thread_count())
        with closing(
            in_parallel(lambda part: workers.run(part) or [*map(function, part)], parts, 1, ahead // batch)
        ) as done:
            yield from chain.from_iterable(done)


def _reap(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:  # Closes its pipes, and waits.
        pass


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    with open(sys.stdout.fileno(), "wb", closefd=False) as replies, suppress(EOFError):
        sys.stdout = sys.stderr
        function = pickle.load(sys.stdin.buffer)
        while True:
            pickle.dump([*map(function, pickle.load(sys.stdin.buffer))], replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
