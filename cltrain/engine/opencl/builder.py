"""Builds each distinct source once: in parallel, and from the disk cache where possible."""

import json
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import pyopencl as cl

from cltrain.engine.kernels.launch_source import ENTRY_POINT
from cltrain.engine.opencl.cache import DeviceCache
from cltrain.engine.opencl.drivers import context_of, find_devices, index_of
from cltrain.progress import progress

# About as much source as compiles in the time that a process takes to start.
CHARACTERS_PER_PROCESS = 80_000
PREBUILD_SECONDS = 300
_HIDDEN_INSTRUCTIONS = re.compile(rb"/\*sm_90a (.*?) sm_90a\*/")


_GLOBAL_NAMES = re.compile(r"^(?:INLINE \w+|typedef \w+|constant int) (\w+)", re.MULTILINE)


def for_sm_90a(ptx: bytes) -> bytes:
    ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", _HIDDEN_INSTRUCTIONS.sub(rb"\1", ptx))
    # Warps can trade registers only if the kernel says how many groups share a compute unit.
    groups = min(map(int, re.findall(rb"/\*groups_per_unit (\d+)\*/", ptx)), default=1)
    return re.sub(rb"\.reqntid .*", rb"\g<0>\n.minnctapersm %d" % groups, ptx)


def _renamed(name: str, number: int) -> str:
    return f"{name}_of_{number}" if number else name


def _joined(sources: list[str]) -> str:
    """One program of several launches, each with its global names to itself."""
    parts = sources[:1]
    for number, source in enumerate(sources[1:], 1):
        names = [ENTRY_POINT, *dict.fromkeys(_GLOBAL_NAMES.findall(source))]
        parts += [f"#define {name} {_renamed(name, number)}" for name in names]
        parts += [source, *(f"#undef {name}" for name in names)]
    return "\n".join(parts)


class Builder:
    def __init__(self, context: Any, device: Any, cache: DeviceCache):
        self._context, self._device, self._cache = context, device, cache
        self._programs: dict[str, tuple[Any, str]] = {}
        platform = device.platform.name
        # Asking these for a binary saves nothing, and makes PoCL compile each kernel a second time.
        self._driver_caches = any(name in platform for name in ("NVIDIA", "Portable Computing", "Oclgrind"))
        # PoCL spends longer on a program's headers than on a kernel, even when the program is cached.
        self._bundle_size = 16 if "Portable Computing" in platform else 1
        self._compiles_serially = "NVIDIA" in platform
        # Oclgrind's compiler is not thread-safe, and its interpreter rejects what inlined `restrict` becomes.
        simulated = "Oclgrind" in platform
        self._threads = 1 if simulated else min(os.cpu_count() or 1, 16)
        self._options = "-w -Drestrict=" if simulated else "-w"

    def build(self, sources: Iterable[str]) -> dict[str, tuple[Any, str]]:
        """For each source, a program and the name of its kernel there."""
        wanted = dict.fromkeys(sources)
        missing = sorted((text for text in wanted if text not in self._programs), key=len, reverse=True)
        bundles = [missing[i : i + self._bundle_size] for i in range(0, len(missing), self._bundle_size)]
        with (
            warnings.catch_warnings(),
            ThreadPoolExecutor(self._threads) as pool,
            progress("Compiling kernels") as report,
        ):
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self._warm_driver_cache(missing)
            known = len(self._programs)
            for bundle, program in zip(bundles, pool.map(self._build, map(_joined, bundles)), strict=True):
                for number, text in enumerate(bundle):
                    self._programs[text] = program, _renamed(ENTRY_POINT, number)
                report(len(self._programs) - known, len(missing))
        return {text: self._programs[text] for text in wanted}

    def _warm_driver_cache(self, sources: list[str]) -> None:
        if self._compiles_serially:
            new = [text for text in sources if self._cache.get(text) is None]
            processes = min(self._threads, sum(map(len, new)) // CHARACTERS_PER_PROCESS, len(new))
            if processes >= 3:
                prebuild(self._device, new, processes)

    def _from_binary(self, binary: bytes) -> Any:
        return cl.Program(self._context, [self._device], [binary]).build()

    def _build(self, source: str) -> Any:
        retarget = "/*sm_90a" in source
        cached = retarget or not self._driver_caches
        if cached and (binary := self._cache.get(source)):
            with suppress(cl.Error):
                return self._from_binary(binary)
        program = cl.Program(self._context, source).build(self._options, cache_dir=False)
        if cached:
            binary = program.binaries[0]
            if retarget:  # NVIDIA's binary is PTX text, and its loader accepts what its compiler refuses.
                binary = for_sm_90a(binary)
                program = self._from_binary(binary)
            self._cache.put(source, binary)
        elif self._compiles_serially:
            self._cache.put(source, b"")  # A note that the driver's cache has it.
        return program


def prebuild(device: Any, sources: Sequence[str], processes: int) -> None:
    """Fills the disk caches from other processes: NVIDIA's driver compiles one program at a time in each.

    Whatever a process fails to build is simply not cached, and the caller builds it.
    """
    # The children must find this very package, however it came to be on the path.
    start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main({index_of(device)})"

    def run(part: Sequence[str]) -> None:
        with suppress(OSError, subprocess.SubprocessError):
            work = json.dumps(part).encode()
            subprocess.run(
                [sys.executable, "-c", start], input=work, capture_output=True, timeout=PREBUILD_SECONDS
            )

    with ThreadPoolExecutor(processes) as pool:
        pool.map(run, [sources[number::processes] for number in range(processes)])


def _main(device_index: int) -> None:
    sources, device = json.load(sys.stdin), find_devices()[device_index].cl_device
    builder = Builder(context_of(device), device, DeviceCache(device))
    for source in sources:
        builder.build([source])
