"""Decoding on all cores. Threads suffice, since Pillow's decoders release the interpreter's lock."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cltrain.data.images.decode import BrokenImage

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16  # Each holds a whole photo.
_ITEMS_A_THREAD = 16
_WORTH_A_THREAD_SECONDS = 4e-4


def decode_all(decode: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result | BrokenImage]:
    """In order, and only a few items ahead of the caller."""

    def attempt(item: Item) -> tuple[Result | BrokenImage, float]:
        began = time.thread_time()
        try:
            return decode(item), time.thread_time() - began
        except BrokenImage as failure:
            return BrokenImage(str(failure)), 0.0  # Without the traceback, which holds the pixels.

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads, threaded = min(cores, _MOST_THREADS), True
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), threads * _ITEMS_A_THREAD):
            part = items[start : start + threads * _ITEMS_A_THREAD]
            with warnings.catch_warnings():
                # About metadata and large sizes, and without the file's name.
                warnings.filterwarnings("ignore", module="PIL")
                done = list(pool.map(attempt, part) if threaded else map(attempt, part))
            # A thumbnail's time is nearly all Python's, so threads would only contend for the lock.
            threaded = sum(seconds for _, seconds in done) > _WORTH_A_THREAD_SECONDS * len(part)
            yield from (result for result, _ in done)
