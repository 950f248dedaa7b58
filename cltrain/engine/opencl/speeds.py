"""A device's speed at products, at moving memory and at launching kernels, for `devices --report`."""

from cltrain.engine.backend import Amp, Device
from cltrain.engine.opencl.checks import seconds_per_call
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import find_devices
from cltrain.engine.opencl.isolation import in_another_process
from cltrain.engine.tracing import Step, jit

SECONDS, TIMEOUT_SECONDS = 0.3, 300


def _seconds(device: Device, function: Step, shape: tuple[int, ...], amp: Amp = "off") -> float:
    state = device.state()
    state.declare("x", shape)
    return seconds_per_call(state, jit(function, state, amp), SECONDS)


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
    """None if the driver fails."""
    return in_another_process(_measure, find_devices()[device_index].cl_device, TIMEOUT_SECONDS)
