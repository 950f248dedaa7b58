"""A plan bound to buffers: running it is nothing but enqueuing."""

from __future__ import annotations

import ctypes
import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from cltrain.engine.backend import KernelTime, Program, State
from cltrain.engine.compiler.plan import Plan
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Buffer
from cltrain.engine.kernels.launch_source import Source
from cltrain.engine.opencl.buckets import BucketReducer
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.failures import driver_errors, driver_failure
from cltrain.errors import RunError

# The host runs at most about twice this far ahead of the device, so Ctrl-C and progress stay prompt.
QUEUE_SECONDS = 0.05


@functools.cache
def _raw_enqueue() -> Any:
    """clEnqueueNDRangeKernel of the loader that pyopencl uses, or None where it cannot be reached.

    pyopencl's own call always makes an event, which is a fifth of a launch's cost on NVIDIA.
    """
    try:
        return ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None


def _enqueue_pieces(queue: Any, kernel: Any, source: Source) -> list[Any]:
    events, size = list[Any](), source.group_size
    for piece in source.pieces:
        if events:
            queue.flush()  # The watchdog times what the driver submits together.
        events.append(
            cl.enqueue_nd_range_kernel(queue, kernel, (len(piece) * size,), (size,), (piece.start * size,))
        )
    return events


def _bind(queue: Any, kernel: Any, source: Source) -> Callable[[], int]:
    """A call that enqueues the kernel and returns OpenCL's status."""

    def through_pyopencl() -> int:
        try:
            _enqueue_pieces(queue, kernel, source)
        except cl.Error as error:
            return error.code
        return 0

    if (enqueue := _raw_enqueue()) is None or len(source.pieces) > 1:
        return through_pyopencl
    sizes = (source.groups * source.group_size,), (source.group_size,)
    handles = (ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr))
    return functools.partial(
        enqueue, *handles, 1, None, *((ctypes.c_size_t * 1)(*n) for n in sizes), 0, None, None
    )


class GroupTooLarge(RunError):
    """A kernel needs so many registers that the device runs it only in smaller groups."""

    def __init__(self, allowed: int):
        super().__init__(f"the driver runs a kernel only in groups of up to {allowed}")
        self.allowed = allowed


def largest_group(kernel: Any, cl_device: Any) -> int:
    if "NVIDIA" in cl_device.platform.name:  # It answers 256 for kernels that run in larger groups.
        return cl_device.max_work_group_size
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, cl_device)


class LaunchList(Program):
    def __init__(
        self,
        plan: Plan,
        state: State,
        device: DeviceContext,
        arrays: Mapping[str, Any],
        summing: Summing | None = None,
    ):
        """`arrays` has the buffers of the state."""
        self.plan = plan
        self._state, self._device, self._arrays = state, device, arrays
        # Kernels do not keep their arguments alive.
        self._buffers: dict[Buffer | int, Any] = dict(enumerate(map(device.allocate, plan.memory.arenas)))
        self.scratch_bytes = plan.scratch_bytes
        self._kernels = self._bound_kernels(plan.sources)
        self._calls = [
            _bind(device.queue, kernel, source)
            for kernel, source in zip(self._kernels, plan.sources, strict=True)
        ]
        self.launches = len(self._calls)
        if summing and plan.all_reduces:
            self._calls = self._with_all_reduces(summing)
        self._marker: Any = None
        self._marked_at = time.perf_counter()
        self._calls_per_marker = self._calls_left = 1

    def _with_all_reduces(self, summing: Summing) -> list[Callable[[], int]]:
        all_reduces = self.plan.all_reduces
        reducer = BucketReducer(
            self._device, summing, max(self.plan.memory.arenas[x.arena] for x in all_reduces)
        )
        sends = [(x.sent, functools.partial(reducer.send, self._buffers[x.arena])) for x in all_reduces]
        receipts = [(x.received, reducer.receive) for x in all_reduces]
        steps: list[tuple[int, Callable[[], int]]] = [*sends, *receipts, *enumerate(self._calls)]
        return [call for _, call in sorted(steps, key=lambda step: step[0])]

    def _bound_kernels(self, sources: list[Source]) -> list[Any]:
        programs = self._device.builder.build(source.text for source in sources)
        kernels = [cl.Kernel(*programs[source.text]) for source in sources]
        for kernel, source in zip(kernels, sources, strict=True):
            if 0 < (allowed := largest_group(kernel, self._device.cl_device)) < source.group_size:
                raise GroupTooLarge(allowed)
            arguments = [*map(self._buffer, source.buffers), *map(np.uint32, source.offsets)]
            for position, argument in enumerate(arguments):
                kernel.set_arg(position, argument)
        return kernels

    def _buffer(self, argument: Buffer | int) -> Any:
        if isinstance(argument, str):
            return self._arrays[argument]
        if isinstance(argument, Tensor) and argument not in self._buffers:
            self._buffers[argument] = self._device.allocate(argument.nbytes)
            cl.enqueue_copy(self._device.queue, self._buffers[argument], argument.attrs["value"])
        return self._buffers[argument]

    def __call__(self) -> None:
        for call in self._calls:
            if status := call():
                raise driver_failure(self._device.name, cl.status_code.to_string(status, "error %d"))
        self._calls_left -= 1
        if not self._calls_left:
            self._limit_queue()

    def _limit_queue(self) -> None:
        with driver_errors(self._device.name):
            earlier, self._marker = self._marker, cl.enqueue_marker(self._device.queue)
            self._device.queue.flush()
            if earlier is not None:
                earlier.wait()
        now = time.perf_counter()
        fitting = int(self._calls_per_marker * QUEUE_SECONDS / max(now - self._marked_at, 1e-6))
        self._calls_per_marker = self._calls_left = max(min(fitting, 2 * self._calls_per_marker), 1)
        self._marked_at = now

    def profile(self, runs: int = 10) -> list[KernelTime]:
        sources = [launch.source for launch in self.plan.launches]
        with driver_errors(self._device.name):
            sites = list(zip(self._bound_kernels(sources), sources, strict=True))
            self._state.wait()
            queue = cl.CommandQueue(
                self._device.context, properties=cl.command_queue_properties.PROFILING_ENABLE
            )
            events = [[_enqueue_pieces(queue, *site) for site in sites] for _ in range(runs)]
            queue.finish()
            cl_device = self._device.cl_device
            is_apple_gpu = cl_device.platform.name == "Apple" and cl_device.name.startswith("Apple")
            tick = 125 / 3e9 if is_apple_gpu else 1e-9
            seconds = [
                statistics.median(pieces[-1].profile.end - pieces[0].profile.start for pieces in site) * tick
                for site in zip(*events, strict=True)
            ]
        return [
            KernelTime(launch.name, launch.origins, took, launch.flops, launch.bytes_moved)
            for launch, took in zip(self.plan.launches, seconds, strict=True)
        ]

    def sources(self) -> dict[str, str]:
        # The origins hold users' names, so they are added here and never reach the compiler.
        return {
            f"{number:03}-{launch.name}.cl": f"// From: {list(launch.origins)!a}\n{launch.source.text}"
            for number, launch in enumerate(self.plan.launches)
        }
