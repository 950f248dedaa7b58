"""Turns a driver's error codes into messages."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from cltrain.errors import RunError

_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY")
_RESET = ("OUT_OF_RESOURCES", "INVALID_COMMAND_QUEUE", "EXEC_STATUS_ERROR", "DEVICE_NOT_AVAILABLE", "-9999")


def driver_failure(device_name: str, detail: str) -> RunError:
    if any(code in detail for code in _OUT_OF_MEMORY):
        return RunError(
            f"{device_name} is out of memory. Use a smaller batch or model, or close other programs."
        )
    if any(code in detail for code in _RESET):
        return RunError(
            f"the OpenCL driver of {device_name} failed: {detail}\n"
            "The system may have reset the GPU, as Windows does when a kernel runs for two seconds, or its "
            "memory may be full. Use a smaller batch, with train.accumulate. If that does not help, set "
            "CLTRAIN_PORTABLE=1, and send the file from `cltrain devices --report` with a bug report."
        )
    return RunError(
        f"the OpenCL driver of {device_name} failed: {detail}\nUpdate it, or choose another device."
    )


@contextmanager
def driver_errors(device_name: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        detail = "; ".join([*lines[:1], *(line for line in lines[1:] if "error" in line.lower())][:3])
        raise driver_failure(device_name, detail) from error
