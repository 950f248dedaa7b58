"""Finds the OpenCL devices of this machine, ranks them, and tells which of them work."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyopencl as cl

SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
INTEL_LIBRARY_NAMES = ("libintelocl.so", "intelocl64.dll")
INTEL_VERSION = "2026.22."
"""How the runtime of the `cpu` extra calls itself."""

PROBE_SOURCE = """
kernel void probe(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 3.0f * x[i] + (float)i;
}
"""


@dataclass(frozen=True)
class FoundDevice:
    """A device that a driver lists. It may still be unable to run anything: see `fault`."""

    index: int
    name: str
    kind: Literal["gpu", "cpu"]
    driver: str
    driver_version: str
    memory_bytes: int
    compute_units: int
    cl_device: Any

    @functools.cached_property
    def fault(self) -> str | None:
        """Why the device cannot build and run a kernel, or None if it can."""
        return probe(self.cl_device)


@functools.cache
def find_devices() -> tuple[FoundDevice, ...]:
    """Every device once, best first. Builds nothing, so only the devices in use pay for a probe."""
    ranked = sorted(distinct_devices(_platforms()), key=merit, reverse=True)
    return tuple(
        FoundDevice(
            index=index,
            name=name_of(device),
            kind="cpu" if device.type & cl.device_type.CPU else "gpu",
            driver=device.platform.name.strip().replace("Portable Computing Language", "PoCL"),
            driver_version=device.driver_version.strip(),
            memory_bytes=device.global_mem_size,
            compute_units=device.max_compute_units,
            cl_device=device,
        )
        for index, device in enumerate(ranked)
    )


def name_of(device: Any) -> str:
    """AMD's driver gives the chip's name, such as gfx1100, and the card's only if asked."""
    name: str = device.name.strip()
    with suppress(cl.Error):
        if "cl_amd_device_attribute_query" in device.extensions and (card := device.board_name_amd.strip()):
            return f"{card} ({name})"
    return name


def index_of(cl_device: Any) -> int:
    """The number under which another process finds the same device."""
    return next(found.index for found in find_devices() if found.cl_device == cl_device)


def distinct_devices(platforms: Iterable[Any]) -> list[Any]:
    """The platforms' GPUs and CPUs, without the repeats of a driver that is registered twice."""
    by_platform: dict[tuple[str, ...], list[Any]] = {}
    for platform in platforms:
        with suppress(cl.Error):  # A driver whose hardware is absent fails here, or lists nothing.
            devices = [
                d for d in platform.get_devices() if d.type & (cl.device_type.GPU | cl.device_type.CPU)
            ]
            # The devices are part of the key: Intel gives each family of GPU a platform of the same name.
            by_platform.setdefault((platform.name, platform.version, *(d.name for d in devices)), devices)
    return [device for devices in by_platform.values() for device in devices]


def merit(device: Any) -> tuple[int, ...]:
    """A sort key: discrete GPUs, integrated GPUs, then CPUs; within each, by driver and then by size."""
    is_gpu = not device.type & cl.device_type.CPU
    is_discrete = is_gpu and not _shares_host_memory(device)
    driver = device.platform.name.lower()
    if any(layer in driver for layer in ("rusticl", "clover", "openclon12", "clvk")):
        driver_merit = 0  # Built on a graphics driver: a vendor's own driver for the same card is safer.
    elif not is_gpu and "intel" in driver:
        driver_merit = 2  # It compiles several times faster than PoCL, and its kernels run as fast.
    else:
        driver_merit = 1
    return is_gpu, is_discrete, driver_merit, device.max_compute_units * device.max_clock_frequency


@functools.cache
def context_of(device: Any) -> Any:
    """One for the process, since a GPU's takes a third of a second to make."""
    if device.platform.name != "Intel(R) OpenCL" or not device.driver_version.startswith(INTEL_VERSION):
        return cl.Context([device])
    # With AVX-512, this pass gives a wrong `~min(a, b)`. The runtime reads the option now. An older one would
    # end the process at it, so the option is not left for other drivers or processes to see.
    with _setting("CL_CONFIG_LLVM_OPTIONS", "-disable-x86-scalar-to-vector"):
        return cl.Context([device])


def probe(device: Any) -> str | None:
    """Builds and runs a small kernel, and says what went wrong, if anything."""
    x = np.arange(8, dtype=np.float32) / 2
    y = np.zeros_like(x)
    try:
        context = context_of(device)
        queue = cl.CommandQueue(context)
        warnings.filterwarnings("ignore", category=cl.CompilerWarning)
        # A cached binary would hide a compiler that no longer works.
        program = cl.Program(context, PROBE_SOURCE).build(cache_dir=False)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffers = [cl.Buffer(context, flags, hostbuf=array) for array in (x, y)]
        kernel = cl.Kernel(program, "probe")
        kernel.set_args(*buffers)
        cl.enqueue_nd_range_kernel(queue, kernel, x.shape, None)
        cl.enqueue_copy(queue, y, buffers[1])
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [repr(error)]
        return next((line for line in lines if "error:" in line), lines[0])
    if not np.array_equal(y, 3 * x + np.arange(8)):
        return "a test kernel gave wrong numbers"
    return None


def unregistered_libraries() -> list[str]:
    """Drivers that may be installed, but that no .icd file tells the loader about."""
    libraries = []
    if sys.platform == "linux" and not _is_registered(NVIDIA_LIBRARY):
        # Containers often get this library without nvidia.icd. The loader passes over it where it is absent.
        libraries.append(NVIDIA_LIBRARY)
    # The .icd file of the `cpu` extra's runtime holds a placeholder path.
    with suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or []
        libraries += [str(Path(f.locate()).resolve()) for f in files if f.name in INTEL_LIBRARY_NAMES]
    return libraries


def _is_registered(library: str) -> bool:
    for path in chain(
        SYSTEM_VENDORS.glob("*.icd"), Path(os.environ.get("OCL_ICD_VENDORS") or SYSTEM_VENDORS).glob("*.icd")
    ):
        with suppress(OSError):
            if library in path.read_text(errors="replace"):
                return True
    return False


def _platforms() -> list[Any]:
    # The loop vectoriser of Intel's CPU runtime crashes on a scalar sum of sines. Our kernels need none.
    os.environ.setdefault("CL_CONFIG_USE_VECTORIZER", "False")
    with _also_loading(unregistered_libraries()):
        try:
            return cl.get_platforms()
        except cl.Error:  # This is how the loader says that it has no driver.
            return []


def _also_loading(libraries: list[str]) -> AbstractContextManager[None]:
    """The loader reads this variable once, at the process's first query; child processes need not see it."""
    # Ours takes the place of another Intel runtime, such as oneAPI's, which we have not tested.
    has_intel = any(name in library for library in libraries for name in INTEL_LIBRARY_NAMES)
    given = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    listed = [x for x in given if not (has_intel and "intelocl" in Path(x).name)]
    return _setting("OCL_ICD_FILENAMES", os.pathsep.join(filter(None, [*listed, *libraries])))


@contextmanager
def _setting(variable: str, value: str) -> Iterator[None]:
    before, os.environ[variable] = os.environ.get(variable), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before


def _shares_host_memory(device: Any) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False
