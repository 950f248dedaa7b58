"""What states, programs and checks need of an OpenCL device."""

from __future__ import annotations

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pyopencl as cl

from cltrain.engine.backend import Device
from cltrain.engine.compiler.plan import MAX_ELEMENTS
from cltrain.engine.graph.dtypes import DType
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.builder import Builder
from cltrain.engine.opencl.cache import DeviceCache
from cltrain.engine.opencl.drivers import context_of, name_of
from cltrain.engine.opencl.failures import driver_errors
from cltrain.engine.opencl.limits import target_of
from cltrain.engine.opencl.tuned import read_tuned

_MOST_FILLED = 2**30  # Bytes at a time: NVIDIA's driver failed to fill 11 GB at once.


class DeviceContext(Device):
    """The device's queue, limits, compiler and caches."""

    def __init__(self, cl_device: Any):
        self.cl_device = cl_device
        self.name = name_of(cl_device)
        self.kind = "cpu" if cl_device.type & cl.device_type.CPU else "gpu"
        self.memory_bytes = cl_device.global_mem_size if self.kind == "gpu" else None
        self.capacity_bytes = cl_device.global_mem_size
        with driver_errors(self.name):
            self.context = context_of(cl_device)
            self.queue = cl.CommandQueue(self.context)
        self.target = target_of(cl_device)
        self.cache = DeviceCache(cl_device)
        self.builder = Builder(self.context, cl_device, self.cache)
        self.tuned: Choices = read_tuned(self.cache)

    @property
    def cpu_vector_width(self) -> int:
        return self.target.vector_width * (self.target.kind == "cpu")

    @abstractmethod
    def half_target(self, half: DType) -> Target:
        """The target of 16-bit programs: with whichever of the vendor's schedules pass the self-check."""

    @abstractmethod
    def target_for(self, graph: Graph) -> Target: ...

    @abstractmethod
    def limited(self, **limits: Any) -> Self:
        """The same device with these fields of its Target replaced, untuned, and with no self-check."""

    def with_schedules(self, choices: Choices) -> Self:
        """The same device with these schedules in place of the tuned ones."""
        device = copy.copy(self)
        device.tuned = choices
        return device

    def most_per_array(self, part: Tensor) -> int:
        return min(self.target.max_buffer_bytes // part.nbytes, MAX_ELEMENTS // part.size)

    def allocate(self, size: int) -> Any:
        """Zeroed, and really held: drivers put off allocating, and its failure, until first use."""
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, -(-size // 4) * 4)
        for start in range(0, buffer.size, _MOST_FILLED):
            count = min(buffer.size - start, _MOST_FILLED)
            cl.enqueue_fill_buffer(self.queue, buffer, np.uint32(0), start, count).wait()
        return buffer
