"""Work that holds Python's lock too much for threads, spread over other processes.

multiprocessing would either fork beside a driver's threads, or run the user's script again in each worker.
"""

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from typing import Any

from cltrain.threads import Item, Result, in_parallel

# The workers must find this very package, however it came to be on the path.
_START = (
    f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m._serve()"
)


def in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], batch: int, ahead: int = 0
) -> Iterator[Result]:
    """As `in_parallel`, for a function that can be pickled. What a worker fails to do is done here."""
    setup, own, remaining = pickle.dumps(sys.path) + pickle.dumps(function), threading.local(), iter(items)

    def run(part: list[Item]) -> list[Result]:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if not hasattr(own, "worker"):
                pipes: dict[str, Any] = {
                    "stdin": subprocess.PIPE,
                    "stdout": subprocess.PIPE,
                    "stderr": subprocess.DEVNULL,
                }
                own.worker = subprocess.Popen([sys.executable, "-P", "-c", _START], **pipes)
                workers.callback(_end, own.worker)
                own.worker.stdin.write(setup)
            pickle.dump(part, own.worker.stdin)
            own.worker.stdin.flush()
            results: list[Result] = pickle.load(own.worker.stdout)
            return results
        return [*map(function, part)]

    parts = iter(lambda: list(islice(remaining, batch)), [])
    with ExitStack() as workers, closing(in_parallel(run, parts, 1, ahead // batch)) as done:
        yield from chain.from_iterable(done)


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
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
