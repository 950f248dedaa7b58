"""Builds each distinct source once: in parallel, and from the disk cache where possible."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import pyopencl as cl

from cltrain.engine.kernels.launch_source import ENTRY_POINT
from cltrain.engine.opencl.cache import DeviceCache
from cltrain.engine.opencl.drivers import context_of, find_devices, index_of
from cltrain.engine.opencl.limits import LARGE_REGISTER_FILE, has_dpas, is_pocl
from cltrain.processes import Workers
from cltrain.progress import progress
from cltrain.threads import thread_count

# About as much source, or as large a graph, as compiles in the time that a process takes to start.
CHARACTERS_PER_PROCESS, NODES_PER_PROCESS = 80_000, 150
_FEWEST_PROCESSES = 3
_MEMORY_PER_PROCESS = 2**31  # Each holds up to a quarter of this on the GPU.
# Apple's tanh may give NaN for large arguments, which Adam's bias correction reaches.
SAFE_TANH = "#define tanh(x) (fabs(x) > 10.0f ? sign(x) : (tanh)(x))\n"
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
        self._programs: dict[str, tuple[Future[Any], str]] = {}
        self._slots: dict[int, Any] = {}
        self._lock = threading.RLock()
        self._pool: ThreadPoolExecutor | None = None
        self._workers: Workers | None = None
        platform = device.platform.name
        # Asking these for a binary saves nothing, and makes PoCL compile each kernel a second time.
        self._driver_caches = is_pocl(device) or "NVIDIA" in platform or "Oclgrind" in platform
        # PoCL spends longer on a program's headers than on a kernel, even when the program is cached.
        self._bundle_size = 16 if is_pocl(device) else 1
        self._compiles_serially = "NVIDIA" in platform
        # Oclgrind's compiler is not thread-safe, and its interpreter rejects what inlined `restrict` becomes.
        simulated = "Oclgrind" in platform
        self._threads = 1 if simulated else thread_count()
        self._prelude = SAFE_TANH if platform == "Apple" else ""
        self._options = (
            "-w -Drestrict=" if simulated else f"-w {LARGE_REGISTER_FILE}" if has_dpas(device) else "-w"
        )

    @contextmanager
    def building(self) -> Iterator[ThreadPoolExecutor]:
        """Holds the threads and the processes, so that several programs share them."""
        with self._lock:
            if self._pool:
                yield self._pool
                return
            warnings.filterwarnings("ignore", category=cl.CompilerWarning)
            self._pool = pool = ThreadPoolExecutor(self._threads, "cltrain-compiler")
            known = len(self._programs)
            try:
                yield pool
            finally:
                workers, self._workers, self._pool = self._workers, None, None
                pool.shutdown(wait=False, cancel_futures=True)
                if workers:
                    workers.close()
                while self._slots:
                    self._slots.popitem()[1].release()
                pool.shutdown()
                for text, (program, _) in [*islice(self._programs.items(), known, None)]:
                    if program.cancelled() or program.exception():
                        del self._programs[text]

    def start_processes(self, count: int) -> None:
        """NVIDIA's driver compiles one program at a time in each process, so others fill its cache."""
        most = min(self._threads, self._device.global_mem_size // _MEMORY_PER_PROCESS)
        if not (self._compiles_serially and self._pool and min(count, most) >= _FEWEST_PROCESSES):
            return
        from filelock import FileLock

        # Each holds memory of the GPU, so all runs on it together start only so many.
        for slot in range(most):
            if len(self._slots) < count and slot not in self._slots:
                with suppress(OSError):
                    lock = FileLock(self._cache.folder / f"compiler-{slot}.lock", 0, thread_local=False)
                    lock.acquire()
                    self._slots[slot] = lock
        if len(self._slots) >= _FEWEST_PROCESSES:
            self._workers = self._workers or Workers()
            self._workers.start(len(self._slots), partial(_builder_of, index_of(self._device)))

    def start(self, sources: Iterable[str]) -> None:
        """Inside `building`, begins to build them and returns."""
        assert self._pool
        missing = sorted(dict.fromkeys(x for x in sources if x not in self._programs), key=len, reverse=True)
        new = {
            text
            for text in missing
            if self._compiles_serially and not self._cache.path(self._key(text)).exists()
        }
        self.start_processes(min(sum(map(len, new)) // CHARACTERS_PER_PROCESS, len(new)))
        for first in range(0, len(missing), self._bundle_size):
            bundle = missing[first : first + self._bundle_size]
            program = self._pool.submit(self._build_anywhere, _joined(bundle), bundle[0] in new)
            self._programs |= {text: (program, _renamed(ENTRY_POINT, n)) for n, text in enumerate(bundle)}

    def build(self, sources: Iterable[str]) -> dict[str, tuple[Any, str]]:
        """For each source, a program and the name of its kernel there."""
        wanted, built = dict.fromkeys(sources), {}
        with self.building(), progress("Compiling kernels") as report:
            self.start(wanted)
            for text in sorted(wanted, key=len, reverse=True):
                program, name = self._programs[text]
                built[text] = program.result(), name
                report(len(built), len(wanted))
        return built

    def _build_anywhere(self, source: str, is_new: bool) -> Any:
        if is_new and (workers := self._workers):
            workers.run(partial(fill_cache, index_of(self._device)), [source])
        if not self._pool:  # After Ctrl-C or an error, nobody waits for it.
            raise CancelledError
        return self._build(source)

    def _key(self, source: str) -> str:
        return f"{self._options}\n{source}"

    def _from_binary(self, binary: bytes) -> Any:
        return cl.Program(self._context, [self._device], [binary]).build()

    def _build(self, source: str) -> Any:
        retarget = "/*sm_90a" in source
        cached = retarget or not self._driver_caches
        if cached and (binary := self._cache.get(self._key(source))):
            with suppress(cl.Error):
                return self._from_binary(binary)
        program = cl.Program(self._context, self._prelude + source).build(self._options, cache_dir=False)
        if cached:
            binary = program.binaries[0]
            if retarget:  # NVIDIA's binary is PTX text, and its loader accepts what its compiler refuses.
                binary = for_sm_90a(binary)
                program = self._from_binary(binary)
            self._cache.put(self._key(source), binary)
        elif self._compiles_serially:
            self._cache.put(self._key(source), b"")  # A note that the driver's cache has it.
        return program


@cache
def _builder_of(device_index: int) -> Builder:
    device = find_devices()[device_index].cl_device
    return Builder(context_of(device), device, DeviceCache(device))


def fill_cache(device_index: int, source: str) -> None:
    """In a worker process. What fails there is simply not cached."""
    with suppress(cl.Error):
        _builder_of(device_index).build([source])
