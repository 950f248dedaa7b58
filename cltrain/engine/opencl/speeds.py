"""A device's speed at products, at moving memory and at launching kernels, for `devices --report`."""

import time
from contextlib import closing

from cltrain.engine.backend import Amp, Device
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import find_devices
from cltrain.engine.tracing import Step, jit
from cltrain.processes import Workers

SECONDS = 0.3


def _seconds(device: Device, function: Step, shape: tuple[int, ...], amp: Amp = "off") -> float:
    """By the clock, since drivers' own timers differ in their units."""
    state = device.state()
    state.declare("x", shape)
    program, calls = jit(function, state, amp), 1
    while True:
        began = time.perf_counter()
        for _ in range(calls):
            program()
        state.wait()
        if (seconds := time.perf_counter() - began) > SECONDS and calls > 1:
            return seconds / calls
        calls *= 2


def _measure(device_index: int) -> dict[str, float]:
    device = OpenCLDevice(find_devices()[device_index].cl_device)
    side, values, speeds = 2048 if device.kind == "gpu" else 512, 2**24, {}
    for amp in dict.fromkeys(("off", device.fastest_amp())):
        seconds = _seconds(device, lambda now: {"y": now["x"] @ now["x"]}, (side, side), amp)
        speeds[f"matmul_{'float32' if amp == 'off' else amp}_gflops"] = 2 * side**3 / seconds / 1e9
    speeds["memory_gb_per_second"] = (
        8 * values / _seconds(device, lambda now: {"y": now["x"] + 1}, (values,)) / 1e9
    )
    speeds["launch_microseconds"] = _seconds(device, lambda now: {"x": now["x"] + 1}, (1,)) * 1e6
    return {name: round(value, 1) for name, value in speeds.items()}


def measure_speeds(device_index: int) -> dict[str, float] | None:
    """In another process. None if the driver fails there."""
    with closing(Workers()) as workers:
        workers.start(1)
        results = workers.run(_measure, [device_index])
    return results[0] if results else None
