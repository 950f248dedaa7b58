"""Takes buckets to the other ranks and back, on a thread and a queue of their own, while kernels run."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.failures import driver_errors
from cltrain.engine.opencl.staging import pinned_bytes


class BucketReducer:
    """`send` and `receive` stand in a launch list, and so return OpenCL's status for success."""

    def __init__(self, device: DeviceContext, summing: Summing, largest_bytes: int):
        self._device, self._summing = device, summing
        self._queue = cl.CommandQueue(device.context)
        # A CPU driver's buffers are the host's own memory, and are summed where they lie.
        self._pinned = pinned_bytes(self._queue, largest_bytes) if device.kind == "gpu" else None
        self._thread = ThreadPoolExecutor(1)
        self._pending = deque[Future[None]]()

    def send(self, buffer: Any) -> int:
        with driver_errors(self._device.name):
            full = cl.enqueue_marker(self._device.queue)
            self._device.queue.flush()
        before = self._pending[-1] if self._pending else None
        self._pending.append(self._thread.submit(self._all_reduce, buffer, full, before))
        return 0

    def receive(self) -> int:
        """Waits for the oldest."""
        self._pending.popleft().result()
        return 0

    def _all_reduce(self, buffer: Any, full: Any, before: Future[None] | None) -> None:
        if before:
            before.result()  # After a failure the ranks are out of step, so nothing more is summed.
        with driver_errors(self._device.name):
            full.wait()
            host = self._fetch(buffer)
        self._summing(host)
        with driver_errors(self._device.name):
            if self._pinned is None:
                host.base.release(self._queue)  # type: ignore[union-attr]
            else:
                cl.enqueue_copy(self._queue, buffer, host)
            self._queue.finish()

    def _fetch(self, buffer: Any) -> Array:
        shape = (buffer.size // 4,)
        if self._pinned is None:
            both_ways = cl.map_flags.READ | cl.map_flags.WRITE
            return cl.enqueue_map_buffer(self._queue, buffer, both_ways, 0, shape, np.float32)[0]
        host = self._pinned[: buffer.size].view(np.float32)
        cl.enqueue_copy(self._queue, host, buffer)
        return host
