"""Reads a device's limits into a Target."""

import ctypes
import os
import sys
import sysconfig
from typing import Any

import pyopencl as cl

from cltrain.engine.kernels.cpu.units import AMX, PAIRS
from cltrain.engine.kernels.matrix_unit import DPAS_8, DPAS_16, RDNA3, RDNA4, MatrixUnit
from cltrain.engine.kernels.target import Target, ceil_div

# NVIDIA's driver reports 48 KB, but a statically sized array may use all that a CUDA block can.
# The self-check confirms it on the device before any kernel relies on it.
NVIDIA_LOCAL_KB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
# By the start of the chip's name. The gfx125x accelerators have other instructions.
_AMD_UNITS = {"gfx11": RDNA3, "gfx120": RDNA4}
# Intel's driver counts vector engines, of which 8 or 16 share local memory and run a work-group together.
_INTEL_ENGINES_PER_CORE = 8
# Of a work-item, by a part of the GPU's name.
_FEWER_REGISTERS = {"Apple": 128, "Mali": 64}
# With its usual 128 registers, Intel's compiler spills a tile's sums, or gives up unrolling their loops.
LARGE_REGISTER_FILE = "-cl-intel-256-GRF-per-thread"


def _host_features() -> dict[str, bool]:
    module = sys.modules.get("numpy._core._multiarray_umath")  # NumPy has no public name for this.
    return getattr(module, "__cpu_features__", {})


def _host_vector_width() -> int:
    """Drivers may report the widest vectors that they were built for, not those that this processor has."""
    features = _host_features()
    if not features or features.get("X86_V4", features.get("AVX512F")):
        return 16
    return 8 if features.get("AVX") else 4


def is_pocl(device: Any) -> bool:
    return "Portable Computing" in device.platform.name


def _gains_from_relays(device: Any) -> bool:
    """PoCL's threads sleep after each launch, and waking many of them takes as long as a small kernel."""
    is_x86_linux = sysconfig.get_platform() == "linux-x86_64"
    return is_pocl(device) and is_x86_linux and device.max_compute_units >= 4 and not is_portable_only()


def _registers(device: Any, is_intel_gpu: bool) -> int:
    """OpenCL has no query for this."""
    if is_intel_gpu:
        return 256 if has_dpas(device) else 128
    return next((count for name, count in _FEWER_REGISTERS.items() if name in device.name), 256)


def target_of(device: Any) -> Target:
    """The portable target: no inline PTX, and only the local memory that the device reports."""
    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    widths = (device.native_vector_width_float, device.preferred_vector_width_float)
    # The GPU schedules give each item far fewer iterations, and llvmpipe vectorises across items.
    cuts_loops = "llvmpipe" in device.name
    largest_group = 32 if cuts_loops else device.max_work_group_size  # What llvmpipe allows its kernels.
    is_intel_gpu = not is_cpu and "Intel" in device.platform.name
    return Target(
        kind="cpu" if is_cpu and not cuts_loops else "gpu",
        cuts_loops=cuts_loops,
        barriers_in_branches=not (is_cpu and is_pocl(device)),
        relays=is_cpu and _gains_from_relays(device),
        compute_units=ceil_div(device.max_compute_units, _INTEL_ENGINES_PER_CORE if is_intel_gpu else 1),
        registers=_registers(device, is_intel_gpu),
        held_share=1 / 2 if device.name.startswith("gfx") else Target.held_share,
        vector_width=min(max(*widths, 4), _host_vector_width()),
        max_group_size=min(largest_group, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        # OpenCL has no query for this. Threads get 8 MB on Linux, and as little as 512 KB elsewhere.
        private_bytes=2**20 if sys.platform == "linux" else 384 * 1024,
        max_arguments=min(device.max_parameter_size // 12, 128),  # A pointer and an offset.
        max_buffer_bytes=device.max_mem_alloc_size,
    )


def is_portable_only() -> bool:
    return os.environ.get("CLTRAIN_PORTABLE", "0") not in ("", "0")


def has_dpas(device: Any) -> bool:
    """Whether it is one of Intel's GPUs with matrix units, all of which take `LARGE_REGISTER_FILE` too."""
    return "cl_intel_subgroup_matrix_multiply_accumulate" in device.extensions and not is_portable_only()


def _may_use_amx() -> bool:
    """Linux lets a process use AMX once it has asked, and refuses where there is none."""
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return (
        sys.platform == "linux" and ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0
    )


def _cpu_units(target: Target) -> list[MatrixUnit]:
    features = _host_features()
    has_bf16 = features.get("AVX512BF16") or features.get("AVX512_SPR")
    if not has_bf16 or target.vector_width < 16 or is_portable_only():
        return []
    return [AMX, PAIRS] if _may_use_amx() else [PAIRS]


def matrix_units(device: Any) -> list[MatrixUnit]:
    """Those of AMD and Intel that the device may have, in the order in which to try them."""
    if device.type & cl.device_type.CPU and (target := target_of(device)).kind == "cpu":
        return _cpu_units(target)
    if has_dpas(device):
        return [DPAS_8, DPAS_16]  # A device that needs sub-groups of 16 refuses to compile for 8.
    on_amds_driver = "cl_amd_device_attribute_query" in device.extensions and not is_portable_only()
    return [unit for chip, unit in _AMD_UNITS.items() if on_amds_driver and device.name.startswith(chip)]


def nvidia_arch(device: Any) -> int:
    """The compute capability, as 86 for 8.6, on NVIDIA's own driver; else 0."""
    if "cl_nv_device_attribute_query" not in device.extensions or "NVIDIA" not in device.platform.name:
        return 0
    return 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
