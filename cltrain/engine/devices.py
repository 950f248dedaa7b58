"""Chooses a device by the names that `device:` and `--device` take."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cltrain.engine.backend import Device
from cltrain.engine.reference.device import NumpyDevice
from cltrain.errors import InputError, RunError, for_shell
from cltrain.threads import in_background

if TYPE_CHECKING:
    from cltrain.engine.opencl.drivers import FoundDevice

CPU_DRIVER_PACKAGES = ("intel-opencl-rt", "intel-cmplr-lib-rt")
CPU_DRIVER_VERSION = "2026.2.1"
_WINDOWS_VENDORS = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors"
_starting: list[Future[str | None]] = []


def open_device(choice: str | int = "auto") -> Device:
    """The device for `auto`, `gpu`, `cpu`, `numpy`, an index from `cltrain devices`, or part of a name.

    Only `auto` falls back, with a warning; any other choice that cannot be met is an error.
    """
    found = choose_device(choice)
    if found is None:
        return NumpyDevice()
    from cltrain.engine.opencl.device import OpenCLDevice

    return OpenCLDevice(found.cl_device)


def start_drivers(choice: str | int) -> None:
    """In the background, for a caller with other work to do first. A GPU's driver takes half a second."""
    with suppress(ImportError):  # `list_devices` tells of it.
        if (wanted := str(choice).strip().lower()) != "numpy" and not _starting:
            from cltrain.engine.opencl.drivers import find_devices

            _starting.append(
                in_background(lambda: next((x.fault for x in find_devices() if _fits(x, wanted)), None))
            )


def choose_device(choice: str | int) -> FoundDevice | None:
    """The best working OpenCL device that fits `choice`, or None for NumPy."""
    wanted = str(choice).strip().lower()
    if wanted == "numpy":
        return None
    devices = list_devices()
    candidates = [device for device in devices if _fits(device, wanted)]
    chosen = next((device for device in candidates if device.fault is None), None)
    faults = [
        f"device {device.index} ({device.name}) cannot run kernels: {device.fault}"
        for device in candidates
        if chosen is None or device.index < chosen.index
    ]
    if chosen is None and wanted != "auto":
        if faults:
            raise RunError("\n".join([*faults, "Update its driver, or choose another device."]))
        raise InputError(_missing_message(wanted, devices))
    for fault in faults:
        warnings.warn(fault, stacklevel=3)
    if chosen is None:
        fallback = "no working OpenCL driver was found, so this runs on NumPy, which is much slower."
        warnings.warn(f"{fallback} {driver_advice()}", stacklevel=3)
    return chosen


def matching_devices(choice: str) -> list[FoundDevice]:
    """All that fit `choice`, whether they work or not."""
    wanted, devices = choice.strip().lower(), list_devices()
    if wanted == "numpy":
        raise InputError("NumPy is what devices are compared with. Choose an OpenCL device.")
    if matching := [device for device in devices if _fits(device, wanted)]:
        return matching
    raise InputError(_missing_message(wanted, devices))


def list_devices() -> Sequence[FoundDevice]:
    """The OpenCL devices, best first. This is where pyopencl is first imported."""
    try:
        from cltrain.engine.opencl.drivers import find_devices
    except ImportError as error:  # pyopencl's Windows wheels do not load until some driver is installed.
        warnings.warn(f"OpenCL could not be loaded: {error}", stacklevel=2)
        return ()
    wait(_starting)
    return find_devices()


def driver_advice() -> str:
    """A sentence that ends in the one command which gets this machine a CPU driver."""
    if sys.platform == "win32" and all(map(_is_installed, CPU_DRIVER_PACKAGES)):
        files = importlib.metadata.files(CPU_DRIVER_PACKAGES[0]) or []
        for library in (Path(x.locate()).resolve() for x in files if x.name == "intelocl64.dll"):
            command = for_shell("reg", "add", _WINDOWS_VENDORS, "/v", library, "/t", "REG_DWORD", "/d", 0)
            return (
                "Windows hides the `cpu` extra's driver from an administrator. Use an ordinary terminal, "
                f"or register it: {command}"
            )
    if sys.platform == "darwin":
        command = "conda install -c conda-forge pyopencl pocl ocl_icd_wrapper_apple"
    elif platform.machine().lower() in ("x86_64", "amd64") and not all(
        map(_is_installed, CPU_DRIVER_PACKAGES)
    ):
        # The `cpu` extra's packages by name, since this works however cltrain itself was installed.
        python = for_shell(sys.executable)
        by_uv = not _is_installed("pip") and shutil.which("uv")
        installer = f"uv pip install --python {python}" if by_uv else f"{python} -m pip install"
        command = " ".join([installer, *(f"{name}~={CPU_DRIVER_VERSION}" for name in CPU_DRIVER_PACKAGES)])
    elif shutil.which("apt-get"):
        command = "sudo apt-get install pocl-opencl-icd"
    elif shutil.which("dnf"):
        command = "sudo dnf install pocl"
    else:
        command = "conda install -c conda-forge pyopencl pocl"
    return f"To install a CPU driver, run: {command}"


def _is_installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package))


def _fits(device: FoundDevice, wanted: str) -> bool:
    if wanted in ("auto", "gpu", "cpu"):
        return wanted in ("auto", device.kind)
    # Longer numbers are parts of names, such as 4090.
    if wanted.isdecimal() and len(wanted) <= 2:
        return device.index == int(wanted)
    return bool(wanted) and (wanted in device.name.lower() or wanted in device.driver.lower())


def _missing_message(wanted: str, devices: Sequence[FoundDevice]) -> str:
    lines = [
        f"no device matches '{wanted}'. Use auto, gpu, cpu, numpy, a device's index or part of its name."
    ]
    lines += [f"  {device.index}: {device.name} ({device.kind}, {device.driver})" for device in devices]
    if wanted == "gpu":
        lines.append("A GPU is listed once its vendor's OpenCL driver is installed.")
    elif wanted == "cpu" or not devices:
        lines.append(driver_advice())
    return "\n".join(lines)
