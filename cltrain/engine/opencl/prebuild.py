"""Fills the driver's and our disk caches from other processes.

NVIDIA's driver compiles one program at a time in a process, however many threads ask.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cltrain.engine.opencl.drivers import find_devices, index_of

TIMEOUT_SECONDS = 300


def prebuild(device: Any, sources: Sequence[str], processes: int) -> None:
    """Whatever a process fails to build is simply not cached, and the caller builds it."""
    # The children must find this very package, however it came to be on the path.
    start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main({index_of(device)})"

    def run(share: Sequence[str]) -> None:
        with suppress(OSError, subprocess.SubprocessError):
            work = json.dumps(share).encode()
            subprocess.run(
                [sys.executable, "-c", start], input=work, capture_output=True, timeout=TIMEOUT_SECONDS
            )

    with ThreadPoolExecutor(processes) as pool:
        pool.map(run, [sources[number::processes] for number in range(processes)])


def _main(device_index: int) -> None:
    from cltrain.engine.opencl.device import OpenCLDevice

    sources = json.load(sys.stdin)
    builder = OpenCLDevice(find_devices()[device_index].cl_device).builder
    for source in sources:
        builder.build([source])
