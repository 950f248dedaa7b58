"""Detects loops that the driver cut short.

Mesa's llvmpipe gives a work-item about 65,535 iterations in all, and after that runs each loop once. So
every launch ends in a short loop of its own, which notes here if it did not run to its end.
"""

from typing import Any

import numpy as np
import pyopencl as cl

from cltrain.errors import RunError


def new_guard(context: Any) -> Any:
    """Holds the loop's length, which the compiler must not know, and the flag."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(context, flags, hostbuf=np.array([3, 0], np.uint32))


def check_guard(queue: Any, guard: Any, device_name: str) -> None:
    words = np.empty(2, np.uint32)
    cl.enqueue_copy(queue, words, guard)
    if words[1]:
        raise RunError(
            f"{device_name} ended a long loop early, so its results would be wrong. "
            "Use a smaller batch, or another CPU driver: PoCL, or that of cltrain's `cpu` extra."
        )
