"""Runs what may crash or hang a driver in another process, with a time limit."""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from cltrain.engine.opencl.drivers import index_of
from cltrain.processes import Workers
from cltrain.threads import Result


def in_another_process(function: Callable[[int], Result], cl_device: Any, seconds: float) -> Result | None:
    """`function` gets the device's index. None if the process fails, or does not answer in time."""
    with closing(Workers()) as workers:
        workers.start(1)
        deadline = threading.Timer(seconds, workers.close)
        deadline.daemon = True
        deadline.start()
        try:
            results = workers.run(function, [index_of(cl_device)])
        finally:
            deadline.cancel()
    return results[0] if results else None
