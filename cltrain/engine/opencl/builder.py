"""Builds each distinct source once: in parallel, and from the disk cache where possible."""

import os
import re
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import pyopencl as cl

from cltrain.engine.opencl.cache import DeviceCache
from cltrain.engine.opencl.prebuild import prebuild

# About as much source as compiles in the time that a process takes to start.
CHARACTERS_PER_PROCESS = 80_000
_HIDDEN_INSTRUCTIONS = re.compile(rb"/\*sm_90a (.*?) sm_90a\*/")


class Builder:
    def __init__(self, context: Any, device: Any, cache: DeviceCache):
        self._context, self._device, self._cache = context, device, cache
        self._programs: dict[str, Any] = {}
        platform = device.platform.name
        # Asking these for a binary saves nothing, and makes PoCL compile each kernel a second time.
        self._driver_caches = any(name in platform for name in ("NVIDIA", "Portable Computing", "Oclgrind"))
        self._compiles_serially = "NVIDIA" in platform
        # Oclgrind's compiler is not thread-safe, and its interpreter rejects what inlined `restrict` becomes.
        simulated = "Oclgrind" in platform
        self._threads = 1 if simulated else min(os.cpu_count() or 1, 16)
        self._options = "-w -Drestrict=" if simulated else "-w"

    def build(self, sources: Iterable[str]) -> dict[str, Any]:
        wanted = dict.fromkeys(sources)
        missing = sorted((text for text in wanted if text not in self._programs), key=len, reverse=True)
        self._warm_driver_cache(missing)
        with warnings.catch_warnings(), ThreadPoolExecutor(self._threads) as pool:
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self._programs.update(zip(missing, pool.map(self._build, missing), strict=True))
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
                binary = re.sub(
                    rb"\.target sm_90\b", b".target sm_90a", _HIDDEN_INSTRUCTIONS.sub(rb"\1", binary)
                )
                program = self._from_binary(binary)
            self._cache.put(source, binary)
        elif self._compiles_serially:
            self._cache.put(source, b"")  # A note that the driver's cache has it.
        return program
