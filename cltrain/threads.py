"""Work that NumPy, Pillow, zlib and the drivers do without Python's lock, spread over the cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16  # Each may hold a whole photo.


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], batch: int = 1, ahead: int = 0
) -> Generator[Result, None, None]:
    """In order. A thread takes `batch` items at a time, and they work on `ahead` while the caller is busy."""
    remaining, pool = iter(items), ThreadPoolExecutor(thread_count(), "cltrain-worker")
    coming, window = deque[Future[list[Result]]](), max(2 * thread_count(), ahead // batch)
    try:
        while True:
            while len(coming) < window and (part := list(islice(remaining, batch))):
                coming.append(pool.submit(lambda part: [*map(function, part)], part))
            if not coming:
                return
            yield from coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(function: Callable[[], Result]) -> Future[Result]:
    pool = ThreadPoolExecutor(1, "cltrain-worker")
    try:
        return pool.submit(function)
    finally:
        pool.shutdown(wait=False)


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The next item is made while the caller is busy with this one."""
    context, end = copy_context(), object()
    with ThreadPoolExecutor(1, "cltrain-worker") as pool:
        item: Any = next(items, end)
        while item is not end:
            coming = pool.submit(context.run, lambda: next(items, end))
            yield item
            item = coming.result()
