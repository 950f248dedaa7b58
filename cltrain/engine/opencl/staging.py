"""Uploads that overlap with programs, on a queue of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from cltrain.engine.backend import Staging, State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.failures import driver_errors


def pinned_bytes(queue: Any, size: int) -> Array:
    """A GPU copies to and from such memory several times faster, and without holding up its kernels."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
    return cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, (size,), np.uint8)[
        0
    ]


class OpenCLStaging(Staging):
    """Has buffers of its own: writing any part of one that another queue reads is undefined."""

    def __init__(self, state: State, device: DeviceContext, arrays: Mapping[str, Any], names: Sequence[str]):
        super().__init__(state)
        self._device, self._destinations = device, arrays
        with driver_errors(self._device.name):
            self._queue = cl.CommandQueue(self._device.context)
            self._buffers = {name: self._device.allocate(state.tensors[name].nbytes) for name in names}
            self._pinned = {name: pinned_bytes(self._queue, x.size) for name, x in self._buffers.items()}
        self._sizes: dict[str, int] = {}
        self._last_copy: Any = None
        self._arriving: list[Any] = []

    def host_array(self, name: str) -> Array:
        with driver_errors(self._device.name):
            while self._arriving:
                self._arriving.pop().wait()
        held = self._state.tensors[name]
        return self._pinned[name][: held.nbytes].view(held.dtype).reshape(held.shape)

    def send(self, arrays: Mapping[str, Array]) -> None:
        self._sizes = {name: array.nbytes for name, array in arrays.items()}
        earlier = [] if self._last_copy is None else [self._last_copy]
        with driver_errors(self._device.name):
            for name, size in self._sizes.items():
                ends = self._buffers[name], self._pinned[name][:size]
                self._arriving.append(
                    cl.enqueue_copy(self._queue, *ends, is_blocking=False, wait_for=earlier)
                )
            self._queue.flush()
            if self._arriving:
                cl.enqueue_barrier(self._device.queue, wait_for=self._arriving[-1:])
        self.commit()

    def _upload(self, arrays: dict[str, Array]) -> None:
        for name, array in arrays.items():
            self._pinned[name][: array.nbytes] = array.reshape(-1).view(np.uint8)
        # Both waits release the GIL, which the event of a copy that does not block would hold.
        with driver_errors(self._device.name):
            if self._last_copy is not None:
                self._last_copy.wait()
            for name, array in arrays.items():
                cl.enqueue_copy(self._queue, self._buffers[name], self._pinned[name][: array.nbytes])
            # A blocking write has only taken the host's bytes, which may still be on their way.
            self._queue.finish()
        self._sizes = {name: array.nbytes for name, array in arrays.items()}

    def commit(self) -> None:
        queue = self._device.queue
        with driver_errors(self._device.name):
            for name, size in self._sizes.items():
                source, destination = self._buffers[name], self._destinations[name]
                self._last_copy = cl.enqueue_copy(queue, destination, source, byte_count=size)
            queue.flush()
