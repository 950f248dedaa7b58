"""Reads a device's limits into a Target."""

import sys
from typing import Any

import pyopencl as cl

from cltrain.engine.kernels.target import Target

# NVIDIA's driver reports 48 KB, but a statically sized array may use all that a CUDA block can.
# The self-check confirms it on the device before any kernel relies on it.
NVIDIA_LOCAL_KB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227}


def _host_vector_width() -> int:
    """Drivers may report the widest vectors that they were built for, not those that this processor has."""
    module = sys.modules.get("numpy._core._multiarray_umath")  # NumPy has no public name for this.
    features = getattr(module, "__cpu_features__", None)
    if not features or features.get("X86_V4", features.get("AVX512F")):
        return 16
    return 8 if features.get("AVX") else 4


def target_of(device: Any) -> Target:
    """The portable target: no inline PTX, and only the local memory that the device reports."""
    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    widths = (device.native_vector_width_float, device.preferred_vector_width_float)
    # The GPU schedules give each item far fewer iterations, and llvmpipe vectorises across items.
    cuts_loops = "llvmpipe" in device.name
    largest_group = 32 if cuts_loops else device.max_work_group_size  # What llvmpipe allows its kernels.
    return Target(
        kind="cpu" if is_cpu and not cuts_loops else "gpu",
        cuts_loops=cuts_loops,
        compute_units=device.max_compute_units,
        vector_width=min(max(*widths, 4), _host_vector_width()),
        max_group_size=min(largest_group, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        # OpenCL has no query for this. Threads get 8 MB on Linux, and as little as 512 KB elsewhere.
        private_bytes=2**20 if sys.platform == "linux" else 384 * 1024,
        max_arguments=min(device.max_parameter_size // 12, 128),  # A pointer and an offset.
        max_buffer_bytes=device.max_mem_alloc_size,
    )


def nvidia_arch(device: Any) -> int:
    """The compute capability, as 86 for 8.6, on NVIDIA's own driver; else 0."""
    if "cl_nv_device_attribute_query" not in device.extensions or "NVIDIA" not in device.platform.name:
        return 0
    return 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
